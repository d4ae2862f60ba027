// Dividing a matrix's cells among shards.
//
// Cells are assigned round-robin, so no two shards differ by more than a cell. Each round starts at
// a fixed pseudo-random shard: otherwise one of two shards would get all the faulty variants.
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

enum { RK_MAX_SHARDS = 4096 };

typedef struct {
    int number, count; // the first is from 1
} rk_shard;

#define RK_WHOLE ((rk_shard){1, 1})

// "2/3".
rk_status rk_parse_shard(const char *text, rk_shard *shard, rk_error *error);

// How many of the first `cells` are the shard's.
int64_t rk_shard_size(rk_shard shard, int64_t cells);

// Where its cell `index` lies among all of them.
int64_t rk_shard_position(rk_shard shard, int64_t index);
