#include "harness/case/case.h"

// Rank 0 dies in the second save, when it has made the folder and written nothing.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->saving.every = 1;
    scenario->fault = (rk_fault){RK_KILL, .rank = 0, .site = RK_AT_SAVE, .count = 2};
}

static rk_status refuse_to_overwrite(rk_context *ctx, rk_recovery *recovery) {
    const char *folder = recovery->folder.text;
    if (ctx->rank == 0 && rk_require(ctx, !rk_storage_read(recovery->storage, folder, NULL),
                                     RK_ASSERTION, "the checkpoint %s already exists", folder))
        rk_storage_write(ctx, recovery->storage, folder, NULL, 0);
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.make_folder = refuse_to_overwrite;
}

// A topology's own fault takes the kill's place.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->fault == RK_KILL)
        return rk_cannot_tell("it depends on whether the kill comes during a save");
    if (topology->fault == RK_SIGNAL)
        return rk_hides(
            "a job that is signalled completes its save, and the restart begins after that step");
    return rk_shows_unless(topology->fault == RK_DELAY,
                           "a delay interrupts no save, so no folder is left over");
}

RK_CASE({
    .name = "leftover-partial-checkpoint-fails-rank0-only",
    .family = "faults-elasticity",
    .summary = "The folder of an interrupted save stops rank 0, and the others wait for it",
    .source = "https://github.com/NVIDIA-NeMo/Automodel/pull/3261",
    .origin = RK_REPORTED,
    .seen_as = "A save ran past Slurm's time limit, and the job resumed from the checkpoint before "
               "it. At the same step, rank 0 raised \"FileExistsError: Checkpoint directory "
               ".../epoch_X_step_N already exists\", and the other ranks hung in NCCL.",
    .mechanism = "A job that is killed during a save leaves a partial folder, named after the "
                 "step. The restart rightly resumes from the checkpoint before it, and comes to "
                 "that step again. Rank 0 alone checks that the folder does not exist, and raises. "
                 "The other ranks wait in the save's next collective, and so does every further "
                 "restart. On one rank it is a plain error.",
    .fix = "Replace the folder of a save that never completed.",
    .finding = RK_ERROR,
    .symptom = RK_SYMPTOM_HANG,
    .mentions = "step-2 already exists",
    .predict = predict,
    .covers = RK_KEY_SAVE | RK_KEY_FAULT | RK_KEY_ZERO,
    .topologies = {"dp=2", "dp=2,pp=2,save=async", "dp=1", "dp=2,fault=signal"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
