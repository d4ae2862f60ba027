#include "cases/pipeline/ring_models.h"

// The gradient is the first send, but the activation is the first receive.
static rk_ticket previous_then_next(rk_context *ctx, const rk_request lanes[RK_LANES]) {
    return rk_post_lanes(ctx, (rk_request[]){lanes[RK_SEND_PREVIOUS], lanes[RK_RECEIVE_PREVIOUS],
                                             lanes[RK_SEND_NEXT], lanes[RK_RECEIVE_NEXT]});
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.exchange.post = previous_then_next;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_hides("without a pipeline, nothing is sent");
    if (topology->schedule != RK_INTERLEAVED)
        return rk_hides("unless the stages are interleaved, a rank sends each neighbour only one "
                        "kind of tensor");
    if (topology->pp > 2)
        return rk_hides("a rank's two neighbours are different peers, so the order between them "
                        "does not matter");
    return rk_shows_unless(
        topology->accum <= 2,
        "a rank first sends an activation and a gradient at once when a third microbatch enters");
}

RK_CASE({
    .name = "pp2-same-peer-messages-crossed",
    .family = "pipeline",
    .summary = "In a ring of two, an activation and a gradient arrive in each other's buffers",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/1450",
    .origin = RK_REPORTED,
    .seen_as = "At PP=2 and VPP=2, with variable_seq_lengths and batch_p2p_comm, the p2p messages "
               "came in the wrong order and the job got stuck. With overlap_p2p_comm in place of "
               "batch_p2p_comm, it ran.",
    .mechanism = "An interleaved stage talks to both neighbours in one batch, and lists the "
                 "previous one first. With two ranks both neighbours are the same peer, whose "
                 "messages match by order alone: its gradient is taken for the activation, and "
                 "the reverse. The headers swap too, so every transfer has the right size. Only "
                 "backward notices, and only because the microbatches differ in length.",
    .fix = "List the activation before the gradient, among the sends and among the receives.",
    .finding = RK_ERROR,
    .mentions = "was given the gradient",
    .predict = predict,
    .topologies = {"pp=2,accum=3,schedule=interleaved", "dp=2,pp=2,accum=4,schedule=interleaved",
                   "pp=2,accum=2,schedule=interleaved", "pp=3,accum=6,schedule=interleaved",
                   "pp=2,accum=4"},
    .batch = 8,
    .setup = rk_set_up_ragged_ring,
    .mistake = mistake,
});
