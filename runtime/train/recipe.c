// The default recipe, with every algorithm's correct steps.
#include "runtime/train/trainer.h"

static rk_status run_as_the_model_needs(rk_context *ctx, rk_passes *passes) {
    return passes->trainer->recipe.graph ? rk_run_pipelined(ctx, passes)
                                         : rk_run_in_turn(ctx, passes);
}

static rk_tensor *by_the_steps_weight(rk_context *ctx, const rk_passes *passes, rk_tensor *sum,
                                      const rk_tensor *targets) {
    (void)targets;
    return rk_mul(ctx, sum, passes->loss_weight);
}

static rk_dtype always_float32(rk_dtype weights) {
    (void)weights;
    return RK_F32;
}

static rk_status sum_the_masters_ties(rk_context *ctx, rk_trainer *trainer) {
    return rk_sum_tied_gradients(ctx, trainer->ties, trainer->masters);
}

rk_recipe rk_default_recipe(void) {
    return (rk_recipe){
        .loss = RK_MSE,
        .optimizer = rk_sgd(0.1, 0.9),
        .scaling = {.initial_scale = 1024, .growth_interval = 2000},
        .ddp = {.bucket_bytes = 1 << 20},
        .steps =
            {
                .replicas = rk_default_replica_steps,
                .ddp = rk_default_ddp_steps,
                .zero = rk_default_zero_steps,
                .accumulation = rk_default_accumulation_steps,
                .retry = rk_default_retry_steps,
                .pipeline = rk_default_pipeline_steps,
                .ring = rk_default_ring_steps,
                .tensor = rk_default_tensor_steps,
                .sync_batchnorm = rk_default_sync_batchnorm_steps,
                .sampler = rk_default_sampler_steps,
                .scaler = rk_default_scaler_steps,
                .recompute = rk_default_recompute_steps,
                .checkpoint = rk_default_checkpoint_steps,
                .hybrid = rk_default_hybrid_steps,
                .cp = rk_default_cp_steps,
                .experts = rk_default_expert_steps,
                .recovery = rk_default_recovery_steps,
                .accumulator_dtype = always_float32,
                .run_passes = run_as_the_model_needs,
                .weigh_loss = by_the_steps_weight,
                .sum_ties = sum_the_masters_ties,
                .clip = rk_trainer_clip,
                .advance_rate = rk_trainer_advance_rate,
            },
    };
}
