#include "runtime/comm/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/device/cpu/cpu.h"

typedef struct {
    rk_device device;
    rk_driver driver; // zeroed until the device is open
} open_device;

static void close_device(void *object) {
    open_device *entry = object;
    if (entry->driver.close)
        entry->driver.close(&entry->device);
}

static rk_device *new_device(rk_context *ctx, rk_driver driver, int index, int64_t budget) {
    open_device *entry = RK_NEW_OBJECT(ctx, open_device, close_device);
    if (!entry)
        return NULL;
    rk_device *device = &entry->device;
    *device = (rk_device){.heap = ctx->heap, .index = index, .budget = budget};
    if (rk_kernel_done(ctx, device, driver.open(device, ctx->rank, driver.settings)) != RK_OK)
        return NULL;
    entry->driver = driver;
    return device;
}

static void set_up(rk_context *ctx, const rk_job *job) {
    int count = job->devices ? job->devices : 1;
    ctx->host = new_device(ctx, rk_cpu_driver(), RK_HOST_INDEX, 0);
    ctx->devices = RK_NEW(ctx, rk_device *, count);
    for (int i = 0; i < count && !rk_failed(ctx); i++)
        ctx->devices[i] = new_device(ctx, job->driver, i, job->budget);
    if (rk_failed(ctx))
        return;
    ctx->device = ctx->devices[0];
    ctx->device_count = count;
    ctx->world = rk_strided_group(ctx, "world", 0, 1, job->world_size);
}

static void report(rk_context *ctx, rk_event_kind kind, double start) {
    rk_exit_event event = {
        .status = rk_status_of(ctx),
        .leaked_bytes = rk_memory_in_use(ctx).live_bytes,
        .seconds = rk_now() - start,
        .traffic = ctx->comm->traffic,
    };
    rk_text_copy(event.message, sizeof event.message, ctx->error.message);
    if (ctx->error.where.file)
        snprintf(event.location, sizeof event.location, "%s:%d", ctx->error.where.file,
                 ctx->error.where.line);
    for (int i = 0; i < ctx->device_count; i++)
        if (ctx->devices[i]->peak_bytes > event.peak_bytes)
            event.peak_bytes = ctx->devices[i]->peak_bytes;
    rk_emit(ctx, (rk_event){.kind = kind, .body = &event, .body_size = sizeof event});
}

rk_status rk_run_rank(const rk_job *job, int rank, rk_transport transport, rk_heap *heap,
                      rk_error *error) {
    rk_context *ctx = &transport.state->context;
    rk_comm *comm = &transport.state->comm;
    rk_commons own = {0};
    *ctx = (rk_context){.rank = rank,
                        .records_gradients = true,
                        .comm = comm,
                        .heap = heap,
                        .recorder = job->recorder};
    *comm = (rk_comm){.ctx = ctx,
                      .world_size = job->world_size,
                      .transport = transport,
                      .commons = transport.commons ? transport.commons : &own};

    double start = rk_now();
    rk_scope life = rk_scope_open(ctx);
    set_up(ctx, job);
    rk_scope work = rk_scope_open(ctx);
    if (!rk_failed(ctx))
        job->main(ctx, job->user);
    rk_wait(ctx, comm->last_ticket);
    rk_verify_devices(ctx);
    rk_scope_close(ctx, work);
    // Leaving may have to wait for a peer, which may never come.
    if (rk_failed(ctx) && rk_status_of(ctx) != RK_ABORTED)
        report(ctx, RK_EVENT_FAILING, start);
    rk_comm_close(comm);
    report(ctx, RK_EVENT_EXIT, start);

    rk_reclaim_tensors(ctx);
    rk_scope_close(ctx, life);
    free(ctx->cleanups.items);
    free(ctx->loans.items);
    rk_commons_close(&own);
    *error = ctx->error;
    return error->status;
}
