// Hybrid sharding: ZeRO within groups, and replication across them. With dp=4 and shard=2, ranks 0
// and 1 hold one copy of the state between them, and ranks 2 and 3 another. Gradients are
// reduce-scattered within each group, and then each shard is summed with its copies.
#pragma once

#include "runtime/comm/group.h"
#include "runtime/nn/module.h"

typedef struct {
    rk_group *shards;   // the ranks that hold one copy between them
    rk_group *replicas; // those that hold the same shard
} rk_hybrid_groups;

// In the order in which they run.
typedef struct {
    // Before anything is sharded, gives every rank the first one's parameters and buffers.
    rk_status (*broadcast_state)(rk_context *ctx, rk_hybrid_groups groups, rk_module *model);
    // Once a step for each bucket: sums a shard's gradient with those of its copies.
    rk_status (*sum_replicas)(rk_context *ctx, rk_hybrid_groups groups, rk_tensor *gradient);
} rk_hybrid_steps;

extern const rk_hybrid_steps rk_default_hybrid_steps;
