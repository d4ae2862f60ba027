// Layers that bring about what an ordinary model meets only by chance: an unused parameter, an
// overflow, running out of memory, and a generator of each rank's own. Each takes [rows, ..., dim]
// and keeps that shape.
#pragma once

#include "harness/case/case.h"

// Adds a linear layer's output to one sample in `period`, and leaves that layer out of a call that
// has none of them. If `has_idle_layer`, a second one is never called. That keeps every rank from
// reducing its bucket, and all later ones, until backward has ended.
rk_module *rk_rare_branch(rk_context *ctx, int64_t dim, int period, bool has_idle_layer);

enum { RK_OVERFLOWING_STEP = 1 };

// The identity, with a weight whose gradient is infinite in that step. It works position
// by position.
rk_module *rk_overflowing_layer(rk_context *ctx, int64_t dim);
bool rk_is_overflowing_layer(const rk_module *layer);

enum { RK_WORKSPACE_PER_ROW = 1 << 20 };

// The identity. In the first `steps` steps it takes that many bytes for each row, and frees them
// again.
rk_module *rk_workspace_layer(rk_context *ctx, int steps);

// The identity, with a generator of this key. The reference cannot follow draws that differ by
// rank, so it makes none, and only fails if a checkpoint has given it another rank's generator.
rk_module *rk_keyed_layer(rk_context *ctx, uint64_t key);
