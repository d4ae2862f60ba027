// Automatic accumulation: try a step, and after running out of memory try again with twice the
// microbatches. The count that worked is kept for later steps.
//
// An attempt must not communicate. A rank can drop out of it anywhere, so the first thing that
// ranks do together is to vote on it, and gradients are reduced only after a vote that passed.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/module.h"

typedef struct rk_retry rk_retry;

typedef struct {
    int64_t failed_rank; // the highest rank that ran out of memory, or -1
    int64_t rows;        // the most that a rank has, and so the most useful microbatches
} rk_vote;

typedef struct {
    // Turns this rank's vote into the group's.
    rk_vote (*agree)(rk_context *ctx, rk_retry *retry, rk_vote own);
    // Puts gradients, buffers and generators back as they were before the step.
    void (*roll_back)(rk_context *ctx, rk_retry *retry);
} rk_retry_steps;

extern const rk_retry_steps rk_default_retry_steps;

// Takes all its device memory now. The model must be materialized.
rk_retry *rk_retry_new(rk_context *ctx, rk_module *model, rk_group *group, int microbatches,
                       const rk_retry_steps *steps);

// Repeats `attempt` until it fits on every rank. Gradients must be absent at the start. Fails on
// every rank if one row at a time is too much for any.
typedef void (*rk_attempt)(rk_context *ctx, int microbatches, void *user);
rk_status rk_retry_run(rk_context *ctx, rk_retry *retry, int64_t rows, rk_attempt attempt,
                       void *user);

int rk_retry_microbatches(const rk_retry *retry);
void rk_retry_set_microbatches(rk_retry *retry, int microbatches);
