#include "harness/case/case.h"

// Rank 0 dies after the second step, once the first step's checkpoint has been written.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.optimizer = rk_adamw(0.01);
    scenario->saving.every = 1;
    scenario->fault = (rk_fault){RK_KILL, .rank = 0, .site = RK_AT_SAVE, .count = 2};
}

// What is on a device gets copied by its move to the host. AdamW's step counts are on the host
// already, as they are in PyTorch, so for them the move gives back the optimizer's own memory.
static rk_checkpoint *move_to_the_host(rk_context *ctx, rk_recovery *recovery) {
    const rk_trainer *trainer = recovery->trainer;
    const rk_checkpoint *copies = rk_save(ctx, trainer, recovery->sampler);
    rk_checkpoint *moved = RK_NEW(ctx, rk_checkpoint, 1);
    if (!moved)
        return NULL;
    *moved = *copies;
    moved->tensors.items =
        rk_duplicate(ctx, copies->tensors.items, copies->tensors.count * sizeof(rk_stored_tensor));
    for (int i = 0; i < trainer->parameters.count && !rk_failed(ctx); i++) {
        rk_label name =
            rk_label_of("optimizer/updates/%s", rk_slot_path(trainer->parameters.items[i]).text);
        ptrdiff_t place = rk_safetensors_find(copies, name.text) - copies->tensors.items;
        moved->tensors.items[place].values = &trainer->optimizer->states[i].updates;
    }
    return moved;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.stage = move_to_the_host;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->save != RK_ASYNC_SAVES,
                           "a save that blocks is written before the next update changes anything");
}

RK_CASE({
    .name = "async-save-aliases-host-tensors",
    .family = "faults-elasticity",
    .summary = "A background save does not copy state that is on the host already",
    .source = "https://github.com/pytorch/pytorch/issues/144657",
    .origin = RK_REPORTED,
    .seen_as = "With a model on the CPU, a checkpoint from torch.distributed.checkpoint.async_save "
               "had the values of a later update. Moving the model to a GPU, or waiting for the "
               "returned future, made that go away.",
    .mechanism = "An asynchronous save takes its snapshot by moving each tensor to the host. For a "
                 "tensor that is there already, the move copies nothing. The next update changes "
                 "it in place before the writer reads it, so the checkpoint mixes two steps. The "
                 "report had weights on the CPU; here it is AdamW's step counts, which stay on the "
                 "host on any device. After a restart the bias correction is one step ahead.",
    .fix = "Copy every tensor into a staging buffer before returning, wherever it is.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "restarted at step 1",
    .predict = predict,
    .covers = RK_KEY_SAVE | RK_KEY_ZERO,
    .topologies = {"save=async", "dp=2,zero=1,save=async", "pp=2,accum=2,save=async",
                   "dp=2,save=sync"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
