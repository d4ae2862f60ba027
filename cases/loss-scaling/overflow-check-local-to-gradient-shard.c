#include "cases/loss-scaling/outlier_model.h"

// torch.cuda.amp.GradScaler, which was written for ranks that all have the same gradient.
static bool decide_alone(rk_context *ctx, rk_group *group, rk_tensor *flag) {
    return rk_item(ctx, flag) != 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.scaler.agree = decide_alone;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dtype != RK_F16)
        return rk_hides("only float16 scales the loss, so nothing checks for an overflow");
    if (topology->batch > RK_MOST_ROWS_WITH_OUTLIER)
        return rk_skip("among so many rows, the outlier might not overflow");
    bool is_sharded = topology->zero && topology->dp > 1;
    bool update_gathers = is_sharded && topology->zero < 3;
    if (!update_gathers && (is_sharded || topology->pp > 1))
        return rk_cannot_tell("the ranks decide differently, but nothing in the update waits for "
                              "the one that skips it");
    return rk_shows_unless(
        !is_sharded,
        "every rank checks the whole averaged gradient, so none can reach another verdict");
}

RK_CASE({
    .name = "overflow-check-local-to-gradient-shard",
    .family = "loss-scaling",
    .summary = "One rank finds an overflow in its shard and skips an update that the others take",
    .source = "https://github.com/facebookresearch/fairscale/issues/180",
    .origin = RK_REPORTED,
    .seen_as = "Training with torch AMP's GradScaler and the sharded optimizer OSS deadlocked. One "
               "GPU found an inf and skipped optimizer.step(), while the other called it and hung.",
    .mechanism = "The loss scaler inspects the gradients that the optimizer owns. Under DDP those "
                 "are the same everywhere, but a sharded optimizer owns a slice, and an infinity "
                 "may lie in just one. Its owner goes on without updating. The others update, and "
                 "wait for it in the exchange of the new weights.",
    .fix = "Reduce the overflow flag over the ranks, and let all act on the result.",
    .finding = RK_DEADLOCK,
    .mentions = "all_gather",
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"dp=2,zero=1,dtype=f16", "dp=3,accum=2,zero=2,dtype=f16",
                   "dp=2,pp=2,zero=1,dtype=f16", "dp=2,dtype=f16", "zero=1,dtype=f16",
                   "dp=2,zero=1,dtype=bf16"},
    .batch = 12,
    .setup = rk_set_up_outlier,
    .mistake = mistake,
});
