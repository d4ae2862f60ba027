// Replicas across ranks, as DistributedDataParallel does it. Gradients are packed into buckets at
// places that every rank agrees on, and the buckets are averaged in a fixed order.
//
// Backward passes only accumulate locally ("no-sync") until the step's last one:
//
//     rk_ddp_arm(ddp);          // optional: buckets now leave during backward, as they fill
//     rk_backward(ctx, loss);
//     rk_ddp_finish(ctx, ddp);  // the rest leave, and the averages become the gradients
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/nn/module.h"

typedef struct {
    // Whether this rank has a gradient to contribute.
    bool (*is_used)(const rk_tensor *parameter);
    // Starts turning a full bucket into the group's average.
    rk_ticket (*reduce)(rk_context *ctx, rk_group *group, rk_tensor *bucket);
    // `average` is the parameter's place in its bucket.
    void (*write_back)(rk_tensor *parameter, rk_tensor *average, bool used_by_any_rank);
} rk_ddp_steps;

extern const rk_ddp_steps rk_default_ddp_steps;

typedef struct {
    int64_t bucket_bytes; // a bucket is closed once it has this many
    // Lets parameters go without a gradient, at the cost of one more all-reduce a step. One that no
    // rank used keeps its absent gradient.
    bool find_unused;
} rk_ddp_options;

typedef struct rk_ddp rk_ddp;

// Gives every rank the first member's parameters and buffers. Takes all its device memory now.
rk_ddp *rk_ddp_new(rk_context *ctx, rk_module *model, rk_group *group, rk_ddp_options options,
                   const rk_ddp_steps *steps);

// Call it before a step's first forward.
rk_status rk_ddp_broadcast_buffers(rk_context *ctx, rk_ddp *ddp);

// With find_unused, ranks fill their buckets at different moments. Then don't arm if the rest of
// the pass communicates too: it would fall between different buckets on different ranks.
void rk_ddp_arm(rk_ddp *ddp);

// Afterwards the gradients are views of the buckets.
rk_status rk_ddp_finish(rk_context *ctx, rk_ddp *ddp);
