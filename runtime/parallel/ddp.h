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

typedef struct rk_ddp rk_ddp;

typedef struct {
    rk_tensor *flat;
    int64_t filled;  // elements packed in this step
    int awaited;     // parameters that are not ready yet
    rk_group *group; // that averages it: the reducer's, or its parameters' own `replicas`
} rk_ddp_bucket;

// What the reducer keeps for one parameter.
typedef struct {
    rk_ddp *ddp;
    rk_slot *slot;
    rk_ddp_bucket *bucket;
    int64_t offset; // of its place in the bucket, in elements

    // Since the last reduction.
    bool used;         // whether a backward on this rank has reached it
    bool ready;        // whether its gradient has been packed
    int64_t packed_at; // and where
} rk_ddp_entry;

// In the order in which they run.
typedef struct {
    // The parameters to put in buckets.
    rk_slot_list (*select)(rk_context *ctx, rk_module *model);
    // Gives every member the root's buffers. A forward may have saved them for its backward.
    rk_status (*broadcast_buffers)(rk_context *ctx, rk_group *group, rk_slot_list buffers,
                                   int root);
    // Runs in every backward that reaches the parameter. Notes the use, and if the reducer is
    // armed, marks the parameter ready.
    void (*on_gradient)(rk_context *ctx, rk_ddp_entry *entry);
    // Where in its bucket a ready gradient goes.
    int64_t (*locate)(const rk_ddp_entry *entry);
    // Starts turning a full bucket into the group's average.
    rk_ticket (*reduce)(rk_context *ctx, rk_group *group, rk_tensor *bucket);
    // After the last backward, marks ready every parameter that is not, or fails.
    void (*flush)(rk_context *ctx, rk_ddp *ddp);
    // `average` is the parameter's place in its bucket.
    void (*write_back)(rk_tensor *parameter, rk_tensor *average, bool used_by_any_rank);
    // Runs once, before all the others: gives every member the first one's parameters and buffers.
    rk_status (*broadcast_state)(rk_context *ctx, rk_group *group, rk_module *model);
} rk_ddp_steps;

extern const rk_ddp_steps rk_default_ddp_steps;

typedef struct {
    int64_t bucket_bytes; // a bucket is closed once it has this many
    // Lets parameters go without a gradient, at the cost of one more all-reduce a step. One that no
    // rank used keeps its absent gradient.
    bool find_unused;
} rk_ddp_options;

struct rk_ddp {
    rk_module *model;
    rk_group *group;
    rk_ddp_options options;
    rk_ddp_steps steps;
    struct {
        rk_ddp_entry *items; // last parameter first, which is roughly the order of backward
        int count;
    } entries;
    bool armed;

    // The reducer's own.
    rk_slot_list buffers;
    rk_ddp_bucket *buckets;
    int bucket_count;
    int launched; // buckets, in this step
    rk_ticket last_ticket;
    int32_t *used_anywhere; // one for each entry
    rk_tensor *votes;       // the same on the device, with find_unused
};

// Gives every rank the first member's parameters and buffers. Takes all its device memory now.
rk_ddp *rk_ddp_new(rk_context *ctx, rk_module *model, rk_group *group, rk_ddp_options options,
                   const rk_ddp_steps *steps);

// Call it before a step's first forward. The root is the first member, unless one is given.
rk_status rk_ddp_broadcast_buffers(rk_context *ctx, rk_ddp *ddp);
rk_status rk_ddp_broadcast_buffers_from(rk_context *ctx, rk_ddp *ddp, int root);

// With find_unused, ranks fill their buckets at different moments. Then don't arm if the rest of
// the pass communicates too: it would fall between different buckets on different ranks.
void rk_ddp_arm(rk_ddp *ddp);

// Afterwards the gradients are views of the buckets.
rk_status rk_ddp_finish(rk_context *ctx, rk_ddp *ddp);

// The same, on a rank that may have run no backward in this step. It contributes what it has
// accumulated since the last reduction, and otherwise zeros.
rk_status rk_ddp_finish_idle(rk_context *ctx, rk_ddp *ddp);

// For writing steps.

// Gives every member the root's tensors, and the first member's parameters and buffers. A
// slot with `replicas` of its own gets the tensor of the first of those.
rk_status rk_broadcast_slots(rk_context *ctx, rk_group *group, rk_slot_list slots, int root);
rk_status rk_broadcast_state(rk_context *ctx, rk_group *group, rk_module *model);

// Packs the parameter's gradient, or zeros if it has none, and launches the
// buckets whose turn has come. Doing so twice in one step is an error.
rk_status rk_ddp_mark_ready(rk_context *ctx, rk_ddp_entry *entry);
