#include "runtime/parallel/ddp.h"

#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"

typedef struct {
    rk_tensor *flat;
    int size, filled; // in parameters
} ddp_bucket;

typedef struct {
    rk_ddp *ddp;
    rk_slot *slot;
    ddp_bucket *bucket;
    rk_tensor *view; // of the bucket, shaped like the parameter
    bool filled;
} ddp_place;

struct rk_ddp {
    rk_group *group;
    rk_ddp_options options;
    rk_ddp_steps steps;
    rk_slot_list buffers;

    ddp_place *places; // last parameter first, which is roughly the order of backward
    int place_count;
    ddp_bucket *buckets;
    int bucket_count;
    int32_t *used;         // [place_count]
    rk_tensor *used_votes; // the same on the device, with find_unused

    bool armed;
    int launched; // buckets, in this step
    rk_ticket last_ticket;
};

static bool has_gradient(const rk_tensor *parameter) {
    return parameter->grad != NULL;
}

static rk_ticket average(rk_context *ctx, rk_group *group, rk_tensor *bucket) {
    rk_scale_in_place(ctx, bucket, 1.0 / group->size);
    return rk_post(ctx, rk_all_reduce_request(group, bucket, RK_SUM));
}

static void adopt_if_used(rk_tensor *parameter, rk_tensor *averaged, bool used_by_any_rank) {
    if (used_by_any_rank)
        rk_hold(&parameter->grad, averaged);
}

const rk_ddp_steps rk_default_ddp_steps = {
    .is_used = has_gradient,
    .reduce = average,
    .write_back = adopt_if_used,
};

// A full bucket waits for those before it, because collectives match by order alone.
static void fill(rk_context *ctx, ddp_place *place) {
    rk_ddp *ddp = place->ddp;
    const rk_tensor *gradient = place->slot->tensor->grad;
    if (gradient)
        rk_copy_into(ctx, place->view, gradient);
    else
        rk_fill(ctx, place->view, 0);
    place->filled = true;
    place->bucket->filled++;

    for (; ddp->launched < ddp->bucket_count; ddp->launched++) {
        const ddp_bucket *next = &ddp->buckets[ddp->launched];
        if (next->filled < next->size)
            break;
        rk_ticket ticket = ddp->steps.reduce(ctx, ddp->group, next->flat);
        if (ticket)
            ddp->last_ticket = ticket;
    }
}

static void on_gradient(rk_context *ctx, rk_tensor *parameter, void *user) {
    (void)parameter;
    ddp_place *place = user;
    if (place->ddp->armed &&
        rk_require(ctx, !place->filled, RK_INVALID,
                   "ddp: %s got a gradient after it was reduced; arm only the step's last backward",
                   rk_slot_path(place->slot).text))
        fill(ctx, place);
}

// Makes a bucket of the places from `first` on, and returns how many it took.
static int add_bucket(rk_context *ctx, rk_ddp *ddp, ddp_place *first) {
    ddp_bucket *bucket = &ddp->buckets[ddp->bucket_count++];
    rk_dtype dtype = first->slot->dtype;
    const ddp_place *end = ddp->places + ddp->place_count;
    int64_t count = 0;
    do
        count += rk_count(first[bucket->size++].slot->tensor);
    while (first + bucket->size < end && first[bucket->size].slot->dtype == dtype &&
           count * (int64_t)rk_dtype_size(dtype) < ddp->options.bucket_bytes);
    bucket->flat = rk_empty(ctx, ctx->device, dtype, RK_SHAPE(count));

    int64_t offset = 0;
    for (ddp_place *place = first; place < first + bucket->size; place++) {
        rk_tensor *parameter = place->slot->tensor;
        place->bucket = bucket;
        place->view = rk_alias(ctx, bucket->flat, offset, parameter->shape);
        offset += rk_count(parameter);
        rk_on_gradient(ctx, parameter, on_gradient, place);
    }
    return bucket->size;
}

static rk_status broadcast(rk_context *ctx, rk_group *group, rk_slot_list slots) {
    rk_ticket last = 0;
    RK_EACH(slot, slots) {
        rk_ticket ticket = rk_post(ctx, rk_broadcast_request(group, (*slot)->tensor, 0));
        if (ticket)
            last = ticket;
    }
    return rk_wait(ctx, last);
}

rk_ddp *rk_ddp_new(rk_context *ctx, rk_module *model, rk_group *group, rk_ddp_options options,
                   const rk_ddp_steps *steps) {
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    rk_ddp description = {
        .group = group,
        .options = options,
        .steps = *steps,
        .buffers = rk_held_slots(ctx, model, RK_BUFFER),
        .places = RK_NEW(ctx, ddp_place, parameters.count),
        .place_count = parameters.count,
        .buckets = RK_NEW(ctx, ddp_bucket, parameters.count),
        .used = RK_NEW(ctx, int32_t, parameters.count),
    };
    rk_ddp *ddp = RK_COPY_OF(ctx, description);
    if (!ddp)
        return NULL;
    for (int i = 0; i < parameters.count; i++)
        ddp->places[i] =
            (ddp_place){.ddp = ddp, .slot = parameters.items[parameters.count - 1 - i]};
    for (int placed = 0; placed < parameters.count;)
        placed += add_bucket(ctx, ddp, &ddp->places[placed]);
    if (options.find_unused)
        ddp->used_votes = rk_empty(ctx, ctx->device, RK_I32, RK_SHAPE(parameters.count));

    broadcast(ctx, group, rk_held_slots(ctx, model, RK_PARAMETER));
    return rk_ddp_broadcast_buffers(ctx, ddp) == RK_OK ? ddp : NULL;
}

rk_status rk_ddp_broadcast_buffers(rk_context *ctx, rk_ddp *ddp) {
    return rk_failed(ctx) ? rk_status_of(ctx) : broadcast(ctx, ddp->group, ddp->buffers);
}

void rk_ddp_arm(rk_ddp *ddp) {
    if (ddp)
        ddp->armed = true;
}

// A rank that used every parameter knows the result, and need not wait for its device to say so.
static void vote_on_use(rk_context *ctx, rk_ddp *ddp) {
    bool used_all = true;
    for (int i = 0; i < ddp->place_count; i++)
        used_all = used_all && ddp->used[i];
    rk_write(ctx, ddp->used_votes, ddp->used);
    rk_all_reduce(ctx, ddp->group, ddp->used_votes, RK_MAX);
    if (!used_all)
        rk_read(ctx, ddp->used_votes, ddp->used);
}

rk_status rk_ddp_finish(rk_context *ctx, rk_ddp *ddp) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    for (int i = 0; i < ddp->place_count; i++) {
        ddp_place *place = &ddp->places[i];
        ddp->used[i] = ddp->steps.is_used(place->slot->tensor);
        if (!ddp->used[i] && !ddp->options.find_unused)
            return rk_fail(ctx, RK_INVALID,
                           "ddp: %s got no gradient; set find_unused if that is intended",
                           rk_slot_path(place->slot).text);
        if (!place->filled)
            fill(ctx, place);
    }
    if (ddp->used_votes)
        vote_on_use(ctx, ddp);
    if (rk_wait(ctx, ddp->last_ticket) != RK_OK)
        return rk_status_of(ctx);

    for (int i = 0; i < ddp->place_count; i++) {
        ddp_place *place = &ddp->places[i];
        ddp->steps.write_back(place->slot->tensor, place->view, ddp->used[i]);
        place->filled = false;
        place->bucket->filled = 0;
    }
    ddp->armed = false;
    ddp->launched = 0;
    return RK_OK;
}
