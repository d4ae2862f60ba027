// Topologies that nobody chose.
#pragma once

#include "harness/case/case.h"

// Of up to 32 ranks. Of the optional keys it may have those given, but never `mem`.
rk_topology rk_test_random_topology(rk_rng *rng, unsigned keys);
