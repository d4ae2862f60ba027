// The two 16-bit formats, as bits. Each has a sign, and divides the other 15 bits between exponent
// and fraction. Integer arithmetic makes the conversions the same on every device.
#pragma once

#include <stdint.h>
#include <string.h>

#include "runtime/base/anywhere.h"

typedef enum { RK_BF16_FRACTION = 7, RK_F16_FRACTION = 10 } rk_half_format;

enum { RK_HALF_SIGN = 0x8000, RK_F64_FRACTION = 52, RK_F64_BIAS = 1023 };

RK_ANYWHERE int rk_half_bias(rk_half_format fraction) {
    return (1 << (14 - fraction)) - 1;
}

RK_ANYWHERE unsigned rk_half_infinity(rk_half_format fraction) {
    return RK_HALF_SIGN - (1U << fraction);
}

// To the nearest, and from a tie to the even one. Going by way of float would round twice.
RK_ANYWHERE uint16_t rk_round_to_half(rk_half_format fraction, double value) {
    const uint64_t leading_one = UINT64_C(1) << RK_F64_FRACTION;
    const unsigned infinity = rk_half_infinity(fraction);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned sign = bits >> 63 ? RK_HALF_SIGN : 0;
    bits &= INT64_MAX;
    if (bits > 0x7ff * leading_one)
        return (uint16_t)(sign | infinity | 1U << (fraction - 1)); // a quiet NaN

    // Binades above the lowest normal one. Below it, each costs a bit of the fraction.
    int binade = (int)(bits >> RK_F64_FRACTION) - RK_F64_BIAS + rk_half_bias(fraction) - 1;
    int dropped = RK_F64_FRACTION - (int)fraction - (binade < 0 ? binade : 0);
    if (dropped > RK_F64_FRACTION + 1)
        return (uint16_t)sign;
    uint64_t digits = leading_one | (bits & (leading_one - 1));
    digits = (digits + (UINT64_C(1) << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
    // The leading one, and any carry out of the rounding, go into the exponent.
    uint64_t magnitude = ((uint64_t)(binade < 0 ? 0 : binade) << fraction) + digits;
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

RK_ANYWHERE double rk_half_value(rk_half_format fraction, uint16_t half) {
    const uint64_t magnitude = half & (RK_HALF_SIGN - 1);
    const uint64_t rebias = RK_F64_BIAS - rk_half_bias(fraction);
    const int is_subnormal = magnitude >> fraction == 0;
    uint64_t bits = magnitude << (RK_F64_FRACTION - (int)fraction);
    if (is_subnormal) // a multiple of the smallest one
        bits = (rebias + 1 - fraction) << RK_F64_FRACTION;
    else if (magnitude < rk_half_infinity(fraction))
        bits += rebias << RK_F64_FRACTION;
    else
        bits |= UINT64_C(0x7ff) << RK_F64_FRACTION;
    bits |= (uint64_t)(half & RK_HALF_SIGN) << 48;
    double value;
    memcpy(&value, &bits, sizeof value);
    return is_subnormal ? value * (double)magnitude : value;
}
