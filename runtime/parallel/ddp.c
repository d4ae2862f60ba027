#include "runtime/parallel/ddp.h"

#include "runtime/parallel/used_map.h"
#include "runtime/tensor/traced.h"

rk_status rk_broadcast_slots(rk_context *ctx, rk_group *group, rk_slot_list slots, int root) {
    rk_ticket last = 0;
    RK_EACH(slot, slots) {
        rk_group *own = (*slot)->replicas;
        rk_ticket ticket =
            rk_post(ctx, rk_broadcast_request(own ? own : group, (*slot)->tensor, own ? 0 : root));
        if (ticket)
            last = ticket;
    }
    return rk_wait(ctx, last);
}

rk_status rk_broadcast_state(rk_context *ctx, rk_group *group, rk_module *model) {
    rk_scope scope = rk_scope_open(ctx);
    rk_broadcast_slots(ctx, group, rk_held_slots(ctx, model, RK_PARAMETER), 0);
    rk_broadcast_slots(ctx, group, rk_held_slots(ctx, model, RK_BUFFER), 0);
    return rk_scope_close(ctx, scope);
}

// A forward whose backward is still to come may have saved the buffers.
static rk_status broadcast_keeping_versions(rk_context *ctx, rk_group *group, rk_slot_list buffers,
                                            int root) {
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(buffer, buffers)
        rk_preserve_version(ctx, (*buffer)->tensor);
    rk_broadcast_slots(ctx, group, buffers, root);
    return rk_scope_close(ctx, scope);
}

static void note_gradient(rk_context *ctx, rk_ddp_entry *entry) {
    entry->used = true;
    if (entry->ddp->armed)
        rk_ddp_mark_ready(ctx, entry);
}

static int64_t agreed_offset(const rk_ddp_entry *entry) {
    return entry->offset;
}

static rk_ticket average(rk_context *ctx, rk_group *group, rk_tensor *bucket) {
    rk_scale_in_place(ctx, bucket, 1.0 / group->size);
    return rk_post(ctx, rk_all_reduce_request(group, bucket, RK_SUM));
}

static void mark_the_rest_ready(rk_context *ctx, rk_ddp *ddp) {
    RK_EACH(entry, ddp->entries)
        if (!entry->ready &&
            rk_require(ctx, entry->used || ddp->options.find_unused, RK_INVALID,
                       "ddp: %s got no gradient; set find_unused if that is intended",
                       rk_slot_path(entry->slot).text))
            rk_ddp_mark_ready(ctx, entry);
}

static void adopt_if_used(rk_tensor *parameter, rk_tensor *averaged, bool used_by_any_rank) {
    if (used_by_any_rank)
        rk_hold(&parameter->grad, averaged);
}

const rk_ddp_steps rk_default_ddp_steps = {
    .select = rk_trainable_slots,
    .broadcast_state = rk_broadcast_state,
    .broadcast_buffers = broadcast_keeping_versions,
    .on_gradient = note_gradient,
    .locate = agreed_offset,
    .reduce = average,
    .flush = mark_the_rest_ready,
    .write_back = adopt_if_used,
};

static void call_hook(rk_context *ctx, rk_tensor *parameter, void *user) {
    (void)parameter;
    rk_ddp_entry *entry = user;
    entry->ddp->steps.on_gradient(ctx, entry);
}

// Makes a bucket of the entries from `first` on, and returns how many it took.
static int add_bucket(rk_context *ctx, rk_ddp *ddp, rk_ddp_entry *first) {
    rk_ddp_bucket *bucket = &ddp->buckets[ddp->bucket_count++];
    bucket->group = first->slot->replicas ? first->slot->replicas : ddp->group;
    rk_dtype dtype = first->slot->dtype;
    const rk_ddp_entry *end = ddp->entries.items + ddp->entries.count;
    rk_ddp_entry *entry = first;
    int64_t count = 0;
    do {
        entry->bucket = bucket;
        entry->offset = count;
        count += rk_count(entry->slot->tensor);
        bucket->awaited++;
    } while (++entry < end && entry->slot->dtype == dtype &&
             entry->slot->replicas == first->slot->replicas &&
             count * (int64_t)rk_dtype_size(dtype) < ddp->options.bucket_bytes);
    bucket->flat = rk_empty(ctx, ctx->device, dtype, RK_SHAPE(count));
    return bucket->awaited;
}

rk_ddp *rk_ddp_new(rk_context *ctx, rk_module *model, rk_group *group, rk_ddp_options options,
                   const rk_ddp_steps *steps) {
    rk_slot_list parameters = steps->select(ctx, model);
    rk_ddp description = {
        .model = model,
        .group = group,
        .options = options,
        .steps = *steps,
        .entries = {RK_NEW(ctx, rk_ddp_entry, parameters.count), parameters.count},
        .buffers = rk_held_slots(ctx, model, RK_BUFFER),
        .buckets = RK_NEW(ctx, rk_ddp_bucket, parameters.count),
        .used_anywhere = RK_NEW(ctx, int32_t, parameters.count),
    };
    rk_ddp *ddp = RK_COPY_OF(ctx, description);
    if (!ddp)
        return NULL;
    for (int i = 0; i < parameters.count; i++) {
        rk_ddp_entry *entry = &ddp->entries.items[i];
        *entry = (rk_ddp_entry){.ddp = ddp, .slot = parameters.items[parameters.count - 1 - i]};
        if (entry->slot->tensor->requires_grad)
            rk_on_gradient(ctx, entry->slot->tensor, call_hook, entry);
    }
    for (int placed = 0; placed < parameters.count;)
        placed += add_bucket(ctx, ddp, &ddp->entries.items[placed]);
    if (options.find_unused)
        ddp->votes = rk_empty(ctx, ctx->device, RK_I32, RK_SHAPE(parameters.count));

    // A table that was filled in by hand for 0.1.0 has no such step.
    rk_status status =
        (steps->broadcast_state ? steps->broadcast_state : rk_broadcast_state)(ctx, group, model);
    return status == RK_OK ? ddp : NULL;
}

