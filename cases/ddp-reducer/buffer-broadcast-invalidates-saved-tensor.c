#include "harness/case/case.h"

// As a GAN's discriminator runs on real rows and then on fake ones: a forward for each microbatch,
// and one backward from the sum of their losses. DDP broadcasts its buffers before every forward,
// and the trainer has done so for the first.
static rk_status share_one_backward(rk_context *ctx, rk_passes *passes) {
    rk_trainer *trainer = passes->trainer;
    rk_tensor *sum = rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 0);
    for (int i = 0; i < passes->microbatches; i++) {
        if (i > 0 && trainer->ddp)
            rk_ddp_broadcast_buffers(ctx, trainer->ddp);
        rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, i);
        rk_tensor *y = rk_replicas_call(ctx, trainer->replicas, rk_to(ctx, piece.x, ctx->device));
        sum = rk_add(ctx, sum, rk_loss_sum(ctx, RK_MSE, y, rk_to(ctx, piece.y, ctx->device)));
    }
    rk_tensor *loss = rk_mul(ctx, sum, passes->loss_weight);
    rk_add_in_place(ctx, trainer->loss, loss);
    return rk_backward(ctx,
                       trainer->scales_loss ? rk_scale(ctx, loss, trainer->scaler.scale) : loss);
}

// A row has 4 channels of 6 values, so even one row has statistics.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 5, 6, true),
                                           rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(4, false)),
                                           rk_tanh_layer(ctx), rk_linear(ctx, 6, 1, true));
    scenario->recipe.steps.run_passes = share_one_backward;
    scenario->input = RK_SHAPE(4, 5);
    scenario->target = RK_SHAPE(4, 1);
}

// To autograd, each of these is a write like any other.
static rk_status overwrite_buffers(rk_context *ctx, rk_group *group, rk_slot_list buffers,
                                   int root) {
    RK_EACH(buffer, buffers)
        rk_broadcast(ctx, group, (*buffer)->tensor, root);
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.broadcast_buffers = overwrite_buffers;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp > 1)
        return rk_skip("a pipeline gives each microbatch a backward of its own");
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank trains without DDP, so nothing broadcasts "
                        "between the forwards");
    return rk_shows_unless(topology->accum == 1,
                           "each backward has one forward, so no broadcast comes between them");
}

RK_CASE({
    .name = "buffer-broadcast-invalidates-saved-tensor",
    .family = "ddp-reducer",
    .summary = "A second forward's buffer broadcast spoils what the first saved for backward",
    .source = "https://github.com/pytorch/pytorch/issues/175024",
    .origin = RK_REPORTED,
    .seen_as = "Two forwards through a GAN's discriminator with BatchNorm, and then one backward, "
               "worked without DDP and failed with it: \"RuntimeError: one of the variables needed "
               "for gradient computation has been modified by an inplace operation: "
               "[torch.cuda.FloatTensor [768]] is at version 3; expected version 2 instead.\"",
    .mechanism = "DDP overwrites the model's buffers with the first rank's before every forward, "
                 "and autograd counted that as a change in place. BatchNorm saves its running "
                 "statistics for backward, although in training its gradient does not depend on "
                 "them. So when two forwards shared one backward, it found the first one's "
                 "statistics at a later version, and refused to run.",
    .fix = "Keep the buffers' versions as they are during the broadcast.",
    .finding = RK_ERROR,
    .mentions = "batchnorm saved has been modified in place",
    .predict = predict,
    .topologies = {"dp=2,accum=2", "dp=3,dev=2,accum=3", "dp=4", "accum=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
