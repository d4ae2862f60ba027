// ZeRO: data parallelism in which each rank owns one shard of the state.
//
//     stage 1   the float32 masters, and with them the optimizer's state
//     stage 2   the gradients too: every backward reduces its own, and keeps only the shard
//     stage 3   the weights too: a layer's are gathered while it runs, forward or backward
//
// Parameters lie in flat buckets, each padded and cut into equal shards. So a rank owns some run of
// each parameter's elements, which may be empty.
//
//     rk_zero_arm(zero);          // optional, for stage 1: as rk_ddp_arm
//     rk_backward(ctx, loss);
//     rk_zero_finish(ctx, zero);  // the masters have their gradients
//     ...                         // update the masters
//     rk_zero_publish(ctx, zero);
//     ...                         // clear the gradients of the masters and the parameters
#pragma once

#include "runtime/nn/module.h"
#include "runtime/parallel/ddp.h"
#include "runtime/parallel/topology.h"

typedef struct rk_zero rk_zero;
typedef struct rk_zero_bucket rk_zero_bucket;

// What ZeRO keeps for one parameter.
typedef struct {
    rk_zero *zero;
    rk_slot *slot;
    rk_zero_bucket *bucket;
    int64_t offset; // of the parameter in its bucket
    rk_range own;   // the parameter's elements that lie in this rank's shard
    rk_slot master; // holds those, as f32 [own.count]

    bool used;  // in this step
    bool ready; // since its bucket last left
} rk_zero_entry;

struct rk_zero_bucket {
    struct {
        rk_zero_entry *items;
        int count;
    } entries;
    int64_t length, shard; // elements: without padding, and of one rank with it
    rk_tensor *weights;    // [ranks * shard], of which the parameters are views
    rk_tensor *master;     // f32 [shard]
    rk_tensor *gradient;   // f32 [shard]
    rk_tensor *flat;       // stage 1: f32 [ranks * shard], of which `gradient` is a view
    bool is_resident;      // stage 3: whether `weights` has its storage

    int awaited; // entries that are not ready
    bool is_pending;
    int launches, arrivals; // of its reductions, in this step
    rk_ticket ticket;       // of the latest
    rk_tensor *arriving;    // its result, retained, until that has been added to `gradient`

    rk_hybrid_groups groups; // ZeRO's, or the experts'; `replicas` is NULL without hybrid sharding
};

// In the order in which they run.
typedef struct {
    // Whether a parameter gets a bucket to itself. A copy on another stage must be cut at the same
    // places, because the two add up their shards.
    bool (*stands_alone)(const rk_slot *parameter, bool is_on_other_stages);
    // Orders the full buckets that are about to leave. Every rank must arrive at the same order.
    void (*order)(rk_context *ctx, rk_zero_bucket **pending, int count);
    // Stage 2 fills two staging buffers in turn, and stage 3 one. This runs before one is refilled,
    // with the bucket that it last held.
    rk_status (*before_refill)(rk_context *ctx, rk_zero_bucket *previous);
    // Takes a reduced shard into the bucket's gradient.
    rk_status (*accumulate)(rk_context *ctx, rk_zero_bucket *bucket, const rk_tensor *reduced);
    // Runs after the step's last reduction has been posted, and before any result is used.
    rk_status (*await)(rk_context *ctx, rk_ticket last);
} rk_zero_steps;

extern const rk_zero_steps rk_default_zero_steps;

typedef struct {
    int stage;
    rk_dtype dtype;     // of the weights
    rk_ddp_options ddp; // find_unused is for stage 1 alone
    // Optional, and one a trainable parameter: not NULL where other pipeline stages have a copy.
    rk_group *const *holders;
    // Optional, for hybrid sharding: the ranks that hold the same shard, and then the steps too.
    rk_group *replicas;
    const rk_hybrid_steps *hybrid;
    // For the parameters that have an `expert_cut`, which no bucket mixes with others.
    rk_hybrid_groups experts;
} rk_zero_options;

struct rk_zero {
    rk_group *group;
    rk_zero_options options;
    rk_zero_steps steps;
    rk_slot_list masters; // in the order of rk_trainable_slots
    struct {
        rk_zero_entry *items; // last parameter first, which is roughly the order of backward
        int count;
    } entries;
    struct {
        rk_zero_bucket *items;
        int count;
    } buckets;

    // ZeRO's own.
    const struct rk_slot_index *positions; // of the parameters, in the order of `masters`
    bool armed;
    int next_bucket; // buckets become pending in turn, whichever fills first
    rk_zero_bucket **pending;
    int pending_count;
    rk_tensor *staging[2];
    rk_zero_bucket *staged[2];
    int fills; // of those, in this step
    rk_ticket last_ticket;
    rk_tensor *votes; // i32 [entries], with find_unused
    rk_zero *frozen;  // stage 3: the frozen parameters, which have shards and no gradients
    const struct rk_zero_unit *running; // stage 3: the last layer to have had its turn, or NULL
    int64_t pending_bytes;
};

// Gives every rank the first one's parameters and buffers, as DDP does. Then takes over the
// trainable parameters, which must be float32. Afterwards they are in the options' dtype, and under
// stage 3 they have values only while their layer runs. That stage shards the frozen ones too.
rk_zero *rk_zero_new(rk_context *ctx, rk_module *model, rk_group *group, rk_zero_options options,
                     const rk_zero_steps *steps);

void rk_zero_arm(rk_zero *zero);

// Once a step: it refuses masters that have gradients. Under stage 1 the parameters' gradients are
// then views of the buckets, averaged only within this rank's shard. Under the others they are
// absent.
rk_status rk_zero_finish(rk_context *ctx, rk_zero *zero);

// Makes the weights follow the masters.
rk_status rk_zero_publish(rk_context *ctx, rk_zero *zero);

// NULL for a slot that is not sharded.
const rk_zero_entry *rk_zero_entry_of(const rk_zero *zero, const rk_slot *slot);

// From a tensor that is shaped like each rank's master to one that is shaped like the parameter.
// It is collective.
rk_tensor *rk_zero_join(rk_context *ctx, const rk_zero_entry *entry, const rk_tensor *own);

// For writing steps

// The elements of a rank's shard: an even number, so that shards of half precision are aligned.
int64_t rk_zero_shard_length(int64_t length, int ranks);

// Which of an entry's elements fall to this rank, if shards have this length.
rk_range rk_zero_own_range(const rk_zero_entry *entry, int64_t shard);

// Waits for the bucket's latest reduction, and accumulates it.
rk_status rk_zero_collect(rk_context *ctx, rk_zero_bucket *bucket);