rk_status rk_ddp_broadcast_buffers_from(rk_context *ctx, rk_ddp *ddp, int root) {
    return rk_failed(ctx) ? rk_status_of(ctx)
                          : ddp->steps.broadcast_buffers(ctx, ddp->group, ddp->buffers, root);
}

rk_status rk_ddp_broadcast_buffers(rk_context *ctx, rk_ddp *ddp) {
    return rk_ddp_broadcast_buffers_from(ctx, ddp, 0);
}

void rk_ddp_arm(rk_ddp *ddp) {
    if (ddp)
        ddp->armed = true;
}

// A view of the bucket, shaped like the parameter.
static rk_tensor *place_of(rk_context *ctx, const rk_ddp_entry *entry) {
    return rk_alias(ctx, entry->bucket->flat, entry->packed_at, entry->slot->tensor->shape);
}

// A full bucket waits for those before it, because collectives match by order alone.
static void launch_full_buckets(rk_context *ctx, rk_ddp *ddp) {
    while (ddp->launched < ddp->bucket_count && ddp->buckets[ddp->launched].awaited == 0) {
        const rk_ddp_bucket *bucket = &ddp->buckets[ddp->launched++];
        rk_ticket ticket = ddp->steps.reduce(ctx, bucket->group, bucket->flat);
        if (ticket)
            ddp->last_ticket = ticket;
    }
}

rk_status rk_ddp_mark_ready(rk_context *ctx, rk_ddp_entry *entry) {
    if (!rk_require(ctx, !entry->ready, RK_INVALID,
                    "ddp: %s was marked ready twice in one step: a backward, perhaps a nested one, "
                    "reached it after it was packed; arm only the step's last backward",
                    rk_slot_path(entry->slot).text))
        return rk_status_of(ctx);
    const rk_tensor *parameter = entry->slot->tensor;
    entry->ready = true;
    entry->packed_at = entry->ddp->steps.locate(entry);
    entry->bucket->filled += rk_count(parameter);
    entry->bucket->awaited--;

    rk_scope scope = rk_scope_open(ctx);
    if (parameter->grad)
        rk_map_into(ctx, place_of(ctx, entry), RK_COPY, (rk_operands){.a = parameter->grad});
    else
        rk_fill(ctx, place_of(ctx, entry), 0);
    rk_scope_close(ctx, scope);
    launch_full_buckets(ctx, entry->ddp);
    return rk_status_of(ctx);
}

// A use whose gradient has since been discarded, as a retry does, doesn't count.
static void vote_on_use(rk_context *ctx, rk_ddp *ddp) {
    for (int i = 0; i < ddp->entries.count; i++) {
        const rk_ddp_entry *entry = &ddp->entries.items[i];
        ddp->used_anywhere[i] = entry->used && entry->slot->tensor->grad;
    }
    rk_all_reduce_used_map(ctx, ddp->group, ddp->votes, ddp->used_anywhere, RK_HERE);
}

static void unpack_launched_buckets(rk_context *ctx, rk_ddp *ddp) {
    rk_scope scope = rk_scope_open(ctx);
    for (int i = 0; i < ddp->entries.count; i++) {
        const rk_ddp_entry *entry = &ddp->entries.items[i];
        if (entry->bucket >= ddp->buckets + ddp->launched)
            break;
        rk_tensor *averaged = place_of(ctx, entry);
        if (averaged)
            ddp->steps.write_back(entry->slot->tensor, averaged,
                                  !ddp->votes || ddp->used_anywhere[i]);
    }
    rk_scope_close(ctx, scope);
}

static void begin_next_step(rk_ddp *ddp) {
    RK_EACH(entry, ddp->entries) {
        entry->bucket->awaited += entry->ready;
        entry->bucket->filled = 0;
        entry->used = entry->ready = false;
    }
    ddp->armed = false;
    ddp->launched = 0;
}

rk_status rk_ddp_finish(rk_context *ctx, rk_ddp *ddp) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    ddp->steps.flush(ctx, ddp);
    if (ddp->votes)
        vote_on_use(ctx, ddp);
    if (rk_wait(ctx, ddp->last_ticket) != RK_OK)
        return rk_status_of(ctx);
    unpack_launched_buckets(ctx, ddp);
    begin_next_step(ddp);
    return rk_status_of(ctx);
}

// Without find_unused, the ranks that did run have used every parameter.
rk_status rk_ddp_finish_idle(rk_context *ctx, rk_ddp *ddp) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    RK_EACH(entry, ddp->entries)
        if (!entry->used) {
            rk_hold(&entry->slot->tensor->grad, NULL);
            entry->used = !ddp->options.find_unused;
        }
    return rk_ddp_finish(ctx, ddp);
}
