// What each of a request's two tensors is for, on any backend.
#pragma once

#include "runtime/comm/comm.h"

// What a rank adds to a reduction.
static inline const rk_tensor *rk_term_of(const rk_request *request) {
    return request->op == RK_REDUCE_SCATTER ? request->all : request->tensor;
}

// Whether the operation reads `tensor` and leaves its result in `all`.
static inline bool rk_writes_all(const rk_request *request) {
    return request->op == RK_ALL_GATHER || request->op == RK_ALL_TO_ALL;
}
