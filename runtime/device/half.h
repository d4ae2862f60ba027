// The two 16-bit formats, as bits. Each has a sign, and divides the other 15 bits between exponent
// and fraction. The conversions are the same on every device. They have no branches, so that loops
// over them can be vectorised.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "runtime/base/anywhere.h"

typedef enum { RK_BF16_FRACTION = 7, RK_F16_FRACTION = 10 } rk_half_format;

enum { RK_HALF_SIGN = 0x8000, RK_F64_FRACTION = 52, RK_F64_BIAS = 1023 };
enum { RK_F32_FRACTION = 23, RK_F32_BIAS = 127 };

RK_ANYWHERE int rk_half_bias(rk_half_format fraction) {
    return (1 << (14 - fraction)) - 1;
}

RK_ANYWHERE unsigned rk_half_infinity(rk_half_format fraction) {
    return RK_HALF_SIGN - (1U << fraction);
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

RK_ANYWHERE double rk_power_of_two(int exponent) {
    return rk_f64_of_bits((uint64_t)(RK_F64_BIAS + exponent) << RK_F64_FRACTION);
}

// To the nearest, and from a tie to the even one. Going by way of float would round twice.
RK_ANYWHERE uint16_t rk_round_to_half(rk_half_format fraction, double value) {
    const int dropped = RK_F64_FRACTION - (int)fraction;
    const double lowest = rk_power_of_two(1 - rk_half_bias(fraction)); // of the normal values
    const double infinity = rk_power_of_two(1 + rk_half_bias(fraction));
    // A NaN goes on as infinity and a half, whose bits are those of a quiet NaN.
    const double finite = fabs(value) < infinity ? fabs(value) : infinity;
    const double magnitude = isnan(value) ? 1.5 * infinity : finite;
    const uint64_t binade = rk_bits_of_f64(magnitude > lowest ? magnitude : lowest) >>
                            RK_F64_FRACTION << RK_F64_FRACTION;

    // The last bit of this sum is worth one unit of the result, so the addition does the rounding.
    const double shift = rk_f64_of_bits(binade) * rk_power_of_two(dropped);
    const uint64_t digits = rk_bits_of_f64(magnitude + shift) - rk_bits_of_f64(shift);
    // The leading one, and any carry out of the rounding, go into the exponent.
    const uint64_t sign = rk_bits_of_f64(value) >> 48 & RK_HALF_SIGN;
    return (uint16_t)(sign + ((binade - rk_bits_of_f64(lowest)) >> dropped) + digits);
}

// By way of float, which holds every value of both formats.
RK_ANYWHERE double rk_half_value(rk_half_format fraction, uint16_t half) {
    const uint32_t magnitude = half & (RK_HALF_SIGN - 1);
    uint32_t bits = magnitude << (RK_F32_FRACTION - (int)fraction);
    if (fraction == RK_F16_FRACTION) { // bf16 has float's own exponents
        const float subnormal = (float)(int32_t)magnitude * 0x1p-24F;
        uint32_t subnormal_bits;
        memcpy(&subnormal_bits, &subnormal, sizeof subnormal_bits);
        const uint32_t rebias = (RK_F32_BIAS - rk_half_bias(fraction)) << RK_F32_FRACTION;
        bits += magnitude < rk_half_infinity(fraction) ? rebias : 2 * rebias;
        bits = magnitude >> fraction ? bits : subnormal_bits;
    }
    bits |= (uint32_t)(half & RK_HALF_SIGN) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
