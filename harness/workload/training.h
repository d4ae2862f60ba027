// Training a workload on a topology, in a worker, and saving the result.
#pragma once

#include "harness/launch/platform.h"
#include "harness/workload/workload.h"

enum { RK_MAX_TRAINING_STEPS = 10000000 };

typedef struct {
    rk_workload *workload;
    const rk_topology *topology;
    rk_platform platform;
    uint64_t seed; // of dropout and of the schedule
    int epochs;
    double timeout;    // seconds; 0 for no limit
    const char *out;   // gets the first replica's state, and "loss" with one value a step
    const char *trace; // optional

    // All optional. Steps count from the very first, and not from where the run resumes.
    const char *resume, *checkpoint; // to start from; and to save at the end
    int stop_after;                  // steps, if the epochs have more
    int save_every; // steps; then the timeout is for each segment between two saves
} rk_training;

typedef struct {
    int ranks, steps;    // the steps include those before `first_step`
    int skipped_steps;   // whose gradients overflowed float16
    int first_step;      // where it resumed; times and counts are of the steps from there on
    double step_seconds; // the median, on rank 0
    int64_t collectives, messages;
    int64_t peak_bytes; // of the fullest device
    double first_loss, last_loss;
    rk_label fault; // what the topology's fault did, or empty; the counts are then the restart's
} rk_training_summary;

// A rank's failure keeps its status. A crash or a timeout is RK_ASSERTION.
rk_status rk_train_workload(const rk_training *training, rk_training_summary *summary,
                            rk_error *error);

// The same, for ranks that are processes.
extern const rk_rank_program rk_training_program;
