// How the work is laid over ranks, groups and devices, and one rank's place in it.
#pragma once

#include "runtime/comm/group.h"
#include "runtime/comm/job.h"
#include "runtime/parallel/zero/hybrid.h"

typedef enum { RK_1F1B, RK_AFAB, RK_INTERLEAVED } rk_schedule;

typedef enum { RK_NO_FAULT, RK_KILL, RK_SIGNAL, RK_DELAY } rk_fault_kind;
typedef enum { RK_NO_SAVES, RK_SYNC_SAVES, RK_ASYNC_SAVES } rk_save_mode;
enum { RK_ANY_RANK = -1 };

// SyncBatchNorm groups can be given member by member on up to this many data-parallel ranks.
enum { RK_MAX_LISTED_RANKS = 1024, RK_BN_LISTED = -1 };

typedef struct {
    int dp, pp, tp; // data-parallel, pipeline and tensor-parallel ranks
    int dev;        // devices a rank

    // The size of consecutive SyncBatchNorm groups, of which the last may be smaller; 0 for one
    // group; or RK_BN_LISTED. Read them through rk_bn_leader.
    int bn;
    uint16_t listed_leaders[RK_MAX_LISTED_RANKS];

    int accum;       // microbatches a step
    bool auto_accum; // start from `accum`, and use more after running out of memory
    bool sp;         // sequence parallelism, among the tensor-parallel ranks
    rk_schedule schedule;
    int batch;     // rows in a step's global batch; 0 if left to the case or the data
    int64_t mem;   // each device's budget in bytes; 0 for none
    int64_t eager; // if above 0, sends of up to this many bytes don't wait for their receiver

    int zero;       // the ZeRO stage, from 1 to 3; 0 for plain replicas
    rk_dtype dtype; // of weights and activations in forward and backward

    int ep;    // the data-parallel ranks over which the experts are spread; 0 means 1
    int cp;    // context-parallel ranks, which each take a part of every sequence; 0 means 1
    int shard; // the data-parallel ranks over which ZeRO's shards are spread; 0 for all

    rk_save_mode save;   // how a checkpoint is saved after each step
    rk_fault_kind fault; // see runtime/train/failures/fault.h
    int victim;          // the rank that it strikes; RK_ANY_RANK for the seed to choose
    int at;              // the point at which it strikes, from 1; 0 for the seed to choose
    int restart;         // `dp` once the job has restarted; 0 for the same
} rk_topology;

#define RK_ONE_RANK                                                                                \
    ((rk_topology){                                                                                \
        .dp = 1, .pp = 1, .tp = 1, .dev = 1, .accum = 1, .ep = 1, .cp = 1, .victim = RK_ANY_RANK})

int rk_world_size(const rk_topology *topology);

int rk_dp_index(const rk_topology *topology, int rank);

// The lowest data-parallel index in the SyncBatchNorm group that holds this one.
int rk_bn_leader(const rk_topology *topology, int dp_index);

// Makes the groups listed ones, and moves an index to the group of `leader`.
void rk_set_bn_leader(rk_topology *topology, int dp_index, int leader);

// The size of the SyncBatchNorm group that holds a data-parallel index.
int rk_bn_size(const rk_topology *topology, int dp_index);

// A job with the topology's ranks, devices and limits. The caller fills in the rest.
rk_job rk_job_for(const rk_topology *topology);

typedef struct {
    int64_t first, count;
} rk_range;

// Piece `index` of a range cut into `pieces`. Earlier pieces take the spare rows.
rk_range rk_cut(rk_range whole, int pieces, int index);

// Where one data-parallel rank's microbatch lies in the global batch.
rk_range rk_microbatch_rows(const rk_topology *topology, int dp_index, int microbatch);

// The rows of the first rank's first microbatch, which no other has more than.
int64_t rk_largest_microbatch(const rk_topology *topology);

// A rank's groups. Its index along an axis is its index in that group, and its rank in the world
// is ((pp index * cp + cp index) * dp + dp index) * tp + tp index.
typedef struct {
    rk_group *dp, *pp, *tp, *bn;

    // The same groups by purpose, so that the training step need not know the axes.
    rk_group *data;      // the ranks that each take other rows of a global batch
    rk_group *gradients; // the ranks that average their gradients, and have the same buffers
    rk_group *tp_sums;   // the ranks of `tp`, for sums that every data-parallel replica repeats
    struct {
        rk_group *items[3];
        int count;
    } norm; // those over which the model's gradient is cut: a sum over each in turn is global

    rk_group *cp;
    rk_group *ep;              // the ranks that hold one copy of the experts between them
    rk_group *expert_replicas; // those that hold the same experts
    rk_hybrid_groups zero;     // `replicas` is NULL without `shard`
} rk_grid;

// Fails with RK_UNSUPPORTED if `ep` or `shard` does not divide `dp`.
rk_grid rk_grid_of(rk_context *ctx, const rk_topology *topology);
