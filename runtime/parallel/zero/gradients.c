// Reducing gradients to the ranks that own them.
#include "runtime/parallel/used_map.h"
#include "runtime/parallel/zero/parts.h"

static void take_in(rk_context *ctx, const rk_zero *zero, rk_zero_bucket *bucket) {
    if (!bucket->arriving)
        return;
    zero->steps.accumulate(ctx, bucket, bucket->arriving);
    bucket->arrivals++;
    rk_hold(&bucket->arriving, NULL);
}

rk_status rk_zero_collect(rk_context *ctx, rk_zero_bucket *bucket) {
    if (bucket->arriving && rk_wait(ctx, bucket->ticket) == RK_OK)
        take_in(ctx, bucket->entries.items->zero, bucket);
    return rk_status_of(ctx);
}

static int averaged_ranks(rk_hybrid_groups groups) {
    return groups.shards->size * (groups.replicas ? groups.replicas->size : 1);
}

// Divided by the ranks, so that their sum is the average. The parameters' own are let go.
static void pack(rk_context *ctx, rk_zero_bucket *bucket, rk_tensor *flat) {
    RK_EACH(entry, bucket->entries) {
        rk_tensor *parameter = entry->slot->tensor;
        rk_tensor *place = rk_alias(ctx, flat, entry->offset, parameter->shape);
        if (parameter->grad)
            rk_map_into(
                ctx, place, RK_AFFINE,
                (rk_operands){.a = parameter->grad, .p = 1.0 / averaged_ranks(bucket->groups)});
        else
            rk_fill(ctx, place, 0);
        entry->used = entry->used || parameter->grad;
        entry->ready = false;
        rk_hold(&parameter->grad, NULL);
    }
    rk_fill(ctx, rk_alias(ctx, flat, bucket->length, RK_SHAPE(rk_count(flat) - bucket->length)), 0);
    bucket->awaited = bucket->entries.count;
}

// Stage 3 is the one to save memory, so it has a buffer only for as long as the queue needs that.
static rk_tensor *next_staging_buffer(rk_context *ctx, rk_zero *zero, rk_zero_bucket *bucket) {
    rk_shape padded = RK_SHAPE(rk_zero_padded_length(bucket));
    int turn = zero->staging[1] ? zero->fills++ % 2 : 0;
    if (zero->staged[turn])
        zero->steps.before_refill(ctx, zero->staged[turn]);
    zero->staged[turn] = bucket;
    return zero->staging[turn] ? rk_alias(ctx, zero->staging[turn], 0, padded)
                               : rk_empty(ctx, ctx->device, RK_F32, padded);
}

static void launch(rk_context *ctx, rk_zero *zero, rk_zero_bucket *bucket) {
    rk_scope scope = rk_scope_open(ctx);
    rk_zero_collect(ctx, bucket);
    rk_tensor *flat = bucket->flat ? bucket->flat : next_staging_buffer(ctx, zero, bucket);
    pack(ctx, bucket, flat);
    // Zeros, so that a step that reads it too early sees the same values on every run and backend.
    if (!bucket->flat)
        rk_hold(&bucket->arriving, rk_zeros_like(ctx, bucket->gradient));
    rk_tensor *result = bucket->flat ? bucket->gradient : bucket->arriving;
    bucket->ticket =
        rk_post(ctx, rk_reduce_scatter_request(bucket->groups.shards, result, flat, RK_SUM));
    if (bucket->ticket)
        zero->last_ticket = bucket->ticket;
    bucket->launches++;
    bucket->is_pending = false;
    rk_scope_close(ctx, scope);
}

static void add_pending(rk_zero *zero, rk_zero_bucket *bucket) {
    bucket->is_pending = true;
    zero->pending[zero->pending_count++] = bucket;
    zero->pending_bytes += bucket->length * (int64_t)sizeof(float);
}

static void launch_pending(rk_context *ctx, rk_zero *zero) {
    zero->steps.order(ctx, zero->pending, zero->pending_count);
    for (int i = 0; i < zero->pending_count; i++)
        launch(ctx, zero, zero->pending[i]);
    zero->pending_count = 0;
    zero->pending_bytes = 0;
}

// A full bucket waits for those before it, because collectives match by order alone. Until it
// leaves, later gradients only add up on its parameters. Small ones leave together.
static void on_gradient(rk_context *ctx, rk_tensor *parameter, void *user) {
    (void)parameter;
    rk_zero_entry *entry = user;
    rk_zero *zero = entry->zero;
    bool reduces_once = zero->options.stage == 1;
    if ((reduces_once && !zero->armed) ||
        !rk_require(ctx, !reduces_once || entry->bucket->launches == 0, RK_INVALID,
                    "zero: %s got a gradient after it was reduced; arm only the step's last "
                    "backward",
                    rk_slot_path(entry->slot).text))
        return;
    entry->bucket->awaited -= !entry->ready;
    entry->ready = true;
    for (rk_zero_bucket *next = &zero->buckets.items[zero->next_bucket];
         next->awaited == 0 && !next->is_pending; next = &zero->buckets.items[zero->next_bucket]) {
        add_pending(zero, next);
        zero->next_bucket = (zero->next_bucket + 1) % zero->buckets.count;
    }
    if (zero->pending_bytes >= zero->options.ddp.bucket_bytes)
        launch_pending(ctx, zero);
}

