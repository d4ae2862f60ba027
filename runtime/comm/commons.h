// The shared cache: what every rank of a job would work out alike, kept once for all the ranks of a
// process. A list of the world's members on each of its ranks would take memory by their square.
#pragma once

#include <stdint.h>

#include "runtime/base/array.h"
#include "runtime/base/intern.h"

// A zeroed one is empty.
typedef struct {
    rk_interned keys;
    RK_ARRAY(void *) blocks; // by the number of their key
} rk_commons;

// NULL if no rank has added it yet.
const void *rk_commons_find(const rk_commons *commons, uint64_t key);

// Zeroed room under a new key, to be filled before the rank next communicates. NULL if there is no
// memory.
void *rk_commons_add(rk_commons *commons, uint64_t key, size_t size);

void rk_commons_close(rk_commons *commons);
