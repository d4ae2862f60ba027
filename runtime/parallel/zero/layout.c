// Laying parameters into buckets, and buckets over ranks.
#include "runtime/nn/sequential.h"
#include "runtime/nn/slot_index.h"
#include "runtime/parallel/zero/parts.h"

int64_t rk_zero_shard_length(int64_t length, int ranks) {
    int64_t alignment = 2 * (int64_t)ranks;
    return (length + alignment - 1) / alignment * 2;
}

static int64_t clamp(int64_t value, int64_t most) {
    return value < 0 ? 0 : value > most ? most : value;
}

rk_range rk_zero_own_range(const rk_zero_entry *entry, int64_t shard) {
    int64_t count = rk_count(entry->slot->tensor);
    int64_t start = entry->bucket->groups.shards->index * shard - entry->offset;
    return (rk_range){clamp(start, count), clamp(start + shard, count) - clamp(start, count)};
}

rk_tensor *rk_zero_own_shard(rk_context *ctx, const rk_zero_bucket *bucket, const rk_tensor *flat) {
    return rk_alias(ctx, flat, bucket->groups.shards->index * bucket->shard,
                    RK_SHAPE(bucket->shard));
}

rk_tensor *rk_zero_view_in_shard(rk_context *ctx, const rk_zero_entry *entry,
                                 const rk_tensor *shard) {
    int64_t start = entry->bucket->groups.shards->index * entry->bucket->shard;
    int64_t first = entry->own.count ? entry->offset + entry->own.first - start : 0;
    return rk_alias(ctx, shard, first, RK_SHAPE(entry->own.count));
}

bool rk_zero_has_layers(const rk_module *model) {
    return (!model->forward || rk_is_sequential(model)) && model->slots.count == 0;
}

static const rk_module *unit_of(const rk_module *model, const rk_module *module) {
    if (!rk_zero_has_layers(model))
        return model;
    while (module->parent && module->parent != model)
        module = module->parent;
    return module;
}

static bool if_tied_across_stages(const rk_slot *parameter, bool is_on_other_stages) {
    (void)parameter;
    return is_on_other_stages;
}

static void keep_order(rk_context *ctx, rk_zero_bucket **pending, int count) {
    (void)ctx, (void)pending, (void)count;
}

static rk_status add_to_earlier_ones(rk_context *ctx, rk_zero_bucket *bucket,
                                     const rk_tensor *reduced) {
    return bucket->arrivals == 0 ? rk_copy_into(ctx, bucket->gradient, reduced)
                                 : rk_add_in_place(ctx, bucket->gradient, reduced);
}

const rk_zero_steps rk_default_zero_steps = {
    .stands_alone = if_tied_across_stages,
    .order = keep_order,
    .before_refill = rk_zero_collect,
    .accumulate = add_to_earlier_ones,
    .await = rk_wait,
};

static bool stands_alone(const rk_zero *zero, const rk_zero_entry *entry) {
    int64_t index = zero->entries.count - 1 - (entry - zero->entries.items);
    return zero->steps.stands_alone(entry->slot,
                                    zero->options.holders && zero->options.holders[index]);
}

static rk_hybrid_groups groups_of(const rk_zero *zero, const rk_zero_entry *entry) {
    return rk_is_cut(entry->slot->expert_cut)
               ? zero->options.experts
               : (rk_hybrid_groups){zero->group, zero->options.replicas};
}

// Stage 3 gathers whole buckets, so there each layer has its own.
static bool joins(const rk_zero *zero, rk_module *model, const rk_zero_bucket *bucket,
                  const rk_zero_entry *entry) {
    const rk_zero_entry *first = bucket->entries.items;
    if (stands_alone(zero, first) || stands_alone(zero, entry) ||
        groups_of(zero, entry).shards != bucket->groups.shards)
        return false;
    if (zero->options.stage == 3)
        return unit_of(model, first->slot->module) == unit_of(model, entry->slot->module);
    return bucket->length * (int64_t)sizeof(float) < zero->options.ddp.bucket_bytes;
}

