// What the ranks do in one job: a segment of a workload's steps, from the start or from a
// checkpoint. They may share no folder with us, so they are sent their files, and observe their
// results.
#pragma once

#include "harness/workload/workload.h"

// It has no pointers, so that it can travel.
typedef struct {
    rk_topology topology;
    uint64_t seed;
    int first, end;       // steps, from 0; `end` is not taken
    bool saves, finishes; // whether to observe a checkpoint, and the trained state
    bool has_processes;   // whether each rank is one
    bool is_restart;      // after the topology's fault; `topology` is then the restarted one
} rk_segment;

// Besides the trained state and "loss", rank 0 observes a checkpoint's tensors under this prefix,
// and the seconds of each step as f32 [steps]. No layer's tensor can have such a name.
#define RK_SAVED_PREFIX "saved "
#define RK_STEP_SECONDS "step seconds"
#define RK_SKIPPED_STEPS "skipped steps" // f32 [1]: of all steps so far

// A checkpoint's losses so far: f32 [steps].
#define RK_LOSS_HISTORY "train/loss"

// The checkpoint is NULL if there is none to resume from. `earlier` is what the attempt before a
// restart has left.
void rk_train_segment(rk_context *ctx, rk_workload *workload, const rk_segment *segment,
                      const rk_checkpoint *checkpoint, rk_storage_log earlier);

// The description for rk_training_program. The caller frees it. NULL if memory ran out.
void *rk_segment_pack(const rk_workload *workload, const rk_segment *segment,
                      const rk_checkpoint *checkpoint, rk_storage_log storage, size_t *size);
