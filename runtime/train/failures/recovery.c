#include "runtime/train/failures/recovery.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/train/failures/folder.h"
#include "runtime/train/trainer.h"

static const char latest_path[] = "latest";

static rk_label folder_of(int64_t step) {
    return rk_label_of("step-%" PRId64, step);
}

static const rk_recovery_steps *steps_of(const rk_recovery *recovery) {
    return &recovery->trainer->recipe.steps.recovery;
}

int rk_latest_step(const rk_storage *storage) {
    size_t size = 0;
    const int64_t *step = rk_storage_read(storage, latest_path, &size);
    return step && size == sizeof *step ? (int)*step : 0;
}

// The steps

static rk_status load_everything(rk_context *ctx, rk_recovery *recovery,
                                 const rk_checkpoint *checkpoint) {
    return rk_resume(ctx, recovery->trainer, recovery->sampler, checkpoint);
}

static bool if_any_is_signalled(rk_context *ctx, bool is_signalled) {
    return rk_any(ctx, ctx->world, is_signalled);
}

static rk_checkpoint *copy_to_the_host(rk_context *ctx, rk_recovery *recovery) {
    return rk_save(ctx, recovery->trainer, recovery->sampler);
}

static rk_status replace_leftovers(rk_context *ctx, rk_recovery *recovery) {
    const char *folder = recovery->folder.text;
    if (ctx->rank != 0)
        return rk_status_of(ctx);
    if (rk_storage_read(recovery->storage, folder, NULL))
        rk_storage_remove(ctx, recovery->storage, folder);
    return rk_storage_write(ctx, recovery->storage, folder, NULL, 0);
}

static rk_status agree_on_the_step(rk_context *ctx, rk_recovery *recovery) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *earliest = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SCALAR, &recovery->step);
    rk_all_reduce(ctx, ctx->world, earliest, RK_MIN);
    int64_t step = (int64_t)rk_item(ctx, earliest);
    if (step != recovery->step)
        rk_fail(ctx, RK_INVALID, "this rank is saving %s, and another %s", recovery->folder.text,
                folder_of(step).text);
    return rk_scope_close(ctx, scope);
}

static rk_status write_unless_in_background(rk_context *ctx, rk_recovery *recovery) {
    return recovery->saving.in_background ? rk_status_of(ctx) : rk_finish_save(ctx, recovery);
}

static rk_status write_on_rank_0(rk_context *ctx, rk_recovery *recovery) {
    return ctx->rank == 0 && !rk_failed(ctx)
               ? rk_write_folder(ctx, recovery->storage, recovery->folder.text, recovery->staged)
               : rk_status_of(ctx);
}

static rk_status point_and_prune(rk_context *ctx, rk_recovery *recovery) {
    int before = rk_latest_step(recovery->storage);
    if (ctx->rank != 0 || before == recovery->step)
        return rk_status_of(ctx);
    rk_storage_write(ctx, recovery->storage, latest_path, &recovery->step, sizeof recovery->step);
    if (before > 0)
        rk_storage_remove(ctx, recovery->storage, folder_of(before).text);
    return rk_status_of(ctx);
}

const rk_recovery_steps rk_default_recovery_steps = {
    .load = load_everything,
    .should_stop = if_any_is_signalled,
    .stage = copy_to_the_host,
    .make_folder = replace_leftovers,
    .plan = agree_on_the_step,
    .dispatch = write_unless_in_background,
    .write = write_on_rank_0,
    .publish = point_and_prune,
};

// Saving

static void release_staging(rk_recovery *recovery) {
    while (recovery->staging.count > 0) {
        rk_cleanup cleanup = recovery->staging.items[--recovery->staging.count];
        cleanup.release(cleanup.object);
    }
    recovery->staged = NULL;
}

