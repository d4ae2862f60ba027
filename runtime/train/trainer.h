// The training step, which composes the parallel algorithms for a topology. On any topology it
// follows the gradient of the mean loss over the whole global batch.
#pragma once

#include "runtime/nn/optimizer.h"
#include "runtime/nn/rate.h"
#include "runtime/nn/recompute.h"
#include "runtime/parallel/accumulate.h"
#include "runtime/parallel/context/context_parallel.h"
#include "runtime/parallel/ddp.h"
#include "runtime/parallel/expert/mixture.h"
#include "runtime/parallel/pipeline/ring.h"
#include "runtime/parallel/pipeline/ties.h"
#include "runtime/parallel/retry.h"
#include "runtime/parallel/sync_batchnorm.h"
#include "runtime/parallel/tensor/tensor.h"
#include "runtime/parallel/topology.h"
#include "runtime/parallel/zero/zero.h"
#include "runtime/tensor/safetensors.h"
#include "runtime/train/checkpoint/checkpoint.h"
#include "runtime/train/failures/recovery.h"
#include "runtime/train/sampler.h"
#include "runtime/train/scaler.h"

typedef struct rk_trainer rk_trainer;

// One rank's forward and backward passes in a step.
typedef struct {
    rk_trainer *trainer;
    rk_batch shard;
    int microbatches;
    rk_tensor *loss_weight; // multiplies each microbatch's summed loss
    // Holds back the reduction, as DDP's no_sync does. While it is set, rk_run_pipelined only
    // accumulates, and if the passes leave it set, the trainer does not reduce after them.
    // rk_reduce_now sets it for that reason, so it also tells that the step has been reduced.
    bool no_sync;
} rk_passes;

// Every algorithm's steps.
typedef struct {
    rk_replica_steps replicas;
    rk_ddp_steps ddp;
    rk_zero_steps zero;
    rk_accumulation_steps accumulation;
    rk_retry_steps retry;
    rk_pipeline_steps pipeline;
    rk_ring_steps ring;
    rk_tensor_steps tensor;
    rk_sync_batchnorm_steps sync_batchnorm;
    rk_sampler_steps sampler;
    rk_scaler_steps scaler;
    rk_recompute_steps recompute;
    rk_checkpoint_steps checkpoint;
    rk_hybrid_steps hybrid;
    rk_cp_steps cp;
    rk_expert_steps experts;
    rk_recovery_steps recovery;

    // The trainer's own, in the order in which they run.
    // What a step's gradients add up in, given the dtype of the weights.
    rk_dtype (*accumulator_dtype)(rk_dtype weights);
    // Accumulates the rank's gradients, and adds its part of the loss to `trainer->loss`. One that
    // calls rk_backward itself must apply the loss scale, because in float16 the trainer divides
    // the gradients by it afterwards. rk_run_microbatch and the other rk_run_ functions do this:
    //
    //     rk_tensor *loss = rk_mul(ctx, summed_loss, passes->loss_weight);
    //     rk_add_in_place(ctx, trainer->loss, loss); // without the scale
    //     if (trainer->scales_loss)
    //         loss = rk_scale(ctx, loss, trainer->scaler.scale);
    //     rk_backward(ctx, loss);
    rk_status (*run_passes)(rk_context *ctx, rk_passes *passes);
    // Turns the summed loss of a microbatch with these targets into its part of the step's loss.
    rk_tensor *(*weigh_loss)(rk_context *ctx, const rk_passes *passes, rk_tensor *sum,
                             const rk_tensor *targets);
    // After the reduction, sums the gradients of weights that are tied across stages.
    rk_status (*sum_ties)(rk_context *ctx, rk_trainer *trainer);
    // Scales the masters' gradients down to the recipe's norm, if it has one.
    rk_status (*clip)(rk_context *ctx, const rk_trainer *trainer);
    // Moves the learning rate's schedule on, after an update.
    void (*advance_rate)(rk_trainer *trainer);
} rk_steps;

// What to train, and how. Start from rk_default_recipe.
typedef struct {
    rk_module *model; // not yet materialized
    rk_graph *graph;  // instead of `model`, for one that is made of blocks
    rk_loss loss;
    double label_smoothing; // for cross entropy: from 0 to 1
    rk_optimizer_options optimizer;
    rk_rate_schedule rate;
    rk_scaling scaling; // in float16
    double clip_norm;   // 0 for no clipping

    const rk_safetensors *initial_state; // optional; otherwise it is drawn from the seed
    bool lasting_copies;                 // see rk_replicas_new
    rk_ddp_options ddp;
    rk_steps steps;
    rk_cp_method cp_method; // how attention reaches the other context-parallel ranks
} rk_recipe;

rk_recipe rk_default_recipe(void);

