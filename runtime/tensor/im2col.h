// What rk_unfold shares with the convolution.
#pragma once

#include "runtime/tensor/tensor.h"

// The shape that rk_unfold would give. Fails if the window cannot slide over the images.
bool rk_find_im2col_shape(rk_context *ctx, const rk_tensor *images, const rk_window *window,
                          rk_shape *patches);

// The transpose of rk_unfold, without history. The caller has made the shapes fit.
rk_status rk_fold_into(rk_context *ctx, rk_tensor *images, const rk_tensor *patches,
                       const rk_window *window);
