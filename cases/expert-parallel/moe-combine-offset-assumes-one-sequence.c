#include "cases/expert-parallel/routed_model.h"

// Both variants combine as torchtitan does under sequence parallelism. A rank writes the outputs of
// its own positions into zeros of the full length, and the ranks' buffers are then summed.

// The state of the layer's router.
typedef struct {
    int64_t (*place)(const rk_mixture_call *call, int64_t local_token);
} combine_steps;

static rk_tensor *combine_into_full_length(rk_context *ctx, const rk_mixture_call *call,
                                           rk_tensor *outputs, rk_tensor *scores) {
    rk_tensor *partial = rk_default_expert_steps.combine(ctx, call, outputs, scores);
    if (!partial || !call->by_positions)
        return partial;
    const combine_steps *steps = rk_child(ctx, call->layer, "router")->state;
    int64_t tokens = call->sequences * call->positions;
    int64_t own = tokens / call->tp->size;
    rk_tensor *rows[] = {
        rk_full(ctx, partial->device, partial->dtype, RK_SHAPE(1, RK_ROUTED_DIM), 0),
        rk_reshape(ctx, rk_sum_scattered(ctx, call->tp, partial, 1), RK_SHAPE(own, RK_ROUTED_DIM)),
    };
    int64_t *sources = RK_NEW(ctx, int64_t, tokens); // the row of zeros, unless one is placed here
    for (int64_t token = 0; sources && token < own; token++)
        sources[steps->place(call, token)] = 1 + token;
    rk_shape shape = RK_SHAPE(call->sequences, call->positions);
    return rk_take_rows(ctx, rk_concat(ctx, rows, 2, 0),
                        rk_tensor_from(ctx, partial->device, RK_I64, shape, sources));
}

static int64_t within_its_sequence(const rk_mixture_call *call, int64_t token) {
    int64_t length = call->positions / call->tp->size;
    return token / length * call->positions + call->tp->index * length + token % length;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *mixture = rk_routed_setup(ctx, scenario, (rk_mixture_options){0});
    combine_steps steps = {.place = within_its_sequence};
    scenario->state = RK_COPY_OF(ctx, steps);
    if (mixture)
        rk_child(ctx, mixture, "router")->state = scenario->state;
    scenario->recipe.steps.experts.combine = combine_into_full_length;
}

static int64_t after_the_earlier_ranks(const rk_mixture_call *call, int64_t token) {
    return token + call->tp->index * (call->sequences * call->positions / call->tp->size);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((combine_steps *)scenario->state)->place = after_the_earlier_ranks;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_cuts_routed_positions(topology))
        return rk_hides("each rank has all the positions, so its tokens need no offset");
    return rk_shows_unless(
        rk_largest_microbatch(topology) <= 1,
        "each microbatch is one sequence, so a rank's tokens do lie together in the full buffer");
}

RK_CASE({
    .name = "moe-combine-offset-assumes-one-sequence",
    .family = "expert-parallel",
    .summary = "Under sequence parallelism, the experts' outputs land on other tokens",
    .source = "https://github.com/pytorch/torchtitan/pull/3604",
    .origin = RK_REPORTED,
    .seen_as = "With tensor, expert and sequence parallelism together, a mixture of experts showed "
               "noticeable numerical differences, and no error. It was right only for a batch of "
               "one sequence.",
    .mechanism =
        "Under sequence parallelism a rank has its slice of every sequence in the batch, flattened "
        "to one list. The combine step writes the experts' outputs into a full-length buffer, at "
        "the local index plus the rank times the local number of tokens. That is right for one "
        "sequence only: with several, a rank's tokens are not contiguous in the full buffer. "
        "Upstream takes this path only under expert parallelism, on which the mistake does not "
        "depend.",
    .fix = "Split the local index into a sequence and a position, and add the rank's offset to the "
           "position.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=2,tp=2,sp=1,ep=2", "pp=2,tp=4,sp=1,accum=2", "dp=2,tp=2,sp=1,accum=2,ep=2",
                   "dp=2,tp=2,ep=2", "dp=2,ep=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
