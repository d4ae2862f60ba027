// For a case whose own loop or definitions know only `dp` and `accum`.
#pragma once

#include "harness/case/case.h"

static inline rk_prediction rk_predict_on_plain_layout(const rk_topology *topology) {
    bool is_plain = rk_world_size(topology) == topology->dp && topology->dev == 1 &&
                    !topology->zero && topology->dtype == RK_F32 && topology->fault == RK_NO_FAULT;
    return is_plain ? rk_shows_if(false)
                    : rk_skip("it takes plain, unbroken data parallelism, in float32");
}
