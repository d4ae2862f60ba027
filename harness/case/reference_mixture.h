// The reference's mixture of experts. It has no dispatch: every expert runs on every token, and a
// mask says which outputs count. Its auxiliary loss is a plain term of the objective.
#pragma once

#include "runtime/nn/module.h"

typedef struct rk_dense_mixtures rk_dense_mixtures;

// Takes over the forward of every mixture layer in the model.
rk_dense_mixtures *rk_make_mixtures_dense(rk_context *ctx, rk_module *model);

// After a step's forward on `sequences` rows: `loss` plus the layers' weighted auxiliary losses. It
// also sets their buffers, as the end of a step does.
rk_tensor *rk_balance_dense_mixtures(rk_context *ctx, rk_dense_mixtures *mixtures, rk_tensor *loss,
                                     int64_t sequences);
