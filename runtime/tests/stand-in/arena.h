// The memory of each GPU, and pinned host memory. A GPU's arena faults on any access unless it is
// open, and none is open while the caller's own code runs.
#pragma once

#include <stdbool.h>

#include "runtime/tests/stand-in/settings.h"

#pragma GCC visibility push(hidden)

// A place is a GPU or one of these.
enum { RK_PINNED = RK_MAX_GPUS, RK_PAGEABLE };

// No float or double made of this byte is a number.
enum { RK_GARBAGE = 0xff };

// Full of garbage and aligned to 256 bytes. NULL if the place has no room.
void *rk_arena_allocate(int place, size_t bytes);
void rk_arena_release(void *address);

int rk_arena_place(const void *address);
bool rk_arena_is_allocation(int place, const void *address);

// Whether the range lies within one live allocation of that place.
bool rk_arena_holds(int place, const void *address, size_t bytes);

// Counts the queued copies that use a live allocation. Releasing it under them is a violation.
void rk_arena_count_users(const void *address, int change);

void rk_arena_open(int place);
void rk_arena_close_all_but(int place);

static inline bool rk_ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

#pragma GCC visibility pop
