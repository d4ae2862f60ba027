#include "harness/case/case.h"

enum { WIDTH = 6, MATRICES = 3, ITERATIONS = 5 };

static const double learning_rate = 0.1;

// Newton-Schulz, in its cubic form: X becomes 1.5 X - 0.5 X X^T X, which takes every singular value
// toward 1. Each element of the result depends on the whole matrix.
static rk_tensor *muon_update(rk_context *ctx, rk_tensor *gradient) {
    rk_tensor *x = rk_to(ctx, gradient, ctx->device);
    x = rk_mul(ctx, x, rk_rsqrt(ctx, rk_sum_to(ctx, rk_mul(ctx, x, x), RK_SCALAR), 1e-14));
    for (int i = 0; i < ITERATIONS; i++) {
        rk_tensor *cube = rk_matmul(ctx, rk_matmul_transposed(ctx, x, x), x);
        x = rk_sub(ctx, rk_scale(ctx, x, 1.5), rk_scale(ctx, cube, 0.5));
    }
    return rk_scale(ctx, x, -learning_rate);
}

// The matrix that a rank orthogonalises for a parameter.
typedef rk_tensor *(*gradient_source)(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot);

// Muon without momentum. A rank computes a matrix's whole update, and keeps the part that it owns.
static void step_shards(rk_context *ctx, rk_trainer *trainer, gradient_source gradient_of) {
    RK_EACH(slot, trainer->parameters) {
        rk_tensor *update = muon_update(ctx, gradient_of(ctx, trainer, *slot));
        rk_add_in_place(ctx, rk_master_of(trainer, *slot)->tensor,
                        rk_part_of(ctx, trainer, *slot, update));
    }
    rk_publish_masters(ctx, trainer);
}

static rk_tensor *joined_from_its_owners(rk_context *ctx, const rk_trainer *trainer,
                                         rk_slot *slot) {
    return rk_whole_of(ctx, trainer, slot, rk_master_of(trainer, slot)->tensor->grad);
}

static void step_muon(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                      rk_batch shard) {
    if (trainer) {
        step_shards(ctx, trainer, joined_from_its_owners);
        return;
    }
    rk_slot_list matrices = rk_trainable_slots(ctx, scenario->recipe.model);
    RK_EACH(slot, matrices)
        rk_add_in_place(ctx, (*slot)->tensor, muon_update(ctx, (*slot)->tensor->grad));
}

// All the matrices lie in one flat buffer. Muon takes the place of the trainer's optimizer.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *layers[MATRICES];
    for (int i = 0; i < MATRICES; i++)
        layers[i] = RK_SEQUENTIAL(ctx, rk_linear(ctx, WIDTH, WIDTH, false), rk_tanh_layer(ctx));
    scenario->recipe.model = rk_sequential(ctx, layers, MATRICES);
    scenario->recipe.ddp.bucket_bytes = 1 << 20;
    scenario->recipe.optimizer = rk_sgd(0, 0);
    scenario->after_step = step_muon;
    scenario->input = scenario->target = RK_SHAPE(WIDTH);
}

// DeepSpeed keeps a parameter's whole gradient on each rank that owns a part of it.
static void keep_local_gradients(rk_context *ctx, rk_zero_bucket **leaving, int count) {
    for (int i = 0; i < count; i++)
        RK_EACH(entry, leaving[i]->entries)
            rk_add_in_place(ctx, rk_tensor_of(ctx, entry->slot->module, "local_grad"),
                            entry->slot->tensor->grad);
}

// The reduce-scatter has replaced only the rank's own part of that with the average.
static rk_tensor *as_it_lies_on_this_rank(rk_context *ctx, const rk_trainer *trainer,
                                          rk_slot *slot) {
    rk_tensor *local = rk_tensor_of(ctx, slot->module, "local_grad");
    rk_tensor *matrix = rk_copy_to(ctx, local, ctx->device);
    rk_copy_into(ctx, rk_part_of(ctx, trainer, slot, matrix),
                 rk_master_of(trainer, slot)->tensor->grad);
    rk_fill(ctx, local, 0);
    return matrix;
}

static void step_like_any_optimizer(rk_context *ctx, const rk_scenario *scenario,
                                    rk_trainer *trainer, rk_batch shard) {
    step_shards(ctx, trainer, as_it_lies_on_this_rank);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    RK_EACH(layer, scenario->recipe.model->children)
        rk_add_slot(ctx, rk_child(ctx, *layer, "0"), "local_grad",
                    (rk_slot){.role = RK_ATTRIBUTE, .shape = RK_SHAPE(WIDTH, WIDTH)});
    scenario->recipe.steps.zero.order = keep_local_gradients;
    scenario->after_step = step_like_any_optimizer;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero != 1 && topology->zero != 2)
        return rk_cannot_tell(
            "the mistake is in the code of ZeRO's stages 1 and 2, which keeps whole gradients");
    int shards = topology->shard ? topology->shard : topology->dp;
    if (shards == 1)
        return rk_hides(
            "a single shard holds every matrix whole, so all of each has been averaged");
    if (shards == MATRICES && topology->pp == 1) // no stage of a pipeline has all three
        return rk_hides(
            "each of the three shards is exactly one matrix, so none crosses a boundary");
    if (shards < topology->dp)
        return rk_cannot_tell("each replica goes wrong in its own way, which is another finding");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "muon-orthogonalises-partly-reduced-gradient",
    .family = "hybrid-sharding",
    .summary = "Muon orthogonalises a matrix of which only the rank's own shard has been averaged",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/8141",
    .origin = RK_REPORTED,
    .seen_as = "With the Muon optimizer under ZeRO-1 or ZeRO-2 and reduce_scatter=true, parameters "
               "that crossed a partition boundary silently got incorrect updates. Those that lay "
               "within one partition were right.",
    .mechanism = "ZeRO cuts a flat buffer into equal shards, and a reduce-scatter gives each rank "
                 "the average of its own shard alone. That is enough for Adam, which treats each "
                 "element by itself. Muon orthogonalises a whole matrix before the rank takes its "
                 "part. Where a matrix crosses a boundary, each owner works on its averaged part "
                 "joined to its own unreduced values for the rest. The ranks then gather the same "
                 "wrong weights, and never disagree.",
    .fix =
        "Give the whole averaged gradient of a split matrix to every rank that owns a part of it.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=2,zero=1", "dp=4,accum=2,zero=2", "dp=3,pp=2,zero=1", "dp=3,zero=1",
                   "dp=2,zero=1,shard=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
