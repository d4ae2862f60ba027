// Counter-based random numbers: draw N of a key is a pure function of both. A generator is a plain
// value, so copying it saves its state, and a device can compute any draw on its own.
#pragma once

#include <stdint.h>

#include "runtime/base/anywhere.h"

typedef struct {
    uint64_t key;
    uint64_t counter; // draws made so far
} rk_rng;

// Draw `counter` of the stream `key`: the SplitMix64 output function over a keyed Weyl sequence.
RK_ANYWHERE uint64_t rk_random_bits(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// In [0, 1), with 24 bits, so that float32 holds it exactly.
RK_ANYWHERE double rk_random_unit(uint64_t key, uint64_t counter) {
    return (double)(rk_random_bits(key, counter) >> 40) * 0x1p-24;
}

// The generator of one purpose, such as "data" or a parameter's name, under a seed.
rk_rng rk_rng_for(uint64_t seed, const char *purpose);

// In [0, bound).
int rk_rng_below(rk_rng *rng, int bound);
