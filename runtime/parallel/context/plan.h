// Which of a model's layers run on pieces. For the trainer.
#pragma once

#include "runtime/parallel/context/context_parallel.h"

// Tells the layers apart, so it must come before anything replaces their forwards. `model` is NULL
// if its layers do not run in order, and then nothing is ever cut.
rk_context_parallel *rk_context_parallel_new(rk_context *ctx, rk_module *model, rk_group *group,
                                             rk_cp_method method, const rk_cp_steps *steps);

// Takes over the forwards of the layers that gather their input. It must come after whatever else
// replaces a forward, and before the model is replicated.
void rk_context_parallel_attach(rk_context_parallel *parallel);

// Until the scope closes, the model takes a piece of an input of this shape, but for its rows.
// Backward must run in that time too. Every pipeline stage must pass the same shape: a scalar's if
// it varies. Returns the input's cut, which is NULL if it stays whole.
const rk_sequence_cut *rk_cut_sequences(rk_context *ctx, rk_context_parallel *parallel,
                                        rk_shape input);

// The cut that the model's output has at present, or NULL.
const rk_sequence_cut *rk_output_cut(const rk_context_parallel *parallel);

// Whether some layer at present gathers the pieces of its input.
bool rk_gathers_pieces(const rk_context_parallel *parallel);
