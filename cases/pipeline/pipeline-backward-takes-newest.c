#include "harness/case/case.h"

// A stack, where a queue is needed.
static int take_newest(int waiting) {
    return waiting - 1;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.next_backward = take_newest;
}

// Under AFAB every stage reverses the whole order, so they still agree.
static rk_prediction predict(const rk_topology *topology) {
    bool shows = topology->pp > 1 && topology->accum > 1 && topology->schedule != RK_AFAB;
    if (shows && topology->batch % (topology->dp * topology->accum) != 0)
        return rk_cannot_tell("with unequal microbatches the swap can be a shape error instead; "
                              "choose a batch that dp times accum divides");
    return rk_shows_if(shows);
}

RK_CASE({
    .name = "pipeline-backward-takes-newest",
    .family = "pipeline",
    .summary = "A stage applies one microbatch's gradient to another's activations",
    .source = "https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/"
              "pipeline_parallel/state.py",
    .origin = RK_GUARD,
    .mechanism = "Under 1F1B the last stage sends gradients back oldest first, and they carry "
                 "no label. An earlier stage has several microbatches in flight. If it goes "
                 "backward through its newest, the shapes fit and the step's loss is right, "
                 "but that stage's gradients are wrong.",
    .fix = "Go backward through the oldest microbatch that is waiting.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"pp=2,accum=2", "pp=2,accum=4,schedule=interleaved", "pp=2",
                   "pp=2,accum=2,schedule=afab"},
    .batch = 24,
    .setup = rk_set_up_mlp,
    .mistake = mistake,
});
