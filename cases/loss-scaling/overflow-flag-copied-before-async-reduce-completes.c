#include "cases/loss-scaling/outlier_model.h"

// With gradients offloaded, the flag's home is the host. It visits the device to be reduced.
static bool copy_back_then_wait(rk_context *ctx, rk_group *group, rk_tensor *flag) {
    rk_ticket reduction = rk_post(ctx, rk_all_reduce_request(group, flag, RK_MAX));
    rk_tensor *on_host = rk_copy_to(ctx, flag, ctx->host);
    rk_wait(ctx, reduction);
    return rk_item(ctx, on_host) != 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.scaler.agree = copy_back_then_wait;
}

// The copy races in every step, though it does harm only where the ranks' flags differ.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->dtype == RK_F16 && topology->batch > RK_MOST_ROWS_WITH_OUTLIER)
        return rk_skip("among so many rows, the outlier might not overflow");
    if (topology->dtype != RK_F16)
        return rk_hides("only float16 scales the loss, so nothing checks for an overflow");
    return rk_shows_unless(
        rk_world_size(topology) == 1,
        "on a single rank the all-reduce has nothing to do, so the flag is never in flight");
}

RK_CASE({
    .name = "overflow-flag-copied-before-async-reduce-completes",
    .family = "loss-scaling",
    .summary = "The overflow flag is copied to the host while its all-reduce is in flight",
    .source = "https://github.com/pytorch/pytorch/pull/115710",
    .origin = RK_REPORTED,
    .seen_as = "With FSDP's ShardedGradScaler and CPU offload, found_inf was copied to the CPU "
               "before its asynchronous all_reduce had finished. The ranks would then sometimes "
               "disagree about skipping a step, and about the loss scale.",
    .mechanism =
        "The sharded scaler starts an all-reduce of each overflow flag, and waits for "
        "them together at the end. A flag that lives on the host is reduced in a copy on "
        "the device, and is fetched back at once, ahead of that wait. A rank may so read "
        "its own answer: one skips the step and halves its scale, and the rest do neither.",
    .fix = "Fetch the flag after the wait.",
    .finding = RK_RACE,
    .mentions = "all_reduce",
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"dp=2,zero=3,dtype=f16", "dp=3,accum=2,zero=2,dtype=f16", "pp=2,dtype=f16",
                   "zero=3,dtype=f16", "dp=2,zero=3,dtype=bf16"},
    .batch = 12,
    .setup = rk_set_up_outlier,
    .mistake = mistake,
});
