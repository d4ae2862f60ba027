#include <math.h>

#include "harness/case/case.h"

// Exchanges each parameter's gradient with its entry in `others`, which the scope keeps.
static void swap_gradients(rk_context *ctx, rk_slot_list parameters, rk_tensor **others) {
    for (int i = 0; i < parameters.count; i++) {
        rk_tensor *parameter = parameters.items[i]->tensor;
        rk_tensor *own = parameter->grad ? rk_keep(ctx, parameter->grad)
                                         : rk_full(ctx, ctx->device, RK_F32, parameter->shape, 0);
        rk_hold(&parameter->grad, others[i]);
        others[i] = own;
    }
}

// Leaves the sum of the earlier microbatches on the parameters, and returns the last one's
// gradients, one a parameter.
static rk_tensor **run_backward_passes(rk_context *ctx, rk_passes *passes) {
    rk_slot_list parameters = passes->trainer->parameters;
    rk_tensor **aside = RK_NEW(ctx, rk_tensor *, parameters.count);
    if (!aside)
        return NULL;
    int last = passes->microbatches - 1;
    for (int i = 0; i < last; i++)
        rk_run_microbatch(ctx, passes, i, false);

    swap_gradients(ctx, parameters, aside); // the accumulators wait aside
    rk_run_microbatch(ctx, passes, last, false);
    swap_gradients(ctx, parameters, aside); // and now the last microbatch's gradients do
    return aside;
}

static rk_status add_to_the_accumulators(rk_context *ctx, const rk_passes *passes,
                                         rk_tensor **gradients) {
    rk_slot_list parameters = passes->trainer->parameters;
    for (int i = 0; i < parameters.count && !rk_failed(ctx); i++)
        rk_add_in_place(ctx, parameters.items[i]->tensor->grad, gradients[i]);
    return rk_status_of(ctx);
}

static bool has_separate_accumulators(const rk_topology *topology) {
    return topology->zero == 1 && topology->dtype == RK_BF16;
}

static rk_status add_then_reduce(rk_context *ctx, rk_passes *passes) {
    if (!has_separate_accumulators(passes->trainer->topology) || passes->trainer->recipe.graph)
        return rk_default_recipe().steps.run_passes(ctx, passes); // another optimizer or engine
    rk_tensor **last = run_backward_passes(ctx, passes);
    add_to_the_accumulators(ctx, passes, last);
    return rk_reduce_now(ctx, passes);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.steps.run_passes = add_then_reduce;
}

// The last microbatch's gradients come too late for the average, and stay local.
static rk_status reduce_then_add(rk_context *ctx, rk_passes *passes) {
    rk_tensor **last = run_backward_passes(ctx, passes);
    rk_reduce_now(ctx, passes);
    return add_to_the_accumulators(ctx, passes, last);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.run_passes = reduce_then_add;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!has_separate_accumulators(topology))
        return rk_cannot_tell("the mistake needs BF16_Optimizer's separate accumulators, which "
                              "DeepSpeed uses for bf16 under ZeRO stage 1");
    if (topology->pp > 1)
        return rk_cannot_tell("a pipeline's engine runs the microbatches, and folds them itself");
    if (topology->dp == 1)
        return rk_hides(
            "a single rank's gradient is already the average, so it can be added at any time");
    int64_t last_rows = rk_microbatch_rows(topology, 0, topology->accum - 1).count;
    if (last_rows == 0)
        return rk_hides(
            "the last microbatch has no rows on any rank, so the average misses nothing");
    // Random rows' gradients add up to about the root of their number.
    if (sqrt((double)last_rows) / topology->batch < 0.04)
        return rk_cannot_tell("so small a part of the batch may be lost in bf16's rounding");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "bf16-last-microbatch-added-after-allreduce",
    .family = "low-precision",
    .summary =
        "The float32 accumulator is averaged before the last microbatch has been added to it",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/7985",
    .origin = RK_REPORTED,
    .seen_as = "In bf16 with grad_accum_dtype fp32 under ZeRO-1, the curves of loss and gradient "
               "norm drifted apart between runs that differed in per_device_train_batch_size, "
               "although the effective batch size was the same.",
    .mechanism = "A backward leaves its gradients in bfloat16, and the optimizer then adds them to "
                 "float32 accumulators. The engine reduces those accumulators one call too early. "
                 "So for the last microbatch, a shard gets its owner's gradient in place of the "
                 "average. Every rank gathers the same wrong weights, and the loss curve comes to "
                 "depend on the number of microbatches.",
    .fix = "Let the optimizer add the last gradients first, and reduce afterwards.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"dp=2,zero=1,dtype=bf16", "dp=2,accum=2,zero=1,dtype=bf16",
                   "dp=3,accum=4,zero=1,dtype=bf16", "accum=2,zero=1,dtype=bf16"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
