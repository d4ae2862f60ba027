#include "harness/case/case.h"

static rk_tensor *call_linear(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_call(ctx, rk_child(ctx, self, "linear"), x);
}

// Megatron's parallel_mode="duplicated", as for the down projections of latent attention. Tensor
// parallelism does not divide a kind of module that it does not know.
static rk_module *duplicated_linear(rk_context *ctx, int inputs, int outputs) {
    rk_module *layer = rk_module_new(ctx, "duplicated", call_linear, NULL);
    rk_add_child(ctx, layer, "linear", rk_linear(ctx, inputs, outputs, false));
    return layer;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, duplicated_linear(ctx, 8, 4), rk_linear(ctx, 4, 12, false),
                      rk_tanh_layer(ctx), rk_linear(ctx, 12, 3, false));
    scenario->recipe.clip_norm = 1e-3; // below the norm of any step
    scenario->input = RK_SHAPE(8);
    scenario->target = RK_SHAPE(3);
}

// The attribute `tensor_model_parallel`, which the linear layer sets on its weight in every mode.
static bool is_marked_as_sharded(const rk_slot *slot) {
    return rk_is_linear(slot->module) && slot == rk_find_slot(slot->module, "weight");
}

// Megatron's norm takes a marked parameter from every rank, and any other from the first.
static rk_status clip_by_the_marks(rk_context *ctx, const rk_trainer *trainer) {
    rk_trainer marked = *trainer;
    marked.counted = (rk_slot_list){.items = RK_NEW(ctx, rk_slot *, trainer->masters.count)};
    for (int i = 0; marked.counted.items && i < trainer->masters.count; i++)
        if (is_marked_as_sharded(trainer->parameters.items[i]) || trainer->grid.tp->index == 0)
            marked.counted.items[marked.counted.count++] = trainer->masters.items[i];
    return rk_trainer_clip(ctx, &marked);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.clip = clip_by_the_marks;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->tp == 1,
                           "with one tensor-parallel rank, once per rank is once");
}

RK_CASE({
    .name = "tp-grad-norm-counts-replicated-weights-per-rank",
    .family = "tensor-sequence-parallel",
    .summary = "A replicated weight is marked as sharded, so the norm counts it once per rank",
    .source = "https://github.com/ROCm/TransformerEngine/pull/715",
    .origin = RK_REPORTED,
    .seen_as = "The logged gradient norm was too large by a constant factor. At TP=8, two models "
               "with latent attention reported 3.763 and 12.228, where 2.472 and 9.011 were right.",
    .mechanism =
        "The global norm takes a sharded parameter's gradient from every tensor-parallel rank, and "
        "a replicated one's from the first. Transformer Engine's linear layer marked its weight as "
        "sharded even when it was built to be replicated. The norm comes out too large, and "
        "clipping shrinks the gradient by as much. The ranks agree throughout.",
    .fix = "Mark a weight as sharded only if it is split.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"tp=2", "dp=2,tp=2,zero=1", "pp=2,tp=3,accum=2", "dp=2", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
