// What a rank adds to a reduction, on any backend.
#pragma once

#include "runtime/comm/comm.h"

static inline const rk_tensor *rk_term_of(const rk_request *request) {
    return request->op == RK_REDUCE_SCATTER ? request->all : request->tensor;
}