// The copy outlives the scope in which it was made, so the recovery takes over what that owns.
static void stage(rk_context *ctx, rk_recovery *recovery) {
    rk_scope scope = rk_scope_open(ctx);
    rk_checkpoint *staged = steps_of(recovery)->stage(ctx, recovery);
    for (int i = scope.depth; i < ctx->cleanups.count && !rk_failed(ctx); i++)
        RK_APPEND(ctx, &recovery->staging, ctx->cleanups.items[i]);
    if (rk_failed(ctx)) {
        recovery->staging.count = 0;
        rk_scope_close(ctx, scope);
        return;
    }
    ctx->cleanups.count = scope.depth;
    recovery->staged = staged;
}

rk_status rk_finish_save(rk_context *ctx, rk_recovery *recovery) {
    if (rk_failed(ctx) || !recovery || !recovery->is_unwritten)
        return rk_status_of(ctx);
    recovery->is_unwritten = false;
    rk_scope scope = rk_scope_open(ctx);
    if (steps_of(recovery)->write(ctx, recovery) == RK_OK)
        steps_of(recovery)->publish(ctx, recovery);
    rk_scope_close(ctx, scope);
    release_staging(recovery);
    return rk_status_of(ctx);
}

static void write_in_background(rk_context *ctx, void *user) {
    rk_recovery *recovery = user;
    if (recovery->saving.in_background)
        rk_finish_save(ctx, recovery);
}

static void save(rk_context *ctx, rk_recovery *recovery) {
    const rk_recovery_steps *steps = steps_of(recovery);
    recovery->step = ctx->step;
    recovery->folder = folder_of(ctx->step);
    stage(ctx, recovery);
    if (rk_failed(ctx) || steps->make_folder(ctx, recovery) != RK_OK ||
        steps->plan(ctx, recovery) != RK_OK)
        return;
    recovery->is_unwritten = true;
    rk_fault_point(ctx, recovery->injector, RK_AT_SAVE);
    if (!rk_failed(ctx))
        steps->dispatch(ctx, recovery);
    rk_barrier(ctx, ctx->world);
}

bool rk_between_steps(rk_context *ctx, rk_recovery *recovery) {
    if (rk_finish_save(ctx, recovery) != RK_OK)
        return false;
    rk_scope scope = rk_scope_open(ctx);
    bool stops = steps_of(recovery)->should_stop(ctx, rk_was_signalled(recovery->injector));
    int every = recovery->saving.every;
    if (!rk_failed(ctx) && (stops || (every > 0 && ctx->step % every == 0)))
        save(ctx, recovery);
    return rk_scope_close(ctx, scope) == RK_OK && !stops;
}

// Starting

static void release_recovery(void *object) {
    rk_recovery *recovery = object;
    rk_set_background_work(recovery->injector, NULL, NULL);
    release_staging(recovery);
    free(recovery->staging.items);
}

rk_recovery *rk_recovery_new(rk_context *ctx, rk_recovery settings) {
    if (!rk_require(ctx, settings.trainer && settings.storage, RK_INVALID,
                    "recovery: it needs a trainer and storage"))
        return NULL;
    rk_recovery *recovery = RK_NEW_OBJECT(ctx, rk_recovery, release_recovery);
    if (!recovery)
        return NULL;
    *recovery = (rk_recovery){.trainer = settings.trainer,
                              .sampler = settings.sampler,
                              .storage = settings.storage,
                              .injector = settings.injector,
                              .saving = settings.saving};
    rk_set_background_work(recovery->injector, write_in_background, recovery);
    return recovery;
}

void rk_restart_at(rk_context *ctx, int step) {
    if (!rk_require(ctx, step >= 0, RK_INVALID, "recovery: cannot restart at step %d", step))
        return;
    ctx->step = step;
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_RESTORED});
}

int rk_restore(rk_context *ctx, rk_recovery *recovery) {
    int step = rk_failed(ctx) ? 0 : rk_latest_step(recovery->storage);
    if (step == 0)
        return 0;
    rk_restart_at(ctx, step);
    const rk_checkpoint *checkpoint = rk_read_folder(ctx, recovery->storage, folder_of(step).text);
    if (checkpoint)
        steps_of(recovery)->load(ctx, recovery, checkpoint);
    return step;
}
