#include "harness/workload/segment.h"

#include <stdlib.h>
#include <string.h>

#include "harness/workload/training.h"
#include "runtime/base/clock.h"
#include "runtime/nn/state.h"
#include "runtime/train/failures/keys.h"
#include "runtime/train/masters.h"

// Some rows of one step of `x` or `y`. A rank loads no more than its own.
static rk_tensor *load_rows(rk_context *ctx, const rk_stored_tensor *data, int64_t step,
                            rk_range rows) {
    rk_shape row = rk_shape_of_row(rk_shape_of_row(data->shape));
    int64_t first =
        (step % data->shape.extent[0] * data->shape.extent[1] + rows.first) * rk_shape_count(row);
    rk_stored_tensor part = *data;
    part.shape = rk_shape_of_rows(rows.count, row);
    part.values = (const char *)data->values + first * (int64_t)rk_dtype_size(data->dtype);
    return rk_load_tensor(ctx, &part);
}

static rk_batch load_shard(rk_context *ctx, const rk_workload *workload, const rk_group *dp,
                           int step) {
    int64_t batch = workload->x->shape.extent[1];
    rk_range rows = rk_cut((rk_range){.count = batch}, dp->size, dp->index);
    return (rk_batch){
        .x = load_rows(ctx, workload->x, step, rows),
        .y = load_rows(ctx, workload->y, step, rows),
        .first_sample = step * batch + rows.first,
    };
}

static void observe_stored(rk_context *ctx, const char *prefix, rk_stored_tensor stored) {
    rk_scope scope = rk_scope_open(ctx);
    rk_observe(ctx, rk_label_of("%s%s", prefix, stored.name).text,
               rk_tensor_from(ctx, ctx->host, stored.dtype, stored.shape, stored.values));
    rk_scope_close(ctx, scope);
}

static void observe_series(rk_context *ctx, const char *name, const float *values, int count) {
    if (ctx->rank == 0)
        observe_stored(ctx, "", (rk_stored_tensor){name, RK_F32, RK_SHAPE(count), values});
}

static void observe_checkpoint(rk_context *ctx, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    const rk_checkpoint *checkpoint = rk_save(ctx, trainer, NULL);
    if (checkpoint && ctx->rank == 0)
        RK_EACH(stored, checkpoint->tensors)
            observe_stored(ctx, RK_SAVED_PREFIX, *stored);
    rk_scope_close(ctx, scope);
}

static void observe_trained_state(rk_context *ctx, const rk_trainer *trainer) {
    bool is_first_replica = trainer->grid.dp->index == 0 && trainer->grid.tp->index == 0;
    rk_observe_wholes(ctx, trainer, RK_PARAMETER, is_first_replica);
    rk_observe_wholes(ctx, trainer, RK_BUFFER, is_first_replica);
}

static void resume(rk_context *ctx, rk_trainer *trainer, const rk_checkpoint *checkpoint, int steps,
                   float *losses) {
    rk_resume(ctx, trainer, NULL, checkpoint);
    const rk_stored_tensor *history =
        rk_checkpoint_expect(ctx, checkpoint, RK_LOSS_HISTORY, RK_F32, RK_SHAPE(steps));
    if (history && ctx->rank == 0)
        memcpy(losses, history->values, rk_stored_bytes(history));
}

// Under failures, rank 0 logs each step's loss and time in storage, for a restart to read back.
static rk_label log_path(int step) {
    return rk_label_of("log/%d", step);
}

static void write_log(rk_context *ctx, rk_storage *storage, int step, float loss, float seconds) {
    const float line[] = {loss, seconds};
    rk_storage_write(ctx, storage, log_path(step).text, line, sizeof line);
}

static void read_log(rk_context *ctx, const rk_storage *storage, int step, float *loss,
                     float *seconds) {
    const float *line = rk_storage_read(storage, log_path(step).text, NULL);
    if (rk_require(ctx, line, RK_INVALID, "the log has no step %d", step)) {
        *loss = line[0];
        *seconds = line[1];
    }
}

