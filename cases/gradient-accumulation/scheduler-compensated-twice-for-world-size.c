#include "harness/case/case.h"

// The length counts updates, however many ranks there are.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->steps = 4;
    scenario->recipe.rate = (rk_rate_schedule){.kind = RK_LINEAR_DECAY, .updates = scenario->steps};
}

// The wrapper is made for a length that was computed before the data was sharded.
static void advance_once_for_each_rank(rk_trainer *trainer) {
    for (int rank = 0; rank < trainer->grid.dp->size; rank++)
        rk_trainer_advance_rate(trainer);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.advance_rate = advance_once_for_each_rank;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->dp == 1,
                           "with one data-parallel rank, once for each rank is once");
}

RK_CASE({
    .name = "scheduler-compensated-twice-for-world-size",
    .family = "gradient-accumulation",
    .summary = "The learning rate's schedule runs as many times too fast as there are ranks",
    .source = "https://github.com/huggingface/transformers/pull/24088",
    .origin = RK_REPORTED,
    .seen_as = "On several GPUs, the Trainer's learning rate scheduler went through its steps "
               "num_processes times too fast, so the rate decayed long before training ended.",
    .mechanism = "Accelerate wraps a scheduler so that each update advances it once for each rank, "
                 "which suits a length taken from the unsharded data. The Trainer had already "
                 "divided the length by the ranks. On two ranks a linear decay reaches zero "
                 "halfway through, and the replicas agree all along.",
    .fix = "Don't wrap a scheduler whose length already counts updates.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "weight",
    .predict = predict,
    .topologies = {"dp=2", "dp=4", "dp=1", "pp=2,accum=2"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
