// What ZeRO's files share.
#pragma once

#include "runtime/parallel/zero/zero.h"

// The part of a bucket-sized tensor that this rank owns.
rk_tensor *rk_zero_own_shard(rk_context *ctx, const rk_zero_bucket *bucket, const rk_tensor *flat);

// The elements of a bucket with its padding.
static inline int64_t rk_zero_padded_length(const rk_zero_bucket *bucket) {
    return bucket->groups.shards->size * bucket->shard;
}

// The entry's own elements, in a shard-sized tensor.
rk_tensor *rk_zero_view_in_shard(rk_context *ctx, const rk_zero_entry *entry,
                                 const rk_tensor *shard);

// Whether stage 3 can gather the model's children one by one: all ranks call those of a sequence or
// a graph in the same order. Any other model is gathered whole.
bool rk_zero_has_layers(const rk_module *model);

// Both are for rk_zero_new, once the buckets are laid out.
void rk_zero_prepare_weights(rk_context *ctx, rk_zero *zero, rk_module *model);
void rk_zero_prepare_gradients(rk_context *ctx, rk_zero *zero);
