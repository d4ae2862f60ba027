#include "cases/pipeline/ring_models.h"

// Posts a rank's sends to one peer, or its receives from it, each as a queue entry of its own.
static rk_ticket post_each(rk_context *ctx, const rk_request lanes[RK_LANES], rk_comm_op op,
                           int peer, rk_ticket last) {
    for (rk_lane lane = 0; lane < RK_LANES; lane++)
        if (lanes[lane].tensor && lanes[lane].op == op && lanes[lane].peer == peer)
            last = rk_post(ctx, lanes[lane]);
    return last;
}

static rk_ticket lower_rank_receives_first(rk_context *ctx, const rk_request lanes[RK_LANES]) {
    const rk_group *ring = lanes[0].group;
    rk_ticket last = 0;
    for (int peer = 0; peer < ring->size; peer++) {
        bool lower = ring->index < peer;
        last = post_each(ctx, lanes, lower ? RK_RECEIVE : RK_SEND, peer, last);
        last = post_each(ctx, lanes, lower ? RK_SEND : RK_RECEIVE, peer, last);
    }
    return last;
}

// As upstream, nothing is batched.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_ring(ctx, scenario);
    scenario->recipe.steps.ring.exchange.post = lower_rank_receives_first;
}

// A result leaves at once, and a receive comes just before the work that needs it.
static rk_ticket receive_last(rk_context *ctx, const rk_request lanes[RK_LANES]) {
    rk_ticket last = 0;
    for (int peer = 0; peer < lanes[0].group->size; peer++)
        last = post_each(ctx, lanes, RK_SEND, peer, last);
    for (int peer = 0; peer < lanes[0].group->size; peer++)
        last = post_each(ctx, lanes, RK_RECEIVE, peer, last);
    return last;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.exchange.post = receive_last;
}

// The second microbatch's activation meets the first one's gradient. If the transport buffers both
// the headers and the smaller of those two, one of the ranks gets on to its receive.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_hides("without a pipeline, nothing is sent");
    if (topology->accum == 1)
        return rk_hides("a single microbatch travels one way at a time, so no two sends meet");
    if (topology->schedule == RK_AFAB)
        return rk_hides("under AFAB all activations have arrived before the first gradient leaves, "
                        "so no two sends meet");
    rk_range shard = rk_cut((rk_range){.count = topology->batch}, topology->dp, 0);
    int64_t rows = rk_cut(shard, topology->accum, 1).count;
    int64_t bytes = rows * RK_RING_WIDTH * (int64_t)sizeof(float);
    bool is_buffered = topology->eager >= (int64_t)sizeof(rk_header) && topology->eager >= bytes;
    return rk_shows_unless(
        is_buffered,
        "the transport buffers messages this small, so a send ends before it is received");
}

RK_CASE({
    .name = "pp-both-neighbours-send-first",
    .family = "pipeline",
    .summary = "Two stages send to each other, each with the matching receive queued behind",
    .source = "https://github.com/pytorch/pytorch/issues/172668",
    .origin = RK_REPORTED,
    .seen_as =
        "A pipeline of two ranks and four stages ran well on one node, and got stuck on two. Its "
        "log ended with each rank in a SEND, and the matching RECV next in the schedule.",
    .mechanism = "A pending receive held up other work, so a trial patch moved each receive down "
                 "to the computation that uses it. Sends still leave as soon as they can. Once "
                 "messages flow both ways, two neighbours each have a send at the head of their "
                 "queue, and a send does not end until it is received. A transport that buffers "
                 "hides this: the patch ran on one node and hung on two.",
    .fix = "Of each pair of ranks, let the lower post its receives before it sends.",
    .finding = RK_DEADLOCK,
    .mentions = "in send",
    .predict = predict,
    .topologies = {"pp=2,accum=2", "pp=2,accum=4,schedule=interleaved",
                   "pp=3,accum=4,schedule=interleaved",
                   "pp=2,accum=4,schedule=interleaved,eager=1M", "pp=2,accum=4,schedule=afab",
                   "pp=2"},
    .batch = 32,
    .setup = setup,
    .mistake = mistake,
});
