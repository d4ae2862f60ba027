#pragma once

#include "runtime/tensor/tensor.h"

// Whether two tensors have an element in common.
static inline bool rk_tensors_overlap(const rk_tensor *a, const rk_tensor *b) {
    return a->memory == b->memory && rk_count(a) > 0 && rk_count(b) > 0 &&
           a->offset < b->offset + rk_count(b) && b->offset < a->offset + rk_count(a);
}
