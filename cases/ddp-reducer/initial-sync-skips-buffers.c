#include "cases/ddp-reducer/loaded_on_first_rank.h"

// The constructor obeys broadcast_buffers=False too.
static rk_status broadcast_only_parameters(rk_context *ctx, rk_group *group, rk_module *model) {
    return rk_broadcast_slots(ctx, group, rk_held_slots(ctx, model, RK_PARAMETER), 0);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.broadcast_state = broadcast_only_parameters;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("the only replica is the one that loaded the checkpoint");
    return rk_shows_unless(
        topology->batch == 1,
        "only the first rank has a row to normalise, and its statistics are the right ones");
}

RK_CASE({
    .name = "initial-sync-skips-buffers",
    .family = "ddp-reducer",
    .summary = "Turning off the buffers' broadcast in forward also turns off the first one",
    .source = "https://github.com/pytorch/pytorch/issues/111138",
    .origin = RK_REPORTED,
    .seen_as =
        "After an upgrade to PyTorch 2.1.0, DDP with broadcast_buffers=False left the buffers out "
        "of sync across ranks, while the parameters were synchronized. It affected jobs that load "
        "a checkpoint only on rank 0, or that seed each rank differently.",
    .mechanism = "broadcast_buffers=False is meant to save a broadcast before every forward. From "
                 "PyTorch 2.1 on, it also keeps the buffers out of the constructor's broadcast. A "
                 "job that loads its checkpoint on rank 0 alone then has that rank's weights "
                 "everywhere, but a frozen BatchNorm's statistics on rank 0 only. The ranks "
                 "compute different functions, while their weights stay equal.",
    .fix = "Broadcast the buffers at construction, whatever is done before each forward.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "dev=2", "dp=1"},
    .batch = 12,
    .setup = rk_set_up_loaded_on_first_rank,
    .mistake = mistake,
});
