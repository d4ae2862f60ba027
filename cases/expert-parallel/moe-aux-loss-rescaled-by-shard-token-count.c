#include "cases/expert-parallel/routed_model.h"

// Both variants normalise per token: the step's gradients are divided by the tokens of the global
// batch. The router's loss is a mean, so it is multiplied by a count of tokens to cancel that.
static rk_tensor *attach_for_tokens(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                                    rk_tensor *sum, int64_t tokens) {
    rk_tensor *mean = rk_scale(ctx, sum, call->sequences > 0 ? 1.0 / (double)call->sequences : 0);
    rk_mixture_call per_token = *call;
    per_token.loss_weight /= RK_ROUTED_LENGTH;
    return rk_default_expert_steps.attach_loss(ctx, &per_token, y,
                                               rk_scale(ctx, mean, (double)tokens));
}

static int64_t local_tokens(const rk_tensor *y) {
    return rk_count(y) / RK_ROUTED_DIM;
}

static rk_tensor *count_whole_sequences(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                                        rk_tensor *loss) {
    int ranks =
        (call->by_positions ? call->tp->size : 1) * rk_sequence_parts(call->layer->sequence_cut);
    return attach_for_tokens(ctx, call, y, loss, local_tokens(y) * ranks);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){.aux_loss_weight = 0.5});
    scenario->recipe.steps.experts.attach_loss = count_whole_sequences;
}

static rk_tensor *count_local_tokens(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                                     rk_tensor *loss) {
    return attach_for_tokens(ctx, call, y, loss, local_tokens(y));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.attach_loss = count_local_tokens;
}

static rk_prediction predict(const rk_topology *topology) {
    bool has_pieces = topology->cp > 1 && RK_ROUTED_LENGTH % topology->cp == 0;
    if (rk_cuts_routed_positions(topology) || has_pieces)
        return rk_shows_if(true);
    if (topology->cp > 1 || (topology->sp && topology->tp > 1))
        return rk_hides("this many ranks do not divide the 4 positions, so a rank's own count "
                        "covers whole sequences");
    return rk_hides(
        "without sequence or context parallelism, a rank's own count covers whole sequences");
}

RK_CASE({
    .name = "moe-aux-loss-rescaled-by-shard-token-count",
    .family = "expert-parallel",
    .summary = "The balancing loss is weighed by one rank's share of the tokens, and its gradient "
               "is too weak",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/5047",
    .origin = RK_REPORTED,
    .seen_as = "With --calculate-per-token-loss, runs that differed only in their tensor-parallel "
               "size had different sequence losses. The gradients of aux_loss and z_loss depended "
               "on the sizes of TP and CP.",
    .mechanism =
        "With a per-token loss, all gradients are divided at the end of the step by the global "
        "number of tokens. The balancing loss is already a mean, so the router multiplies it by a "
        "count of tokens to cancel that division. It counts the rows of its own input, which under "
        "sequence or context parallelism are one rank's share of the sequences. The balancing "
        "gradient is too weak by the number of those ranks, and the logged loss does not change.",
    .fix =
        "Multiply by the local count times the size of the group over which the sequences are cut.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_CP | RK_KEY_SHARD,
    .topologies = {"tp=2,sp=1", "dp=2,tp=4,sp=1,ep=2", "cp=2", "tp=2", "dp=2,accum=2,ep=2",
                   "tp=3,sp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