void rk_zero_arm(rk_zero *zero) {
    if (zero)
        zero->armed = true;
}

static bool has_more_to_reduce(const rk_zero_bucket *bucket) {
    bool any = bucket->launches == 0;
    RK_EACH(entry, bucket->entries)
        any = any || entry->slot->tensor->grad;
    return any;
}

static void agree_on_use(rk_context *ctx, rk_zero *zero) {
    int32_t *used = RK_NEW(ctx, int32_t, zero->entries.count);
    for (int i = 0; used && i < zero->entries.count; i++)
        used[i] = zero->entries.items[i].used;
    rk_all_reduce_used_map(ctx, zero->group, zero->votes, used, RK_HERE);
    if (zero->options.replicas)
        rk_all_reduce_used_map(ctx, zero->options.replicas, zero->votes, used, RK_HERE);
    for (int i = 0; used && i < zero->entries.count; i++)
        zero->entries.items[i].used = used[i];
}

static void hand_over(rk_context *ctx, rk_zero_entry *entry) {
    rk_tensor *parameter = entry->slot->tensor;
    const rk_zero_bucket *bucket = entry->bucket;
    if (!rk_require(ctx, entry->used || entry->zero->votes, RK_INVALID,
                    "zero: %s got no gradient; set find_unused if that is intended",
                    rk_slot_path(entry->slot).text))
        return;
    rk_hold(&entry->master.tensor->grad,
            entry->used ? rk_zero_view_in_shard(ctx, entry, bucket->gradient) : NULL);
    if (entry->used && bucket->flat)
        rk_hold(&parameter->grad, rk_alias(ctx, bucket->flat, entry->offset, parameter->shape));
    entry->used = false;
}

// A second round of reductions would replace the first's results, not add to them.
static bool is_first_finish(rk_context *ctx, const rk_zero *zero) {
    RK_EACH(entry, zero->entries)
        rk_require(ctx, !entry->master.tensor->grad, RK_INVALID,
                   "zero: the master of %s still has a gradient; finish once a step, and clear the "
                   "masters' gradients between steps",
                   rk_slot_path(entry->slot).text);
    return !rk_failed(ctx);
}

rk_status rk_zero_finish(rk_context *ctx, rk_zero *zero) {
    if (rk_failed(ctx) || !is_first_finish(ctx, zero))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(bucket, zero->buckets)
        if (!bucket->is_pending && has_more_to_reduce(bucket))
            add_pending(zero, bucket);
    launch_pending(ctx, zero);
    if (zero->votes)
        agree_on_use(ctx, zero);
    zero->steps.await(ctx, zero->last_ticket);
    RK_EACH(bucket, zero->buckets) {
        take_in(ctx, zero, bucket);
        if (bucket->groups.replicas)
            zero->options.hybrid->sum_replicas(ctx, bucket->groups, bucket->gradient);
        bucket->launches = bucket->arrivals = 0;
    }
    RK_EACH(entry, zero->entries)
        hand_over(ctx, entry);
    zero->armed = false;
    zero->next_bucket = zero->fills = 0;
    zero->staged[0] = zero->staged[1] = NULL;
    return rk_scope_close(ctx, scope);
}

static void release_arrivals(void *object) {
    const rk_zero *zero = object;
    RK_EACH(bucket, zero->buckets)
        rk_release(bucket->arriving);
}

void rk_zero_prepare_gradients(rk_context *ctx, rk_zero *zero) {
    rk_own(ctx, zero, release_arrivals);
    int64_t longest = 0;
    RK_EACH(bucket, zero->buckets) {
        int64_t padded = rk_zero_padded_length(bucket);
        longest = padded > longest ? padded : longest;
        if (zero->options.stage == 1)
            bucket->flat = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(padded));
        bucket->gradient = bucket->flat
                               ? rk_zero_own_shard(ctx, bucket, bucket->flat)
                               : rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(bucket->shard));
    }
    for (int i = 0;
         i < RK_LENGTH(zero->staging) && i < zero->buckets.count && zero->options.stage == 2; i++)
        zero->staging[i] = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(longest));
    if (zero->options.ddp.find_unused)
        zero->votes = rk_empty(ctx, ctx->device, RK_I32, RK_SHAPE(zero->entries.count));
    RK_EACH(entry, zero->entries)
        rk_on_gradient(ctx, entry->slot->tensor, on_gradient, entry);
}
