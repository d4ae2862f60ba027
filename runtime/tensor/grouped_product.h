// One matrix product for each group of rows, as the experts of a mixture need.
#pragma once

#include "runtime/tensor/tensor.h"

// x [rows, k] has `rows_each[g]` rows for each group in turn, which may be 0. Each is multiplied by
// the transpose of its own matrix in `weights` [groups, n, k], and the result is [rows, n].
rk_tensor *rk_project_groups(rk_context *ctx, rk_tensor *x, rk_tensor *weights,
                             const int64_t *rows_each);
