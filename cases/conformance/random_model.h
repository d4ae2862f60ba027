// A small model with some traits, whose sizes, layers and options the seed draws.
#pragma once

#include "cases/conformance/traits.h"
#include "harness/case/case.h"

// Fills in the scenario's model, its loss, and the shapes of its data. The draws do not depend on
// the topology, so a failure can be followed to a smaller one. But float16 adds a layer that
// overflows, and a memory budget one that runs out of it.
void rk_draw_model(rk_context *ctx, rk_scenario *scenario, rk_traits traits, rk_rng *rng);
