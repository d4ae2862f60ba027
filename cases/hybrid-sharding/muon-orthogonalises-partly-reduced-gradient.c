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

typedef struct {
    // The matrix that a rank orthogonalises for a parameter.
    rk_tensor *(*gradient_of)(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot);
} muon_steps;

// The sum of this rank's own gradients of a parameter in this step. Under tensor parallelism the
// parameter is smaller than the room for it.
static rk_tensor *local_gradient(rk_context *ctx, const rk_slot *slot) {
    return rk_alias(ctx, rk_tensor_of(ctx, slot->module, "local_grad"), 0, slot->tensor->shape);
}

// DeepSpeed keeps a parameter's whole gradient on each rank that owns a part of it.
static void keep_local_gradients(rk_context *ctx, rk_zero_bucket **leaving, int count) {
    for (int i = 0; i < count; i++)
        RK_EACH(entry, leaving[i]->entries)
            rk_add_in_place(ctx, local_gradient(ctx, entry->slot), entry->slot->tensor->grad);
}

// Muon without momentum. A rank computes a matrix's whole update, and keeps the part that it owns.
static void step_shards(rk_context *ctx, rk_trainer *trainer, const muon_steps *steps) {
    RK_EACH(slot, trainer->parameters) {
        rk_tensor *update = muon_update(ctx, steps->gradient_of(ctx, trainer, *slot));
        rk_add_in_place(ctx, rk_master_of(trainer, *slot)->tensor,
                        rk_part_of(ctx, trainer, *slot, update));
        rk_fill(ctx, local_gradient(ctx, *slot), 0);
    }
    rk_publish_masters(ctx, trainer);
}

static void step_muon(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                      rk_batch shard) {
    if (trainer) {
        step_shards(ctx, trainer, scenario->state);
        return;
    }
    rk_slot_list matrices = rk_trainable_slots(ctx, scenario->recipe.model);
    RK_EACH(slot, matrices)
        rk_add_in_place(ctx, (*slot)->tensor, muon_update(ctx, (*slot)->tensor->grad));
}

// Each owner has the average of its own part.
static rk_tensor *joined_from_its_owners(rk_context *ctx, const rk_trainer *trainer,
                                         rk_slot *slot) {
    rk_tensor *averaged = rk_master_of(trainer, slot)->tensor->grad;
    return rk_whole_of(ctx, trainer, slot, averaged);
}

static rk_module *matrix_layer(rk_context *ctx) {
    rk_module *linear = rk_linear(ctx, WIDTH, WIDTH, false);
    rk_add_slot(ctx, linear, "local_grad",
                (rk_slot){.role = RK_TALLY, .shape = RK_SHAPE(WIDTH, WIDTH)});
    return RK_SEQUENTIAL(ctx, linear, rk_tanh_layer(ctx));
}

// All the matrices lie in one flat buffer. Muon takes the place of the trainer's optimizer.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *layers[MATRICES];
    for (int i = 0; i < MATRICES; i++)
        layers[i] = matrix_layer(ctx);
    scenario->recipe.model = rk_sequential(ctx, layers, MATRICES);
    scenario->recipe.ddp.bucket_bytes = 1 << 20;
    scenario->recipe.optimizer = rk_sgd(0, 0);
    scenario->recipe.steps.zero.order = keep_local_gradients;
    muon_steps steps = {.gradient_of = joined_from_its_owners};
    scenario->state = RK_COPY_OF(ctx, steps);
    scenario->after_step = step_muon;
    scenario->input = scenario->target = RK_SHAPE(WIDTH);
}

// The reduce-scatter has put the average in this rank's part of its gradient, and nowhere else.
static rk_tensor *as_it_lies_on_this_rank(rk_context *ctx, const rk_trainer *trainer,
                                          rk_slot *slot) {
    rk_tensor *averaged = rk_master_of(trainer, slot)->tensor->grad;
    rk_tensor *matrix = local_gradient(ctx, slot);
    rk_copy_into(ctx, rk_part_of(ctx, trainer, slot, matrix), averaged);
    return matrix;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((muon_steps *)scenario->state)->gradient_of = as_it_lies_on_this_rank;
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