static void lay_out(rk_zero *zero, rk_module *model) {
    rk_zero_bucket *bucket = NULL;
    RK_EACH(entry, zero->entries) {
        if (!bucket || !joins(zero, model, bucket, entry)) {
            bucket = &zero->buckets.items[zero->buckets.count++];
            bucket->entries.items = entry;
            bucket->groups = groups_of(zero, entry);
        }
        entry->bucket = bucket;
        entry->offset = bucket->length;
        bucket->length += rk_count(entry->slot->tensor);
        bucket->shard = rk_zero_shard_length(bucket->length, bucket->groups.shards->size);
        bucket->awaited = ++bucket->entries.count;
    }
    RK_EACH(entry, zero->entries)
        entry->own = rk_zero_own_range(entry, entry->bucket->shard);
}

static rk_zero *shard_parameters(rk_context *ctx, rk_module *model, rk_slot_list parameters,
                                 rk_group *group, rk_zero_options options,
                                 const rk_zero_steps *steps) {
    int count = parameters.count;
    rk_zero description = {
        .group = group,
        .options = options,
        .steps = *steps,
        .masters = {.items = RK_NEW(ctx, rk_slot *, count), .count = count},
        .entries = {RK_NEW(ctx, rk_zero_entry, count), count},
        .buckets = {RK_NEW(ctx, rk_zero_bucket, count), 0},
        .positions = rk_index_slots(ctx, parameters),
        .pending = RK_NEW(ctx, rk_zero_bucket *, count),
    };
    rk_zero *zero = RK_COPY_OF(ctx, description);
    if (!zero)
        return NULL;
    for (int i = 0; i < count; i++) {
        rk_zero_entry *entry = &zero->entries.items[count - 1 - i];
        *entry = (rk_zero_entry){
            .zero = zero, .slot = parameters.items[i], .master = *parameters.items[i]};
        zero->masters.items[i] = &entry->master;
    }
    lay_out(zero, model);
    return zero;
}

static rk_slot_list frozen_parameters(rk_context *ctx, rk_module *model) {
    rk_slot_list slots = rk_held_slots(ctx, model, RK_PARAMETER);
    int count = 0;
    RK_EACH(slot, slots)
        if (!(*slot)->tensor->requires_grad && (*slot)->tensor->dtype == RK_F32)
            slots.items[count++] = *slot;
    slots.count = count;
    return slots;
}

rk_zero *rk_zero_new(rk_context *ctx, rk_module *model, rk_group *group, rk_zero_options options,
                     const rk_zero_steps *steps) {
    if (options.replicas)
        options.hybrid->broadcast_state(ctx, (rk_hybrid_groups){group, options.replicas}, model);
    else
        rk_broadcast_state(ctx, group, model);
    rk_zero *zero =
        shard_parameters(ctx, model, rk_trainable_slots(ctx, model), group, options, steps);
    if (!zero)
        return NULL;
    options.holders = NULL;
    if (options.stage == 3)
        zero->frozen =
            shard_parameters(ctx, model, frozen_parameters(ctx, model), group, options, steps);
    rk_zero_prepare_weights(ctx, zero, model); // first, since stage 3 then needs less at its peak
    rk_zero_prepare_gradients(ctx, zero);
    return rk_failed(ctx) ? NULL : zero;
}

const rk_zero_entry *rk_zero_entry_of(const rk_zero *zero, const rk_slot *slot) {
    int position = rk_slot_position(zero->positions, slot);
    if (position < 0)
        return zero->frozen ? rk_zero_entry_of(zero->frozen, slot) : NULL;
    return &zero->entries.items[zero->entries.count - 1 - position];
}

// Shards differ in length, so each rank adds its own to zeros, which changes no value.
rk_tensor *rk_zero_join(rk_context *ctx, const rk_zero_entry *entry, const rk_tensor *own) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *joined = rk_full(ctx, ctx->device, RK_F32, entry->slot->tensor->shape, -0.0);
    rk_copy_into(ctx, rk_alias(ctx, joined, entry->own.first, RK_SHAPE(entry->own.count)), own);
    rk_all_reduce(ctx, entry->bucket->groups.shards, joined, RK_SUM);
    return rk_scope_return(ctx, scope, joined);
}
