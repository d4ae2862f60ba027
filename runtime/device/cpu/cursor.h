// Streams a strided view of any dtype through a buffer of doubles. So each kernel is written once,
// computes in double, and rounds once, as it stores.
#pragma once

#include "runtime/device/walk.h"

enum { RK_CHUNK = 256 }; // elements that a kernel holds at a time

typedef struct {
    rk_walk walk;
    int64_t index[RK_MAX_AXES];
    int64_t position; // of the next element, from the first
} rk_cursor;

void rk_cursor_open(rk_cursor *cursor, const rk_view *view);

// Each moves on by `count` elements.
void rk_cursor_load(rk_cursor *cursor, double *values, int count);
void rk_cursor_store(rk_cursor *cursor, const double *values, int count);

// The same for an i64 view, without the detour: a double holds only 53 bits.
void rk_cursor_load_i64(rk_cursor *cursor, int64_t *values, int count);
void rk_cursor_store_i64(rk_cursor *cursor, const int64_t *values, int count);

// How many of the next elements are f32 and lie side by side.
static inline int64_t rk_cursor_adjacent_f32(const rk_cursor *cursor) {
    const rk_walk *walk = &cursor->walk;
    return walk->dtype == RK_F32 && walk->stride[0] == 1 ? walk->extent[0] - cursor->index[0] : 0;
}

// If `count` are, moves past them and returns them. Else NULL.
float *rk_cursor_borrow_f32(rk_cursor *cursor, int64_t count);

static inline int rk_chunk_of(int64_t remaining) {
    return remaining < RK_CHUNK ? (int)remaining : RK_CHUNK;
}
