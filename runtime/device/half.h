// The two 16-bit formats, as bits. Each has a sign, and divides the other 15 bits between exponent
// and fraction. The conversions are the same on every device. They have no branches, so that loops
// over them can be vectorised.
#pragma once

#include <stdint.h>
#include <string.h>

#include "runtime/base/anywhere.h"

typedef enum { RK_BF16_FRACTION = 7, RK_F16_FRACTION = 10 } rk_half_format;

enum { RK_HALF_SIGN = 0x8000, RK_F64_FRACTION = 52, RK_F64_BIAS = 1023 };

RK_ANYWHERE int rk_half_bias(rk_half_format fraction) {
    return (1 << (14 - fraction)) - 1;
}

RK_ANYWHERE uint64_t rk_bits_of_f64(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RK_ANYWHERE double rk_f64_of_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// To the nearest, and from a tie to the even one. Going by way of float would round twice.
RK_ANYWHERE uint16_t rk_round_to_half(rk_half_format fraction, double value) {
    // These are the bits of doubles, which compare as their values do.
    const int64_t exponent = INT64_C(1) << RK_F64_FRACTION;
    const int64_t lowest_normal = (RK_F64_BIAS + 1 - rk_half_bias(fraction)) * exponent;
    const int64_t infinity = (RK_F64_BIAS + 1 + rk_half_bias(fraction)) * exponent;
    const int64_t exact = (int64_t)(rk_bits_of_f64(value) & INT64_MAX);
    const int64_t quiet_nan = (0x7ff * exponent - exact) >> 63 & exponent / 2;
    const int64_t magnitude = (exact < infinity ? exact : infinity) + quiet_nan;
    const int64_t binade = (magnitude > lowest_normal ? magnitude : lowest_normal) & -exponent;

    // The last bit of this sum is worth one unit of the result, so the addition does the rounding.
    const int dropped = RK_F64_FRACTION - (int)fraction;
    const int64_t shift = binade + dropped * exponent;
    const uint64_t digits =
        rk_bits_of_f64(rk_f64_of_bits(magnitude) + rk_f64_of_bits(shift)) - shift;
    // The leading one, and any carry out of the rounding, go into the exponent.
    const uint64_t rounded = ((uint64_t)(binade - lowest_normal) >> dropped) + digits;
    const uint64_t sign = rk_bits_of_f64(value) - exact;
    return (uint16_t)((sign + (rounded << 48)) >> 48);
}

// By way of float, which holds every value of both formats.
RK_ANYWHERE double rk_half_value(rk_half_format fraction, uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    if (fraction == RK_F16_FRACTION) { // bf16 is the upper half of a float as it is
        const int32_t exponent = 1 << 23;
        const int32_t rebias = (127 - rk_half_bias(fraction)) * exponent;
        const int32_t magnitude = (int32_t)(bits & INT32_MAX) >> 3;
        const float subnormal = (float)magnitude * 0x1p-37F;
        int32_t subnormal_bits;
        memcpy(&subnormal_bits, &subnormal, sizeof subnormal_bits);
        const int32_t normal_bits = magnitude + rebias + (magnitude < 31 * exponent ? 0 : rebias);
        bits =
            (bits & ~(uint32_t)INT32_MAX) | (magnitude < exponent ? subnormal_bits : normal_bits);
    }
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
