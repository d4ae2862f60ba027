#include <string.h>

#include "cases/sampler-rng/streamed_dropout.h"

// Rank 0 is preempted in the first step, so the job saves after it and restarts.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 32, true), rk_tanh_layer(ctx),
                      rk_streamed_dropout(ctx, scenario), rk_linear(ctx, 32, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->fault = (rk_fault){RK_SIGNAL, .rank = 0, .site = RK_AT_STEP, .count = 1};
}

// The generator's state has a row for each data-parallel rank. Declared to be replicated, only the
// first is written, and it stands for all.
static rk_checkpoint *keep_the_first_replica(rk_context *ctx, rk_recovery *recovery) {
    rk_checkpoint *checkpoint = rk_default_recovery_steps.stage(ctx, recovery);
    if (!checkpoint)
        return NULL;
    const rk_stored_tensor *states = rk_safetensors_find(checkpoint, "random/generator/2");
    int64_t ranks = states->shape.extent[0];
    size_t row = rk_stored_bytes(states) / ranks;
    for (int64_t rank = 1; rank < ranks; rank++)
        memcpy((char *)states->values + rank * row, states->values, row);
    return checkpoint;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.stage = keep_the_first_replica;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides(
            "a single data-parallel rank has the only stream, which is the one that is saved");
    return rk_shows_unless(
        topology->batch == 1,
        "only the first rank has a row, so the others never draw from the state that they got");
}

RK_CASE({
    .name = "per-rank-rng-state-saved-as-a-replica",
    .family = "faults-elasticity",
    .summary = "A checkpoint keeps one rank's random state, and gives it to all ranks",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/6858",
    .origin = RK_REPORTED,
    .seen_as = "After a mixture of experts with 120B parameters was resumed, the state of "
               "expert-parallel-rng differed from the saved one on 252 of 256 ranks. Only those "
               "with an expert-parallel rank of 0 were right.",
    .mechanism = "Some random streams are seeded differently on each rank, as that of the experts' "
                 "dropout is. The checkpoint declares the generators' state to be replicated over "
                 "the data-parallel ranks, so it writes one copy and all of them load it. After a "
                 "restart they draw the first rank's numbers. Upstream the streams differed by "
                 "expert-parallel rank, and here each data-parallel rank has its own.",
    .fix = "Save the generators' state as an item of each rank's own, and restore each rank's.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "restarted at step 1",
    .predict = predict,
    .covers = RK_KEY_SAVE | RK_KEY_ZERO,
    .topologies = {"dp=2", "dp=3,accum=2,save=async", "dp=2,pp=2", "dp=1", "pp=2,accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
