// exp, tanh and erfc without calls or branches, so that loops over them can be vectorised. The
// relative error is below 1e-9, a fiftieth of float32's own rounding. The coefficients interpolate
// at Chebyshev points.
#pragma once

#include <math.h>
#include <stdint.h>

#include "runtime/device/cpu/vector.h"

// c[0] + c[1] x + ... + c[5] x^5, in pairs, which shortens the chain of dependent steps.
RK_INLINED double rk_quintic(const double *c, double x) {
    double square = x * x;
    return (c[0] + c[1] * x) + square * ((c[2] + c[3] * x) + square * (c[4] + c[5] * x));
}

// exp(x) = power (1 + excess), for |x| up to 700.
typedef struct {
    double power, excess;
} rk_exp_parts;

RK_INLINED rk_exp_parts rk_split_exp(double x) {
    static const double terms[] = {0.500000001345773,   0.166666666816142,   0.0416664650060539,
                                   0.00833331093447402, 0.00139336410302406, 0.00019890980851191};
    const double shift = 0x1.8p52 + 1023; // leaves a whole, biased exponent in the lowest bits
    double shifted = x * M_LOG2E + shift;
    double rest = x - (shifted - shift) * M_LN2;
    uint64_t bits;
    double power;
    __builtin_memcpy(&bits, &shifted, sizeof bits);
    bits <<= 52;
    __builtin_memcpy(&power, &bits, sizeof power);
    return (rk_exp_parts){power, rest + rest * rest * rk_quintic(terms, rest)};
}

RK_INLINED double rk_approximate_exp(double x) {
    rk_exp_parts parts = rk_split_exp(x);
    double value = parts.power * (1 + parts.excess);
    value = x < -700 ? 0 : value;
    return x > 700 ? HUGE_VAL : value;
}

RK_INLINED double rk_approximate_tanh(double x) {
    rk_exp_parts parts = rk_split_exp(2 * (fabs(x) > 20 ? 20 : fabs(x)));
    double exp_less_one = parts.power * parts.excess + (parts.power - 1);
    return copysign(exp_less_one / (exp_less_one + 2), x);
}

// The bound holds for |x| up to 11. Beyond that, float32 has only 0 and 2.
RK_INLINED double rk_approximate_erfc(double x) {
    static const double terms[] = {0.197463051745728,   0.197546917870473,    0.184521668855294,
                                   0.166233473230247,   0.108806786236799,    0.127486149610066,
                                   0.00703800068701299, -0.00479540533400151, 0.128810846780732,
                                   -0.196693978341612,  0.102316644664539,    -0.0187341561263767};
    double t = 1 / (1 + 0.35 * fabs(x));
    double cube = t * t * t;
    double tail = rk_approximate_exp(-(x * x)) * t *
                  (rk_quintic(terms, t) + cube * cube * rk_quintic(terms + 6, t));
    return x < 0 ? 2 - tail : tail;
}
