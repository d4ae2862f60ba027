#include "harness/case/case.h"

enum { TOKENS = 7, LAYERS = 4 };

static rk_batch tokens(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    rk_rng rng = rk_rng_for(scenario->seed + step, "tokens");
    batch.x =
        rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(scenario->topology->batch), &rng, 0, TOKENS);
    return batch;
}

// Fine-tuning on a frozen embedding, under Megatron's pipeline engine.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *embedding = rk_embedding(ctx, TOKENS, 6);
    rk_freeze(ctx, embedding);
    rk_module *block = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, embedding, rk_recomputed(block),
                                           rk_linear(ctx, 8, 8, true), rk_linear(ctx, 8, 3, true));
    scenario->recipe.ddp.find_unused = true;
    scenario->recipe.steps.run_passes = rk_run_on_ring;
    scenario->target = RK_SHAPE(3);
    scenario->make_batch = tokens;
}

static bool input_needs_it(const rk_module *block, const rk_tensor *x) {
    return x->requires_grad;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recompute.needs_backward = input_needs_it;
}

static rk_prediction predict(const rk_topology *topology) {
    int chunks = topology->pp * (topology->schedule == RK_INTERLEAVED ? 2 : 1);
    return rk_shows_unless(topology->pp > 1 && chunks >= LAYERS,
                           "the block is on a later stage than the frozen embedding, and what a "
                           "stage receives always needs a gradient");
}

RK_CASE({
    .name = "recompute-skipped-when-block-input-is-frozen",
    .family = "activation-recomputation",
    .summary = "A recomputed block behind a frozen embedding gets no gradients",
    .source = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/5586",
    .origin = RK_REPORTED,
    .seen_as =
        "LoRA fine-tuning with full activation recompute and PP=1 returned a finite loss, but the "
        "grad norm was 0.0 and the adapters never changed. The same run without recompute learned.",
    .mechanism = "The wrapper decides from its arguments alone whether the block joins the graph, "
                 "and the block's weights are not among them. A frozen embedding's output needs no "
                 "gradient, so backward stops short of the block. The loss looks healthy, and the "
                 "weights that were to be tuned never move. On a later pipeline stage all is well, "
                 "because a received activation always needs a gradient.",
    .fix = "Let the block join the graph whenever it has trainable weights. Upstream does so by "
           "marking its input as needing a gradient.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "1.0.",
    .predict = predict,
    .topologies = {"dp=1", "dp=2,accum=2", "dev=2", "pp=2,accum=2", "pp=4,accum=4",
                   "pp=2,accum=2,schedule=interleaved"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
