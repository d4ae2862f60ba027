// Each pipeline stage puts its own tensors together, and then the stages tell each other.
#include "runtime/comm/bytes.h"
#include "runtime/train/checkpoint/names.h"

// `part` is laid out like the slot's master, or is NULL. Returns the values that it added.
static void *add_whole(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer,
                       rk_label name, rk_slot *slot, const rk_tensor *part) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *whole =
        part ? trainer->recipe.steps.checkpoint.join(ctx, trainer, slot, part) : NULL;
    void *values = NULL;
    if (whole) {
        values = rk_checkpoint_add(ctx, checkpoint,
                                   (rk_stored_tensor){name.text, slot->dtype, whole->shape, NULL});
        rk_read(ctx,
                whole->dtype == slot->dtype ? whole
                                            : rk_expand(ctx, whole, slot->dtype, whole->shape),
                values);
    }
    rk_scope_close(ctx, scope);
    return values;
}

// Only the first replica's buffers matter, since a step begins by giving them to the others.
static void add_weights(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer) {
    rk_slot_list parameters = rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER);
    RK_EACH(slot, parameters)
        add_whole(ctx, checkpoint, trainer, rk_slot_path(*slot), *slot,
                  rk_master_of(trainer, *slot)->tensor);
    RK_EACH(slot, trainer->buffers) {
        void *values =
            add_whole(ctx, checkpoint, trainer, rk_slot_path(*slot), *slot, (*slot)->tensor);
        if (values)
            rk_broadcast_bytes(
                ctx, trainer->grid.dp, values,
                rk_stored_bytes(&checkpoint->tensors.items[checkpoint->tensors.count - 1]), 0);
    }
}

static void add_optimizer(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer) {
    for (int i = 0; i < trainer->parameters.count; i++) {
        rk_slot *slot = trainer->parameters.items[i];
        const rk_optimizer_state *state = &trainer->optimizer->states[i];
        add_whole(ctx, checkpoint, trainer, rk_state_name("average", slot), slot, state->average);
        add_whole(ctx, checkpoint, trainer, rk_state_name("square_average", slot), slot,
                  state->square_average);
        rk_checkpoint_add_integer(ctx, checkpoint, rk_state_name("updates", slot).text,
                                  state->updates);
    }
}

// Each is i64 [dp, tp, 2]: every rank's key and counter.
static void add_generators(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer) {
    const rk_grid *grid = &trainer->grid;
    rk_module_list modules = rk_drawing_modules(ctx, trainer);
    RK_EACH(module, modules) {
        rk_tensor *own =
            rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(2), (*module)->generator);
        rk_tensor *row = rk_empty(ctx, ctx->device, RK_I64, RK_SHAPE(grid->tp->size, 2));
        rk_shape shape = RK_SHAPE(grid->dp->size, grid->tp->size, 2);
        rk_tensor *all = rk_empty(ctx, ctx->device, RK_I64, shape);
        rk_all_gather(ctx, grid->tp, row, own);
        rk_all_gather(ctx, grid->dp, all, row);
        rk_label name = rk_generator_name(*module);
        rk_read(
            ctx, all,
            rk_checkpoint_add(ctx, checkpoint, (rk_stored_tensor){name.text, RK_I64, shape, NULL}));
    }
}

// What goes ahead of a tensor's values. Without a name, it says that the stage has no more.
typedef struct {
    rk_label name;
    rk_dtype dtype;
    rk_shape shape;
} announcement;

// Of a tensor that several stages hold, the first one's is kept.
static bool share_tensor(rk_context *ctx, rk_checkpoint *checkpoint, rk_group *stages, int root,
                         const rk_stored_tensor *own) {
    announcement next = {0};
    if (own)
        next = (announcement){rk_label_of("%s", own->name), own->dtype, own->shape};
    if (rk_broadcast_bytes(ctx, stages, &next, sizeof next, root) != RK_OK || !next.name.text[0])
        return false;
    rk_stored_tensor tensor = {next.name.text, next.dtype, next.shape, own ? own->values : NULL};
    if (!rk_safetensors_find(checkpoint, tensor.name))
        rk_broadcast_bytes(ctx, stages, rk_checkpoint_add(ctx, checkpoint, tensor),
                           rk_stored_bytes(&tensor), root);
    return true;
}

static void add_all_stages(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    rk_checkpoint *stage = rk_checkpoint_new(ctx);
    add_weights(ctx, stage, trainer);
    add_optimizer(ctx, stage, trainer);
    add_generators(ctx, stage, trainer);
    rk_group *stages = trainer->grid.pp;
    for (int root = 0; root < stages->size && !rk_failed(ctx); root++) {
        int own = root == stages->index ? stage->tensors.count : 0;
        int i = 0;
        while (
            share_tensor(ctx, checkpoint, stages, root, i < own ? &stage->tensors.items[i] : NULL))
            i++;
    }
    rk_scope_close(ctx, scope);
}

static void add_progress(rk_context *ctx, rk_checkpoint *checkpoint, const rk_trainer *trainer) {
    rk_settings settings = rk_settings_of(&trainer->recipe);
    for (int i = 0; i < RK_LENGTH(settings.items); i++)
        rk_checkpoint_add_real(ctx, checkpoint, settings.items[i].name, settings.items[i].value);
    rk_checkpoint_add_integer(ctx, checkpoint, "random/seed", (int64_t)trainer->seed);
    rk_checkpoint_add_integer(ctx, checkpoint, "rate/position", trainer->rate_position);
    rk_checkpoint_add_real(ctx, checkpoint, "rate/present",
                           trainer->optimizer->options.learning_rate);
    rk_checkpoint_add_real(ctx, checkpoint, "scaler/scale", trainer->scaler.scale);
    rk_checkpoint_add_integer(ctx, checkpoint, "scaler/good_steps", trainer->scaler.good_steps);
    if (!trainer->retry)
        return;
    rk_checkpoint_add_integer(ctx, checkpoint, "retry/microbatches",
                              rk_retry_microbatches(trainer->retry));
    rk_checkpoint_add_integer(ctx, checkpoint, "retry/ranks", trainer->topology->dp);
}

static void add_sampler(rk_context *ctx, rk_checkpoint *checkpoint, const rk_sampler *sampler) {
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/samples", rk_extent(sampler->data.x, 0));
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/seed", (int64_t)sampler->sampling.seed);
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/passes", sampler->state.passes);
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/epoch", sampler->state.epoch);
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/position", sampler->state.position);
    rk_checkpoint_add_integer(ctx, checkpoint, "sampler/drawn", sampler->state.drawn);
}

rk_checkpoint *rk_save(rk_context *ctx, const rk_trainer *trainer, const rk_sampler *sampler) {
    rk_checkpoint *checkpoint = rk_checkpoint_new(ctx);
    if (!checkpoint)
        return NULL;
    add_all_stages(ctx, checkpoint, trainer);
    add_progress(ctx, checkpoint, trainer);
    if (sampler)
        add_sampler(ctx, checkpoint, sampler);
    return rk_failed(ctx) ? NULL : checkpoint;
}
