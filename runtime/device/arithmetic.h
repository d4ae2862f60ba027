// What every device computes alike, besides the formulas: kernels work in double and round once,
// as they store.
#pragma once

#include <math.h>

#include "runtime/base/anywhere.h"
#include "runtime/device/device.h"
#include "runtime/device/half.h"

// Integers are stored toward zero, and saturate. NaN becomes 0.

RK_ANYWHERE int32_t rk_round_to_i32(double value) {
    return isnan(value) ? 0 : (int32_t)fmin(fmax(value, (double)INT32_MIN), (double)INT32_MAX);
}

RK_ANYWHERE int64_t rk_round_to_i64(double value) {
    const double last_below_2_63 = 0x1.fffffffffffffp62;
    return isnan(value) ? 0 : (int64_t)fmin(fmax(value, -0x1p63), last_below_2_63);
}

// Whether the call must go without the detour through double, which holds only 53 bits.
static inline bool rk_is_exact_in_i64(const rk_map_call *call) {
    rk_formula formula = call->formula;
    bool combines = formula == RK_ADD || formula == RK_MAXIMUM || formula == RK_MINIMUM;
    return call->out.dtype == RK_I64 &&
           (formula == RK_COPY || (combines && call->in[1].dtype == RK_I64)) &&
           call->in[0].dtype == RK_I64;
}

// ADD, which saturates, MAXIMUM or MINIMUM.
RK_ANYWHERE int64_t rk_combine_i64(rk_formula formula, int64_t a, int64_t b) {
    if (formula != RK_ADD)
        return (a > b) == (formula == RK_MAXIMUM) ? a : b;
    if (b > 0)
        return a > INT64_MAX - b ? INT64_MAX : a + b;
    return a < INT64_MIN - b ? INT64_MIN : a + b;
}

// The reduction of no elements.
RK_ANYWHERE double rk_reduction_start(rk_reduction how) {
    return how == RK_MAX ? -HUGE_VAL : how == RK_MIN ? HUGE_VAL : 0;
}

// Takes one more element into a total. A NaN stays.
RK_ANYWHERE double rk_reduction_step(rk_reduction how, double total, double value) {
    switch (how) {
    case RK_MAX:
        return value > total || isnan(value) ? value : total;
    case RK_MIN:
        return value < total || isnan(value) ? value : total;
    case RK_SUM_OF_SQUARES:
        return total + value * value;
    default:
        return total + value;
    }
}
