#include "cases/pipeline/ring_models.h"

static bool only_the_first_time(int64_t earlier_transfers) {
    return earlier_transfers == 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.exchange.needs_header = only_the_first_time;
}

// The second microbatch has another length, whether it comes in this step or the next.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->pp == 1,
                           "without a pipeline, no activation is received into a buffer");
}

RK_CASE({
    .name = "pp-recv-buffer-shape-cached-from-first-batch",
    .family = "pipeline",
    .summary = "A stage receives every activation into a buffer shaped like the first",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/3195",
    .origin = RK_REPORTED,
    .seen_as = "With sequences of variable length, the tensor between two pipeline stages came out "
               "cut to the shape of the first batch. Other users of DeepSpeed's pipeline reported "
               "a loss function whose input and label differed in size.",
    .mechanism = "To save a message, a stage tells its neighbour a tensor's shape once, and after "
                 "that sends only the data. This holds while all sequences are padded alike. When "
                 "the length changes, the send and its receive differ in size. Upstream the "
                 "transfer went ahead, and this runtime refuses it.",
    .fix = "Send the shape ahead of every tensor, and size the buffer by it.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .symptom = RK_SYMPTOM_ERROR,
    .mentions = "differs in size",
    .predict = predict,
    .topologies = {"pp=2", "pp=2,accum=2", "pp=3,accum=2,schedule=afab,eager=1M", "dp=2,accum=2"},
    .batch = 4,
    .setup = rk_set_up_ragged_ring,
    .mistake = mistake,
});
