// What a training loop does about failures. It saves checkpoints, in the background if it likes,
// stops in good order when any rank is signalled, and begins from the last complete checkpoint:
//
//     for (int step = rk_restore(ctx, recovery); step < steps; step++) {
//         ... one step, and rk_end_step ...
//         if (!rk_between_steps(ctx, recovery))
//             break;
//     }
//     rk_finish_save(ctx, recovery);
//
// Rank 0 writes each checkpoint to a folder "step-N", and then N to the file "latest".
//
// The background writer is no real thread, so that nothing depends on timing. It is as slow as it
// may be: it runs when the next step has ended, or when a delay holds up the rank's main thread.
#pragma once

#include "runtime/train/checkpoint/checkpoint.h"
#include "runtime/train/failures/storage.h"

typedef struct rk_recovery rk_recovery;

// In the order in which they run. Every rank calls each.
typedef struct {
    // Gives the trainer and the sampler the state of the last checkpoint. What it leaves in the
    // scope lasts as long as the caller of rk_restore keeps that open.
    rk_status (*load)(rk_context *ctx, rk_recovery *recovery, const rk_checkpoint *checkpoint);
    // After each step: whether to save and stop. All ranks must say the same.
    bool (*should_stop)(rk_context *ctx, bool is_signalled);

    // A save begins on the main thread. This copies the state, which training will go on to change.
    // What it leaves in the scope lasts until the save has been written.
    rk_checkpoint *(*stage)(rk_context *ctx, rk_recovery *recovery);
    // Makes the save's folder, in place of any that a killed job has left.
    rk_status (*make_folder)(rk_context *ctx, rk_recovery *recovery);
    // Makes sure that the ranks are saving the same step. It is collective.
    rk_status (*plan)(rk_context *ctx, rk_recovery *recovery);
    // Runs the writer at once, or leaves it to the background. A barrier follows.
    rk_status (*dispatch)(rk_context *ctx, rk_recovery *recovery);

    // The writer. It must not communicate, since nothing orders it with the main thread.
    rk_status (*write)(rk_context *ctx, rk_recovery *recovery);
    // Points "latest" at the save, and removes the checkpoint before it.
    rk_status (*publish)(rk_context *ctx, rk_recovery *recovery);
} rk_recovery_steps;

extern const rk_recovery_steps rk_default_recovery_steps;

typedef struct {
    int every; // steps; 0 to save only when signalled
    bool in_background;
} rk_saving;

struct rk_recovery {
    // Borrowed. A loop that replaces its trainer and sampler first finishes the save.
    rk_trainer *trainer; // its recipe has the steps
    rk_sampler *sampler; // or NULL
    rk_storage *storage;
    rk_injector *injector; // or NULL
    rk_saving saving;

    // The last save.
    int64_t step; // how many had been taken
    rk_label folder;
    rk_checkpoint *staged; // NULL once it has been written

    // The runtime's own.
    bool is_unwritten;            // the save has been planned, and the writer has yet to begin
    RK_ARRAY(rk_cleanup) staging; // what `stage` left in its scope
};

// From a copy of the first five fields.
rk_recovery *rk_recovery_new(rk_context *ctx, rk_recovery settings);

// The step that "latest" names, or 0 if there is no checkpoint.
int rk_latest_step(const rk_storage *storage);

// For a loop with checkpoints of its own making: the restart begins with this step, and the checks
// hold the attempt before it to the earlier ones. rk_restore calls it.
void rk_restart_at(rk_context *ctx, int step);

// Loads the last checkpoint, if there is one, and returns the step to begin with.
int rk_restore(rk_context *ctx, rk_recovery *recovery);

// Saves if that is due. False if the job must stop: it has failed, or was signalled and has saved.
bool rk_between_steps(rk_context *ctx, rk_recovery *recovery);

// Waits for the writer. `recovery` may be NULL.
rk_status rk_finish_save(rk_context *ctx, rk_recovery *recovery);
