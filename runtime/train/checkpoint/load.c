// Every rank has the whole checkpoint, checks it against the whole model, and takes its own part.
#include <inttypes.h>
#include <string.h>

#include "runtime/train/checkpoint/names.h"

// On the host.
static rk_tensor *load_whole(rk_context *ctx, const rk_checkpoint *checkpoint, rk_label name,
                             const rk_slot *slot) {
    const rk_stored_tensor *stored =
        rk_checkpoint_expect(ctx, checkpoint, name.text, slot->dtype, rk_slot_whole_shape(slot));
    return stored ? rk_tensor_from(ctx, ctx->host, stored->dtype, stored->shape, stored->values)
                  : NULL;
}

// Weights

static void check_model(rk_context *ctx, rk_module *model, const rk_checkpoint *checkpoint) {
    bool *wanted = RK_NEW(ctx, bool, checkpoint->tensors.count);
    rk_slot_list slots = rk_slots(ctx, model);
    if (rk_failed(ctx))
        return;
    RK_EACH(slot, slots) {
        const rk_stored_tensor *stored =
            (*slot)->tied_to || (*slot)->role == RK_TALLY
                ? NULL
                : rk_checkpoint_expect(ctx, checkpoint, rk_slot_path(*slot).text, (*slot)->dtype,
                                       rk_slot_whole_shape(*slot));
        if (stored)
            wanted[stored - checkpoint->tensors.items] = true;
    }
    RK_EACH(stored, checkpoint->tensors)
        if (!strchr(stored->name, '/') && !wanted[stored - checkpoint->tensors.items])
            rk_fail(ctx, RK_INVALID, "the checkpoint's '%s' belongs to no layer", stored->name);
    if (rk_failed(ctx))
        rk_error_prefix(&ctx->error, "it was saved from another model");
}

static void load_slots(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint,
                       rk_slot_list slots) {
    RK_EACH(slot, slots) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *master = rk_master_of(trainer, *slot)->tensor;
        rk_tensor *part = rk_part_of(ctx, trainer, *slot,
                                     load_whole(ctx, checkpoint, rk_slot_path(*slot), *slot));
        if (part && part->dtype != master->dtype) // frozen, in low precision
            part = rk_expand(ctx, part, master->dtype, part->shape);
        rk_copy_into(ctx, master, part);
        rk_scope_close(ctx, scope);
    }
}

static rk_status through_the_masters(rk_context *ctx, rk_trainer *trainer,
                                     const rk_checkpoint *checkpoint) {
    load_slots(ctx, trainer, checkpoint, rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER));
    load_slots(ctx, trainer, checkpoint, trainer->buffers);
    return rk_publish_masters(ctx, trainer);
}

rk_status rk_load_weights(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    check_model(ctx, trainer->recipe.model, checkpoint);
    if (!rk_failed(ctx))
        trainer->recipe.steps.checkpoint.load_weights(ctx, trainer, checkpoint);
    return rk_scope_close(ctx, scope);
}

// Everything else

static void expect_integer(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name,
                           int64_t own) {
    int64_t saved = rk_checkpoint_integer(ctx, checkpoint, name);
    if (saved != own)
        rk_fail(ctx, RK_INVALID, "the checkpoint's '%s' is %" PRId64 ", but this run's is %" PRId64,
                name, saved, own);
}

static int64_t count_up_to(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name,
                           int64_t most) {
    int64_t count = rk_checkpoint_integer(ctx, checkpoint, name);
    return rk_require(ctx, count >= 0 && count <= most, RK_INVALID,
                      "the checkpoint's '%s' is %" PRId64 ", and must be from 0 to %" PRId64, name,
                      count, most)
               ? count
               : 0;
}

static void check_settings(rk_context *ctx, const rk_recipe *recipe,
                           const rk_checkpoint *checkpoint) {
    rk_settings settings = rk_settings_of(recipe);
    for (int i = 0; i < RK_LENGTH(settings.items); i++) {
        rk_setting own = settings.items[i];
        double saved = rk_checkpoint_real(ctx, checkpoint, own.name);
        if (saved != own.value)
            rk_fail(ctx, RK_INVALID,
                    "it was saved with another optimizer or schedule: the checkpoint's '%s' is "
                    "%.15g, but this run's is %.15g",
                    own.name, saved, own.value);
    }
}

static void load_state(rk_context *ctx, const rk_trainer *trainer, const rk_checkpoint *checkpoint,
                       const char *kind, rk_slot *slot, rk_tensor *state) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *whole = state ? load_whole(ctx, checkpoint, rk_state_name(kind, slot), slot) : NULL;
    if (whole)
        rk_copy_into(ctx, state,
                     trainer->recipe.steps.checkpoint.cut_state(ctx, trainer, slot, whole));
    rk_scope_close(ctx, scope);
}

