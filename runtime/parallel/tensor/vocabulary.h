// Embedding and cross entropy over a vocabulary of which each member has an equal run of tokens.
#pragma once

#include "runtime/parallel/tensor/tensor.h"

// rk_take_rows from this member's rows of the table, with zeros for the others' tokens.
rk_tensor *rk_take_own_rows(rk_context *ctx, rk_group *group, rk_tensor *table, rk_tensor *tokens);

// The summed loss, alike on every member, from its own logits [..., tokens / members]. No member
// sees another's logits, and backward does not communicate. Half precision is taken to float32.
rk_tensor *rk_vocabulary_cross_entropy(rk_context *ctx, rk_group *group,
                                       const rk_tensor_steps *steps, double smoothing,
                                       rk_tensor *logits, rk_tensor *targets);
