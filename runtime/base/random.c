#include "runtime/base/random.h"

rk_rng rk_rng_for(uint64_t seed, const char *purpose) {
    uint64_t key = rk_random_bits(seed, 0);
    for (const char *letter = purpose; *letter; letter++)
        key = rk_random_bits(key, (unsigned char)*letter);
    return (rk_rng){.key = key};
}

int rk_rng_below(rk_rng *rng, int bound) {
    return (int)(rk_random_bits(rng->key, rng->counter++) % (uint64_t)bound);
}
