#include "harness/case/case.h"

// A stack, where a queue is needed.
static int take_newest(int waiting) {
    return waiting - 1;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.next_backward = take_newest;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_hides("without a pipeline, each microbatch goes backward before the next begins");
    if (topology->accum == 1)
        return rk_hides("with one microbatch, the newest is also the oldest");
    if (topology->schedule == RK_AFAB)
        return rk_hides(
            "under AFAB every stage reverses the whole order, so the stages still agree");
    if (topology->batch % (topology->dp * topology->accum) != 0)
        return rk_cannot_tell("with unequal microbatches the swap can be a shape error instead; "
                              "choose a batch that dp times accum divides");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "pipeline-backward-takes-newest",
    .family = "pipeline",
    .summary = "A stage applies one microbatch's gradient to another's activations",
    .source = "https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/"
              "pipeline_parallel/state.py",
    .origin = RK_GUARD,
    .seen_as = "One would see no error, and the right loss in the first step. Under 1F1B the "
               "earlier stages' gradients would be wrong, so the loss curve would part from that "
               "of a run under AFAB.",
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