static void load_optimizer(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint) {
    for (int i = 0; i < trainer->parameters.count; i++) {
        rk_slot *slot = trainer->parameters.items[i];
        rk_optimizer_state *state = &trainer->optimizer->states[i];
        load_state(ctx, trainer, checkpoint, "average", slot, state->average);
        load_state(ctx, trainer, checkpoint, "square_average", slot, state->square_average);
        state->updates =
            count_up_to(ctx, checkpoint, rk_state_name("updates", slot).text, INT64_MAX / 2);
    }
}

// Another layout has no rank that drew what this one will. The generator then keeps its key, and
// goes on from where the furthest rank stood, so that no draw comes twice.
static void load_generator(rk_context *ctx, const rk_grid *grid, const rk_checkpoint *checkpoint,
                           const rk_module *module) {
    rk_label name = rk_generator_name(module);
    const rk_stored_tensor *stored = rk_safetensors_find(checkpoint, name.text);
    rk_shape own = RK_SHAPE(grid->dp->size, grid->tp->size, 2);
    rk_shape saved = stored ? RK_SHAPE(stored->shape.extent[0], stored->shape.extent[1], 2) : own;
    stored = rk_checkpoint_expect(ctx, checkpoint, name.text, RK_I64, saved);
    for (int64_t rank = 0; stored && rank < rk_shape_count(saved) / 2; rank++) {
        rk_rng state;
        memcpy(&state, (const char *)stored->values + rank * sizeof state, sizeof state);
        if (!rk_shape_equal(saved, own) && state.counter > module->generator->counter)
            module->generator->counter = state.counter;
        if (rk_shape_equal(saved, own) &&
            rank == grid->dp->index * grid->tp->size + grid->tp->index)
            *module->generator = state;
    }
}

static void load_progress(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint) {
    trainer->rate_position = (int)count_up_to(ctx, checkpoint, "rate/position", INT32_MAX / 2);
    rk_set_learning_rate(trainer->optimizer, rk_checkpoint_real(ctx, checkpoint, "rate/present"));
    trainer->scaler = (rk_scaler){
        .scale = rk_checkpoint_real(ctx, checkpoint, "scaler/scale"),
        .good_steps = (int)count_up_to(ctx, checkpoint, "scaler/good_steps", INT32_MAX / 2),
    };
    // With other shards of the batch, the search for a count that fits starts again.
    if (!trainer->retry || !rk_safetensors_find(checkpoint, "retry/ranks") ||
        rk_checkpoint_integer(ctx, checkpoint, "retry/ranks") != trainer->topology->dp)
        return;
    int microbatches = (int)count_up_to(ctx, checkpoint, "retry/microbatches", INT32_MAX / 2);
    if (microbatches > rk_retry_microbatches(trainer->retry))
        rk_retry_set_microbatches(trainer->retry, microbatches);
}

static void take_over_the_state(rk_sampler *sampler, rk_sampler_state saved) {
    sampler->state = saved;
    sampler->has_begun = false;
}

static void load_sampler(rk_context *ctx, const rk_trainer *trainer, rk_sampler *sampler,
                         const rk_checkpoint *checkpoint) {
    expect_integer(ctx, checkpoint, "sampler/samples", rk_extent(sampler->data.x, 0));
    expect_integer(ctx, checkpoint, "sampler/seed", (int64_t)sampler->sampling.seed);
    rk_sampler_state saved = {
        .passes = count_up_to(ctx, checkpoint, "sampler/passes", INT64_MAX / 2),
        .epoch = count_up_to(ctx, checkpoint, "sampler/epoch", INT64_MAX / 2),
        .position = count_up_to(ctx, checkpoint, "sampler/position",
                                (rk_sampler_length(sampler) - 1) * sampler->sampling.batch),
        .drawn = count_up_to(ctx, checkpoint, "sampler/drawn", INT64_MAX / 2),
    };
    if (!rk_failed(ctx))
        trainer->recipe.steps.checkpoint.place_sampler(sampler, saved);
}

const rk_checkpoint_steps rk_default_checkpoint_steps = {
    .join = rk_whole_of,
    .load_weights = through_the_masters,
    .cut_state = rk_part_of,
    .place_sampler = take_over_the_state,
};

rk_status rk_resume(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                    const rk_checkpoint *checkpoint) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    rk_load_weights(ctx, trainer, checkpoint);
    check_settings(ctx, &trainer->recipe, checkpoint);
    expect_integer(ctx, checkpoint, "random/seed", (int64_t)trainer->seed);
    load_optimizer(ctx, trainer, checkpoint);
    load_progress(ctx, trainer, checkpoint);
    rk_module_list modules = rk_drawing_modules(ctx, trainer);
    RK_EACH(module, modules)
        load_generator(ctx, &trainer->grid, checkpoint, *module);
    if (sampler)
        load_sampler(ctx, trainer, sampler, checkpoint);
    if (rk_scope_close(ctx, scope) == RK_INVALID)
        rk_error_prefix(&ctx->error, "cannot resume");
    return rk_status_of(ctx);
}
