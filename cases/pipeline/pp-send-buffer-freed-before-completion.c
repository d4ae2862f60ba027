#include "cases/pipeline/ring_models.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_ring(ctx, scenario);
    scenario->recipe.steps.ring.release_output = rk_free_once_sent;
}

static rk_status free_once_posted(rk_context *ctx, rk_tensor *output, rk_ticket send) {
    return rk_free_storage(ctx, output);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.release_output = free_once_posted;
}

// The ring engine overlaps its sends under every schedule. A quick or buffered transfer may get the
// right numbers through, but nothing made it so, and it is a race all the same.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->pp == 1,
                           "without a pipeline, no output is sent or freed early");
}

RK_CASE({
    .name = "pp-send-buffer-freed-before-completion",
    .family = "pipeline",
    .summary = "A stage frees its output while the send may still be reading it",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/4047",
    .origin = RK_REPORTED,
    .seen_as = "The gradient norm became NaN in a deterministic run of LLaMA 3.1 405B, at PP=16 "
               "and VPP=8 with overlap_p2p_comm=True. Its finder saw it only at that scale.",
    .mechanism =
        "Backward needs a stage's output only for its history, so the values are freed after the "
        "send. That was safe while sends blocked. An overlapped send returns before it has read "
        "anything, and the allocator can give the memory to the next computation, whose numbers "
        "the following stage then receives. Upstream the overlap is an option of the interleaved "
        "schedule, and here every schedule has it.",
    .fix = "Wait for the send before freeing its tensor.",
    .finding = RK_RACE,
    .mentions = "was freed",
    .predict = predict,
    .topologies = {"pp=2", "pp=2,accum=4,schedule=interleaved", "pp=3,accum=2,eager=1M",
                   "dp=2,accum=2"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
