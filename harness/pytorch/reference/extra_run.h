// One extra run of the reference, and what the probe's package `reference` observed in it.
#pragma once

#include <stdio.h>

#include "harness/pytorch/exec/job.h"

enum { RK_REFERENCE_STEPS = 16 };

typedef enum {
    RK_GRADIENT,  // as it reaches the optimizer
    RK_WEIGHT,    // after the step
    RK_ORIGIN,    // a weight before its first step
    RK_RAW,       // on one rank: a gradient as autograd computes it
    RK_UNCLIPPED, // on one rank: a gradient just before it is clipped
    RK_QUANTITIES
} rk_quantity;

// All of it is JSON objects, or NULL.
typedef struct {
    json_t *facts;                  // the message "step"
    json_t *samples[RK_QUANTITIES]; // by parameter, as hex
    json_t *resolutions;            // by parameter: of a gradient that was read from weights
} rk_observed_step;

typedef struct {
    rk_observed_step steps[RK_REFERENCE_STEPS];
    json_t *origins; // by parameter: a checksum of its shape and its first values
} rk_observed_rank;

// Zeroed, it has not been made.
typedef struct {
    rk_job_log log;
    int world_size;
    rk_observed_rank *ranks; // [world_size]
    FILE *recording;         // while it is being written
} rk_extra_run;

// As the probe's reference/request.py has it.
typedef struct {
    int steps;
    bool records;        // on all the job's ranks; otherwise it replays, on one
    const char *control; // or NULL
    double stretch;
    int noise_seed;
} rk_extra_request;

// `job` is the user's, with the folder that the outputs go under. Replaces `*run`.
rk_status rk_make_extra_run(const rk_command_job *job, rk_extra_request request, rk_extra_run *run,
                            rk_error *error);
void rk_extra_run_close(rk_extra_run *run);

// Removes the recording of the samples.
void rk_forget_recording(const rk_command_job *job);

// The steps that every rank has told of, from the first on.
int rk_observed_steps(const rk_extra_run *run);

json_t *rk_facts_of(const rk_extra_run *run, int rank, int step);
json_t *rk_samples_of(const rk_extra_run *run, int rank, int step, rk_quantity quantity);
