// The weights that forward uses, gathered from the ranks' masters.
#include "runtime/parallel/zero/parts.h"

static rk_ticket start_gathering(rk_context *ctx, rk_zero_bucket *bucket) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *own = rk_zero_own_shard(ctx, bucket, bucket->weights);
    rk_map_into(ctx, own, RK_COPY, (rk_operands){.a = bucket->master});
    rk_ticket ticket =
        rk_post(ctx, rk_all_gather_request(bucket->groups.shards, bucket->weights, own));
    rk_scope_close(ctx, scope);
    return ticket;
}

static void evict(rk_context *ctx, rk_zero_bucket *bucket) {
    if (bucket->is_resident)
        rk_free_storage(ctx, bucket->weights);
    bucket->is_resident = false;
}

rk_status rk_zero_publish(rk_context *ctx, rk_zero *zero) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    rk_ticket last = 0;
    for (const rk_zero *part = zero; part; part = part->frozen)
        RK_EACH(bucket, part->buckets) {
            if (zero->options.stage == 3)
                evict(ctx, bucket);
            else
                last = start_gathering(ctx, bucket);
        }
    return rk_wait(ctx, last);
}

// Stage 3

typedef struct rk_zero_unit {
    rk_zero *zero;
    rk_zero_bucket **buckets; // that its forward reads, those of tied weights too
    int count;
} unit;

static bool needs(const unit *layer, const rk_zero_bucket *bucket) {
    for (int i = 0; i < layer->count; i++)
        if (layer->buckets[i] == bucket)
            return true;
    return false;
}

// Backward runs one layer's operations together, as forward does. So when a layer's turn has come,
// no other needs its weights. They return with the values that forward saved, and so the version.
static rk_status give_turn_to(rk_context *ctx, const unit *layer) {
    rk_scope scope = rk_scope_open(ctx);
    const unit *previous = layer->zero->running;
    layer->zero->running = layer;
    for (int i = 0; previous && i < previous->count; i++)
        if (!needs(layer, previous->buckets[i]))
            evict(ctx, previous->buckets[i]);
    for (int i = 0; i < layer->count; i++) {
        rk_zero_bucket *bucket = layer->buckets[i];
        if (bucket->is_resident || rk_restore_storage(ctx, bucket->weights) != RK_OK)
            continue;
        bucket->is_resident = true;
        rk_preserve_version(ctx, bucket->weights);
        rk_wait(ctx, start_gathering(ctx, bucket));
    }
    return rk_scope_close(ctx, scope);
}

static rk_tensor *before_backward(rk_context *ctx, rk_tensor *gradient, void *layer) {
    return give_turn_to(ctx, layer) == RK_OK ? gradient : NULL;
}

static rk_tensor *with_weights(rk_context *ctx, rk_module *module, rk_tensor *x, void *layer) {
    if (give_turn_to(ctx, layer) != RK_OK)
        return NULL;
    rk_tensor *y = rk_run_forward(ctx, module, x);
    return y ? rk_filter_gradient(ctx, y, before_backward, layer) : NULL;
}

static void wrap_unit(rk_context *ctx, rk_zero *zero, rk_module *module) {
    rk_slot_list slots = rk_slots(ctx, module);
    unit layer = {.zero = zero, .buckets = RK_NEW(ctx, rk_zero_bucket *, slots.count)};
    for (int i = 0; i < slots.count && layer.buckets; i++) {
        const rk_zero_entry *entry = rk_zero_entry_of(zero, rk_slot_source(slots.items[i]));
        if (entry && !needs(&layer, entry->bucket))
            layer.buckets[layer.count++] = entry->bucket;
    }
    if (layer.count > 0)
        module->around = (rk_around){with_weights, RK_COPY_OF(ctx, layer)};
}

// Setting up

static void take_over(rk_context *ctx, rk_zero *zero, rk_zero_bucket *bucket) {
    bucket->master = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(bucket->shard), 0);
    bucket->weights =
        rk_empty(ctx, ctx->device, zero->options.dtype, RK_SHAPE(rk_zero_padded_length(bucket)));
    bucket->is_resident = true;
    RK_EACH(entry, bucket->entries) {
        rk_tensor *parameter = entry->slot->tensor;
        entry->master.tensor = rk_zero_view_in_shard(ctx, entry, bucket->master);
        rk_scope scope = rk_scope_open(ctx);
        rk_copy_into(ctx, entry->master.tensor,
                     rk_alias(ctx, parameter, entry->own.first, RK_SHAPE(entry->own.count)));
        rk_set_storage(ctx, parameter,
                       rk_alias(ctx, bucket->weights, entry->offset, parameter->shape));
        rk_scope_close(ctx, scope);
    }
    if (zero->options.stage == 3)
        evict(ctx, bucket);
}

void rk_zero_prepare_weights(rk_context *ctx, rk_zero *zero, rk_module *model) {
    bool gathers_by_layer = zero->options.stage == 3;
    for (rk_zero *part = zero; part; part = part->frozen)
        RK_EACH(bucket, part->buckets)
            take_over(ctx, part, bucket);
    if (rk_zero_publish(ctx, zero) != RK_OK || !gathers_by_layer)
        return;
    if (!rk_zero_has_layers(model))
        wrap_unit(ctx, zero, model);
    else
        RK_EACH(layer, model->children)
            wrap_unit(ctx, zero, *layer);
}