void rk_train_segment(rk_context *ctx, rk_workload *workload, const rk_segment *segment,
                      const rk_checkpoint *checkpoint, rk_storage_log earlier) {
    const rk_topology *topology = &segment->topology;
    int steps = segment->end - segment->first;
    float *losses = RK_NEW(ctx, float, ctx->rank == 0 ? segment->end : 0);
    float *seconds = RK_NEW(ctx, float, ctx->rank == 0 ? steps : 0);
    rk_recipe recipe = workload->recipe;
    recipe.model = rk_workload_model(ctx, &workload->yaml, workload->layers);
    ctx->step = segment->first;
    rk_injection injection = {segment->is_restart ? (rk_fault){0} : rk_fault_of(topology),
                              segment->seed, steps, segment->has_processes};
    rk_injector *injector = rk_injector_new(ctx, injection);
    rk_storage *storage = rk_storage_new(ctx, earlier, injector);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, topology, segment->seed);
    if (checkpoint)
        resume(ctx, trainer, checkpoint, segment->first, losses);
    rk_recovery *recovery = NULL;
    if (topology->save != RK_NO_SAVES || topology->fault != RK_NO_FAULT)
        recovery = rk_recovery_new(ctx, (rk_recovery){.trainer = trainer,
                                                      .storage = storage,
                                                      .injector = injector,
                                                      .saving = rk_saving_of(topology)});
    if (recovery && rk_restore(ctx, recovery) > 0 && ctx->rank == 0)
        for (int step = segment->first; step < ctx->step; step++)
            read_log(ctx, storage, step, &losses[step], &seconds[step - segment->first]);

    for (int step = ctx->step; step < segment->end && !rk_failed(ctx); step++) {
        rk_fault_point(ctx, injector, RK_AT_STEP);
        double start = rk_now();
        rk_scope scope = rk_scope_open(ctx);
        rk_trainer_step(ctx, trainer, load_shard(ctx, workload, trainer->grid.dp, step));
        rk_scope_close(ctx, scope);
        if (ctx->rank == 0) {
            losses[step] = (float)rk_item(ctx, trainer->loss);
            seconds[step - segment->first] = (float)(rk_now() - start);
            if (recovery)
                write_log(ctx, storage, step, losses[step], seconds[step - segment->first]);
        }
        rk_end_step(ctx);
        if (recovery && !rk_between_steps(ctx, recovery))
            break;
    }
    if (rk_finish_save(ctx, recovery) != RK_OK || ctx->step < segment->end)
        return;
    observe_series(ctx, RK_STEP_SECONDS, seconds, steps);
    observe_series(ctx, RK_SKIPPED_STEPS, &(float){(float)(segment->end - trainer->rate_position)},
                   1);
    if (segment->saves) {
        observe_checkpoint(ctx, trainer);
        observe_series(ctx, RK_SAVED_PREFIX RK_LOSS_HISTORY, losses, segment->end);
    }
    if (segment->finishes) {
        observe_trained_state(ctx, trainer);
        observe_series(ctx, "loss", losses, segment->end);
    }
    rk_fault_point(ctx, injector, RK_AT_END);
}

// The storage follows it, then the checkpoint's file, and then the workload's.
typedef struct {
    rk_segment segment;
    size_t storage_size, checkpoint_size; // 0 if there is none
} packed_segment;

void *rk_segment_pack(const rk_workload *workload, const rk_segment *segment,
                      const rk_checkpoint *checkpoint, rk_storage_log storage, size_t *size) {
    packed_segment head = {*segment, storage.size, checkpoint ? checkpoint->size : 0};
    packed_segment *packed =
        rk_workload_pack(workload, sizeof head + head.storage_size + head.checkpoint_size, size);
    if (!packed)
        return NULL;
    *packed = head;
    if (storage.size)
        memcpy(packed + 1, storage.bytes, storage.size);
    if (checkpoint)
        memcpy((char *)(packed + 1) + storage.size, checkpoint->bytes, checkpoint->size);
    return packed;
}

static void release_checkpoint(void *checkpoint) {
    rk_safetensors_close(checkpoint);
}

static rk_checkpoint *unpack_checkpoint(rk_context *ctx, const char *bytes, size_t size) {
    rk_checkpoint *checkpoint = RK_NEW_OBJECT(ctx, rk_checkpoint, release_checkpoint);
    char *copy = checkpoint ? rk_allocated(ctx, malloc(size)) : NULL;
    rk_error error;
    if (copy && rk_safetensors_parse(checkpoint, memcpy(copy, bytes, size), size, &error) != RK_OK)
        rk_fail(ctx, error.status, "%s", error.message);
    return checkpoint;
}

static void train_described(rk_context *ctx, void *user) {
    const packed_segment *packed = ((const rk_portable_job *)user)->description;
    rk_storage_log storage = {(char *)(packed + 1), packed->storage_size};
    const char *files = storage.bytes + storage.size;
    const rk_checkpoint *checkpoint =
        packed->checkpoint_size ? unpack_checkpoint(ctx, files, packed->checkpoint_size) : NULL;
    rk_workload *workload = rk_workload_unpack(ctx, files + packed->checkpoint_size);
    if (workload)
        rk_train_segment(ctx, workload, &packed->segment, checkpoint, storage);
}

const rk_rank_program rk_training_program = {"training", train_described};
