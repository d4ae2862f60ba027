#include "runtime/parallel/retry.h"

#include <inttypes.h>

#include "runtime/nn/optimizer.h"

struct rk_retry {
    rk_group *group;
    rk_retry_steps steps;
    int microbatches;
    rk_tensor *ballot; // i64 [2]: an rk_vote

    rk_slot_list parameters, buffers;
    rk_module_list modules;
    rk_tensor **saved_buffers; // one a buffer, on the host, where they cost the device nothing
    rk_rng *saved_generators;  // one a module
};

static rk_vote take_the_worst(rk_context *ctx, rk_retry *retry, rk_vote own) {
    int64_t ballot[] = {own.failed_rank, own.rows};
    rk_write(ctx, retry->ballot, ballot);
    rk_all_reduce(ctx, retry->group, retry->ballot, RK_MAX);
    rk_read(ctx, retry->ballot, ballot);
    return (rk_vote){.failed_rank = ballot[0], .rows = ballot[1]};
}

static void save(rk_context *ctx, rk_retry *retry) {
    for (int i = 0; i < retry->buffers.count; i++)
        rk_copy_into(ctx, retry->saved_buffers[i], retry->buffers.items[i]->tensor);
    for (int i = 0; i < retry->modules.count; i++)
        if (retry->modules.items[i]->generator)
            retry->saved_generators[i] = *retry->modules.items[i]->generator;
}

static void restore(rk_context *ctx, rk_retry *retry) {
    rk_clear_gradients(retry->parameters);
    for (int i = 0; i < retry->buffers.count; i++)
        rk_copy_into(ctx, retry->buffers.items[i]->tensor, retry->saved_buffers[i]);
    for (int i = 0; i < retry->modules.count; i++)
        if (retry->modules.items[i]->generator)
            *retry->modules.items[i]->generator = retry->saved_generators[i];
}

const rk_retry_steps rk_default_retry_steps = {.agree = take_the_worst, .roll_back = restore};

rk_retry *rk_retry_new(rk_context *ctx, rk_module *model, rk_group *group, int microbatches,
                       const rk_retry_steps *steps) {
    rk_retry retry = {
        .group = group,
        .steps = *steps,
        .microbatches = microbatches,
        .ballot = rk_empty(ctx, ctx->device, RK_I64, RK_SHAPE(2)),
        .parameters = rk_trainable_slots(ctx, model),
        .buffers = rk_held_slots(ctx, model, RK_BUFFER),
        .modules = rk_modules(ctx, model),
    };
    retry.saved_generators = RK_NEW(ctx, rk_rng, retry.modules.count);
    retry.saved_buffers = RK_NEW(ctx, rk_tensor *, retry.buffers.count);
    for (int i = 0; i < retry.buffers.count && !rk_failed(ctx); i++)
        retry.saved_buffers[i] = rk_copy_to(ctx, retry.buffers.items[i]->tensor, ctx->host);
    return RK_COPY_OF(ctx, retry);
}

rk_status rk_retry_run(rk_context *ctx, rk_retry *retry, int64_t rows, rk_attempt attempt,
                       void *user) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    save(ctx, retry);
    for (;;) {
        rk_scope scope = rk_scope_open(ctx);
        attempt(ctx, retry->microbatches, user);
        rk_scope_close(ctx, scope);

        rk_error cause = ctx->error;
        bool ran_out = rk_recover(ctx, RK_OUT_OF_MEMORY);
        rk_vote vote = retry->steps.agree(ctx, retry, (rk_vote){ran_out ? ctx->rank : -1, rows});
        if (rk_failed(ctx) || vote.failed_rank < 0)
            return rk_status_of(ctx);

        retry->steps.roll_back(ctx, retry);
        if (retry->microbatches >= vote.rows)
            return rk_fail(
                ctx, RK_OUT_OF_MEMORY, "even one row at a time does not fit: %s",
                ran_out ? cause.message
                        : rk_label_of("rank %" PRId64 " ran out of memory", vote.failed_rank).text);
        int64_t doubled = 2 * (int64_t)retry->microbatches;
        retry->microbatches = (int)(doubled < vote.rows ? doubled : vote.rows);
    }
}

int rk_retry_microbatches(const rk_retry *retry) {
    return retry ? retry->microbatches : 0;
}

void rk_retry_set_microbatches(rk_retry *retry, int microbatches) {
    retry->microbatches = microbatches;
}
