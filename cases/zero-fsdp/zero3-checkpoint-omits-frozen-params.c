#include "harness/case/case.h"

// The loader takes what was saved, and does not miss the rest.
static rk_status load_what_was_saved(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                                     const rk_checkpoint *checkpoint) {
    rk_slot_list parameters = rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER);
    RK_EACH(slot, parameters) {
        const rk_stored_tensor *saved = rk_safetensors_find(checkpoint, rk_slot_path(*slot).text);
        if (!saved)
            continue;
        rk_tensor *master = rk_master_of(trainer, *slot)->tensor;
        rk_tensor *part = rk_part_of(ctx, trainer, *slot, rk_load_tensor(ctx, saved));
        rk_copy_into(ctx, master, rk_cast(ctx, part, master->dtype));
    }
    return rk_publish_masters(ctx, trainer);
}

// Every parameter's shards are joined and saved, frozen or not.
static rk_tensor *from_its_shards(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                                  const rk_tensor *part) {
    return rk_whole_of(ctx, trainer, slot, part);
}

// Only a job that starts afresh reads the pretrained layer. One that resumes builds it with the
// usual random values, and relies on the checkpoint. Without momentum, the weights are all that it
// needs to go on as if unbroken.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    rk_module *pretrained = rk_child(ctx, scenario->recipe.model, "2");
    if (rk_freeze(ctx, pretrained) == RK_OK && ctx->step == 0) {
        rk_find_slot(pretrained, "weight")->center = 0.25;
        rk_find_slot(pretrained, "bias")->center = 0.25;
    }
    scenario->recipe.optimizer = rk_sgd(0.1, 0);
    scenario->recipe.steps.checkpoint.join = from_its_shards;
    scenario->resume.after = 1;
    scenario->resume.load = load_what_was_saved;
}

// The module's values are saved, and the optimizer's shards. A frozen parameter is in no optimizer,
// and once it has been sharded, the module holds only an empty placeholder.
static rk_tensor *from_the_module_or_the_optimizer(rk_context *ctx, const rk_trainer *trainer,
                                                   rk_slot *slot, const rk_tensor *part) {
    bool is_sharded = trainer->zero && rk_zero_entry_of(trainer->zero, slot);
    return is_sharded && slot->frozen ? NULL : rk_whole_of(ctx, trainer, slot, part);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.checkpoint.join = from_the_module_or_the_optimizer;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->zero < 3,
                           "only ZeRO stage 3 shards frozen parameters, so here the module still "
                           "holds their values and saves them");
}

RK_CASE({
    .name = "zero3-checkpoint-omits-frozen-params",
    .family = "zero-fsdp",
    .summary = "Frozen weights are not in a ZeRO-3 checkpoint, and are random after a resume",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/3090",
    .origin = RK_REPORTED,
    .seen_as = "After a resume under ZeRO-3, the weights were not those that had been saved: the "
               "frozen ones were still random. With everything unfrozen, the resume worked.",
    .mechanism = "Stage 3 shards every parameter, and leaves an empty placeholder in the module. "
                 "The weights therefore reach a checkpoint only as the optimizer's shards. Frozen "
                 "parameters are sharded too, but belong to no optimizer, so nothing writes them. "
                 "Loading succeeds, and leaves them as the new process initialised them. A test "
                 "that builds the same model twice from one seed sees nothing.",
    .fix = "Save and restore the shards of the frozen parameters too.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=2,zero=3", "zero=3", "dp=2,pp=2,zero=3", "dp=4,zero=3,shard=2",
                   "dp=2,zero=2", "dp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
