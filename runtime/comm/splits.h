// The splits of an all-to-all, as the queue keeps them and the ledger publishes them. They follow
// the ledger entry, whose size is fixed, as the tail of its event.
#pragma once

#include "runtime/comm/comm.h"

typedef struct {
    int64_t sent, expected;
} rk_split_sizes;

typedef struct rk_splits {
    int member; // whose they are, as an index into the group
    int count;  // of `rows`: the group's size, or 1 for equal splits
    // Added up over a group, the checksums give 0 if each member sends what its peers expect, and
    // otherwise with a chance of 2^-64. So a backend needs only one number from each member.
    uint64_t checksum;
    rk_split_sizes row_length; // in elements
    rk_split_sizes rows[];     // by peer
} rk_splits;

static inline size_t rk_splits_size(int count) {
    return sizeof(rk_splits) + count * sizeof(rk_split_sizes);
}

// The bytes that a request's splits need; 0 if it is no all-to-all.
size_t rk_splits_size_for(const rk_request *request);

// Copies a valid all-to-all's splits into `room`, which it returns.
const rk_splits *rk_copy_splits(rk_splits *room, const rk_request *request);

// `peer` is an index into the group.
rk_split_sizes rk_rows_with(const rk_splits *splits, int peer);
rk_split_sizes rk_elements_with(const rk_splits *splits, int peer);

// Takes NULL, for any other operation.
static inline uint64_t rk_splits_checksum(const rk_splits *splits) {
    return splits ? splits->checksum : 0;
}
