#include "cases/pipeline/ring_models.h"

static bool ends_the_cool_down(const rk_table *table, int index) {
    return index >= table->cool_down && index == table->tasks.count - 1;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ring.is_final = ends_the_cool_down;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("a stage has no replicas, so there is nothing to average");
    if (topology->pp == 1)
        return rk_hides("without a pipeline there is no schedule, and the last microbatch starts "
                        "the reduction");
    return rk_shows_unless(
        topology->schedule != RK_1F1B,
        "under this schedule the last rank has a cool-down too, which turns its reduction on");
}

RK_CASE({
    .name = "pp-1f1b-last-stage-never-syncs-dp-grads",
    .family = "pipeline",
    .summary = "The last stage has no cool-down, so its replicas never average their gradients",
    .source = "https://github.com/huggingface/picotron/pull/5",
    .origin = RK_REPORTED,
    .seen_as = "At DP=2 and PP=2 under 1F1B, training gave wrong results and no error, because the "
               "last stage never synchronized its gradients. The AFAB schedule was not affected.",
    .mechanism = "Gradients accumulate locally until the cool-down's last backward turns their "
                 "reduction on. A cool-down is as long as the warm-up, and under 1F1B the last "
                 "stage has neither. All its replicas skip the reduction alike, so nothing hangs: "
                 "each follows its own gradient, while the earlier stages stay in step.",
    .fix = "Turn the reduction on for a stage's last backward, whichever phase that is in.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"dp=2,pp=2", "dp=2,pp=3,accum=4", "dp=2,pp=2,accum=2,schedule=afab",
                   "dp=2,pp=2,accum=2,schedule=interleaved", "pp=2,accum=2", "dp=2"},
    .batch = 8,
    .setup = rk_set_up_ring,
    .mistake = mistake,
});
