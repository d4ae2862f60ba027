#include "harness/case/case.h"
#include "runtime/comm/bytes.h"

// Only the first replica reads the checkpoint. ZeRO's ranks each need their own part of it.
static rk_status load_and_share_state(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                                      const rk_checkpoint *checkpoint) {
    rk_group *replicas = trainer->grid.dp;
    if (trainer->zero)
        return rk_resume(ctx, trainer, sampler, checkpoint);
    if (replicas->index == 0)
        rk_resume(ctx, trainer, sampler, checkpoint);
    for (int i = 0; i < trainer->masters.count; i++) {
        rk_broadcast(ctx, replicas, trainer->masters.items[i]->tensor, 0);
        rk_broadcast(ctx, replicas, trainer->optimizer->states[i].average, 0);
    }
    rk_broadcast_bytes(ctx, replicas, &trainer->rate_position, sizeof trainer->rate_position, 0);
    rk_broadcast_bytes(ctx, replicas, &trainer->scaler, sizeof trainer->scaler, 0);
    return rk_publish_masters(ctx, trainer);
}

static rk_status load_and_share_all(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                                    const rk_checkpoint *checkpoint) {
    load_and_share_state(ctx, trainer, sampler, checkpoint);
    rk_optimizer_options *options = &trainer->optimizer->options;
    return rk_broadcast_bytes(ctx, trainer->grid.dp, options, sizeof *options, 0);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.rate = (rk_rate_schedule){.kind = RK_LINEAR_DECAY, .updates = 4};
    scenario->resume.after = 2;
    scenario->resume.load = load_and_share_all;
}

// The learning rate is among the optimizer's options, which are no parameter's state.
static rk_status leave_the_options_behind(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                                          const rk_checkpoint *checkpoint) {
    return load_and_share_state(ctx, trainer, sampler, checkpoint);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->resume.load = leave_the_options_behind;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero)
        return rk_cannot_tell(
            "under ZeRO every rank reads the checkpoint, so the faulty broadcast is not used");
    return rk_shows_unless(topology->dp == 1,
                           "the only replica reads the checkpoint itself, learning rate included");
}

RK_CASE({
    .name = "resume-broadcast-omits-optimizer-options",
    .family = "checkpoint-resume",
    .summary = "After a resume, only the first rank has the decayed learning rate",
    .source = "https://github.com/horovod/horovod/issues/526",
    .origin = RK_REPORTED,
    .seen_as =
        "After loading a checkpoint and calling hvd.broadcast_optimizer_state, only rank 0 had the "
        "checkpoint's decayed learning rate. The other GPUs still printed the initial \"lr: 0.1\".",
    .mechanism = "One rank reads the checkpoint and sends the others its weights and momentum. The "
                 "learning rate is an option of the optimizer and belongs to no parameter, so it "
                 "stays behind, and the others keep the rate that training starts with. All apply "
                 "the same averaged gradient, with steps of different lengths.",
    .fix = "Broadcast the optimizer's options too.",
    .finding = RK_REPLICA_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
