// Whether readers that should each have rows of their own, such as ranks, have the same ones.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/array.h"

enum { RK_MOST_BATCHES = 256 };

typedef struct {
    uint64_t digest;
    int batch; // of its reader, below RK_MOST_BATCHES
} rk_row;

// The first rows of one reader, in the order in which it read them.
typedef RK_ARRAY(rk_row) rk_rows;

typedef enum {
    RK_NO_OVERLAP,
    RK_SAME_BATCHES, // some readers have the same rows in every batch
    RK_SAME_ROWS,    // in another order, and more often than a data set's own duplicates explain
} rk_overlap_kind;

typedef struct {
    rk_overlap_kind kind;
    int first;          // with RK_SAME_BATCHES, the first of those readers
    int rows, distinct; // of the readers that it is about, or else of all
} rk_overlap;

// If memory runs out, there is none.
rk_overlap rk_overlap_of(const rk_rows *readers, int count);

// As far as both have read.
bool rk_have_same_batches(const rk_rows *one, const rk_rows *other);