struct rk_trainer {
    rk_recipe recipe; // `model` is always set, and `graph` whenever there is a pipeline
    const rk_topology *topology;
    uint64_t seed;
    rk_grid grid;
    rk_slot_list parameters; // the trainable ones that this rank holds
    rk_slot_list masters;    // one for each, which the optimizer updates: see masters.h
    rk_slot_list
        counted; // the masters that this rank adds to a global norm, but for spread experts
    rk_slot_list buffers; // the ones that this rank holds, also where there is no `ddp`
    const struct rk_slot_index *positions; // in `parameters`
    rk_tensor *loss; // a scalar: after a step, its global mean loss, on every rank

    rk_replicas *replicas; // without a graph; with one, each block has its own
    rk_ddp *ddp;           // NULL with one data-parallel rank, and under ZeRO
    rk_zero *zero;         // NULL without it
    bool overlaps;         // whether either may reduce during backward
    rk_retry *retry;       // NULL unless accumulation is automatic
    rk_tensor_parallel *tensor_parallel;
    rk_ties ties;
    rk_optimizer *optimizer;
    bool scales_loss;  // in float16: see `run_passes`
    rk_scaler scaler;  // while a step's passes run, its scale is divided by `grid.gradients->size`
    int rate_position; // in the learning rate's schedule
    rk_context_parallel *context_parallel;
    struct rk_expert_parallel *experts;
};

// Fails with RK_UNSUPPORTED, on every rank alike, if the model cannot run on the topology.
// Borrows the topology.
rk_trainer *rk_trainer_new(rk_context *ctx, const rk_recipe *recipe, const rk_topology *topology,
                           uint64_t seed);

// This rank's rows of a global batch. The ranks of one pipeline get the same.
rk_batch rk_trainer_shard(rk_context *ctx, const rk_trainer *trainer, rk_batch global);

// One update. The gradients that it used stay on the masters until the next.
rk_status rk_trainer_step(rk_context *ctx, rk_trainer *trainer, rk_batch shard);

// The same in this many microbatches, as for an epoch's short last batch: see rk_window_length.
// Every rank must give the same number. Under accum=auto, the count that fits is used instead.
rk_status rk_trainer_step_window(rk_context *ctx, rk_trainer *trainer, rk_batch shard,
                                 int microbatches);

// The model's output in evaluation mode; NULL on a pipeline rank that does not hold it. Afterwards
// every module is in the mode that it had. With `sp` or `cp`, every stage needs x's shape.
rk_tensor *rk_trainer_evaluate(rk_context *ctx, rk_trainer *trainer, rk_tensor *x);

typedef struct {
    double loss; // the mean
    int64_t targets;
} rk_score;

// The loss over a whole data set, in evaluation mode and in global batches of this size. Every
// rank gets the same, on any topology.
rk_score rk_trainer_score(rk_context *ctx, rk_trainer *trainer, rk_batch data, int batch);

// For writing steps

// The model's output: a whole tensor, or under a pipeline perhaps a pointer. With `sp`, every stage
// needs an `x` of the right shape. With `cp`, every rank runs the whole sequences.
rk_value rk_trainer_forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x);

// One microbatch, forward and backward. If it `syncs`, the gradients so far are reduced, unless the
// trainer must leave that until after the passes.
rk_status rk_run_microbatch(rk_context *ctx, rk_passes *passes, int index, bool syncs);

// Averages the gradients so far over the ranks, which the trainer then does not do again.
rk_status rk_reduce_now(rk_context *ctx, rk_passes *passes);

// The squared norm of the whole model's gradient, the same on every rank: an f64 scalar.
rk_tensor *rk_trainer_norm_squared(rk_context *ctx, const rk_trainer *trainer);

// Gives every data-parallel rank the first one's buffers.
rk_status rk_trainer_share_buffers(rk_context *ctx, rk_trainer *trainer);

// A batch's inputs as the model takes them: real numbers in the topology's dtype.
rk_tensor *rk_trainer_input(rk_context *ctx, const rk_trainer *trainer, rk_tensor *x);

rk_status rk_trainer_clip(rk_context *ctx, const rk_trainer *trainer);
void rk_trainer_advance_rate(rk_trainer *trainer);

// Two ways to run the passes: each microbatch forward and backward in turn, or all of them under
// the topology's pipeline engine. The default takes the second if there is a graph.
//
// The first reduces in the microbatch that `accumulation.is_final` names, whatever `no_sync` says.
// The second starts reducing in its last backward, unless `no_sync` is set. To run it twice in a
// step, set that for the first run and clear it for the second.
rk_status rk_run_in_turn(rk_context *ctx, rk_passes *passes);
rk_status rk_run_pipelined(rk_context *ctx, rk_passes *passes);

// A third, for a sequence of layers without skips: under the ring engine, if there is a pipeline.
// It sets `no_sync` itself, and clears it for the backward that `ring.is_final` names.
rk_status rk_run_on_ring(rk_context *ctx, rk_passes *passes);
