#include "harness/case/case.h"

enum { VOCABULARY = 12 };

// The head is cut by tokens, and its logits go to the loss as they are.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_layernorm(ctx, 6, 1e-5), rk_linear(ctx, 6, VOCABULARY, true));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->recipe.label_smoothing = 0.1;
    scenario->input = RK_SHAPE(6);
    scenario->classes = VOCABULARY;
}

static rk_tensor *mean_of_own_logits(rk_context *ctx, rk_group *group, rk_tensor *logits) {
    return rk_mean_to(ctx, logits, RK_SHAPE(rk_extent(logits, 0), 1));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.tensor.mean_logit = mean_of_own_logits;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->tp == 1)
        return rk_hides("without tensor parallelism, a rank's tokens are the whole vocabulary");
    return rk_shows_unless(
        VOCABULARY % topology->tp != 0,
        "tp does not divide the 12 tokens, so each rank has the logits of them all");
}

RK_CASE({
    .name = "tp-label-smoothing-uses-local-vocab",
    .family = "tensor-sequence-parallel",
    .summary = "Label smoothing takes one rank's tokens for the whole vocabulary",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/737",
    .origin = RK_REPORTED,
    .seen_as = "The first report pointed to the code. A later one measured it: with "
               "label_smoothing above 0, vocab_parallel_cross_entropy gave another loss and "
               "another gradient at TP=2 than at TP=1, and the loss differed between the ranks.",
    .mechanism = "Smoothing adds the mean log-probability of all tokens to the loss. Megatron's "
                 "cross entropy all-reduces every other term, but takes this mean over the last "
                 "axis of what the rank holds. So each rank has a loss of its own, and backward "
                 "hands out the whole smoothing share on every rank. The ranks' losses still "
                 "average to the right one, and only the gradients tell.",
    .fix = "All-reduce the mean, and divide by the size of the whole vocabulary.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"tp=2", "dp=2,tp=3,zero=2", "pp=2,tp=2,accum=2", "tp=5", "dp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
