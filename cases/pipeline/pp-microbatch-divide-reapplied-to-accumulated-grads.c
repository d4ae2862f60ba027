#include "harness/case/case.h"

// The rows that a rank gives to one call of the schedule, which cuts them into `accum`
// microbatches. A larger batch takes several calls.
enum { LOCAL_BATCH = 6 };

static int calls_per_step(const rk_topology *topology) {
    int rows_per_call = LOCAL_BATCH * topology->dp;
    return (topology->batch + rows_per_call - 1) / rows_per_call;
}

// The gradients are reduced after the last call.
static rk_passes nth_call(rk_context *ctx, const rk_passes *passes, int n) {
    rk_passes call = *passes;
    call.shard = rk_batch_piece(ctx, passes->shard, calls_per_step(passes->trainer->topology), n);
    call.no_sync = true;
    return call;
}

// Each microbatch's loss already has its weight in the whole step.
static rk_status accumulate_scaled_losses(rk_context *ctx, rk_passes *passes) {
    if (!passes->trainer->recipe.graph)
        return rk_run_in_turn(ctx, passes);
    for (int i = 0; i < calls_per_step(passes->trainer->topology) && !rk_failed(ctx); i++) {
        rk_passes call = nth_call(ctx, passes, i);
        rk_run_pipelined(ctx, &call);
    }
    return rk_status_of(ctx);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.steps.run_passes = accumulate_scaled_losses;
}

// Backward gets losses that are not divided by the number of microbatches. The logged one is.
static void run_with_unscaled_losses(rk_context *ctx, rk_passes *call) {
    rk_trainer *trainer = call->trainer;
    rk_tensor *earlier_loss = rk_copy_to(ctx, trainer->loss, ctx->device);
    rk_fill(ctx, trainer->loss, 0);
    call->loss_weight = rk_scale(ctx, call->loss_weight, call->microbatches);
    rk_run_pipelined(ctx, call);
    rk_scale_in_place(ctx, trainer->loss, 1.0 / call->microbatches);
    rk_add_in_place(ctx, trainer->loss, earlier_loss);
}

// Each call is PipelineSchedule.step with scale_grads=True.
static rk_status accumulate_scaled_grads(rk_context *ctx, rk_passes *passes) {
    for (int i = 0; i < calls_per_step(passes->trainer->topology) && !rk_failed(ctx); i++) {
        rk_passes call = nth_call(ctx, passes, i);
        run_with_unscaled_losses(ctx, &call);
        RK_EACH(slot, passes->trainer->parameters)
            if ((*slot)->tensor->grad)
                rk_scale_in_place(ctx, (*slot)->tensor->grad, 1.0 / call.microbatches);
    }
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.run_passes = accumulate_scaled_grads;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_cannot_tell("without a pipeline there is no schedule to make the mistake");
    if (topology->accum == 1)
        return rk_hides("each call has one microbatch, and dividing by one again changes nothing");
    return rk_shows_unless(
        calls_per_step(topology) == 1,
        "the batch fits one call of the schedule, so each gradient is divided once");
}

RK_CASE({
    .name = "pp-microbatch-divide-reapplied-to-accumulated-grads",
    .family = "pipeline",
    .summary = "Each call of the schedule divides the gradients of the earlier calls again",
    .source = "https://github.com/pytorch/torchtitan/issues/1733",
    .origin = RK_REPORTED,
    .seen_as = "With gradient accumulation and pipeline parallelism together, the gradient norms "
               "were far too small, and the loss curve parted from that of the same run without a "
               "pipeline. The schedule had its default of scale_grads=True.",
    .mechanism = "A pipeline schedule ends each call by dividing every gradient by its number of "
                 "microbatches, M. The trainer accumulates over several calls, so what the earlier "
                 "ones left is divided again. Two calls give g1/M^2 + g2/M in place of "
                 "(g1 + g2)/M: a moving average in which the last rows count most.",
    .fix = "Turn the schedule's division off, and divide each microbatch's loss before its "
           "backward.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"pp=2,accum=2", "dp=2,pp=3,accum=3,batch=30", "pp=2,accum=2,batch=6", "pp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
