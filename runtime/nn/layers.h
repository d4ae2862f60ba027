// The layers. Arithmetic, tensor names and layouts are PyTorch's.
#pragma once

#include "runtime/nn/module.h"

// [..., in] to [..., out].
rk_module *rk_linear(rk_context *ctx, int64_t in, int64_t out, bool bias);

// x times the transpose of `weight` [out, in], plus `bias` [out] if there is one.
rk_tensor *rk_apply_linear(rk_context *ctx, rk_tensor *x, rk_tensor *weight, rk_tensor *bias);

// [N, in, H, W] to [N, out, H', W'].
rk_module *rk_conv2d(rk_context *ctx, int64_t in, int64_t out, rk_window window, bool bias);

// i64 [...] to [..., dim].
rk_module *rk_embedding(rk_context *ctx, int64_t count, int64_t dim);

// Over the last axis. batchnorm.h has the other normalisation.
rk_module *rk_layernorm(rk_context *ctx, int64_t dim, double epsilon);

// Multi-head self-attention over [N, length, dim].
rk_module *rk_attention(rk_context *ctx, int64_t dim, int heads, bool causal);

// [..., dim] to [..., dim]: down(gelu(gate) * up). The child "gate_up" is one linear layer, whose
// first `hidden` outputs are the gate.
rk_module *rk_gated_mlp(rk_context *ctx, int64_t dim, int64_t hidden, bool bias);

// Adds to [N, length, dim] the sum of a table of rows and one of columns, kept in the child
// "weights", a parameter list.
rk_module *rk_axial_position(rk_context *ctx, int64_t rows, int64_t columns, int64_t dim);

// x plus the first `length` places of a grid of positions [rows, columns, dim].
rk_tensor *rk_add_positions(rk_context *ctx, rk_tensor *x, rk_tensor *grid);

// Parameters named "0", "1" and so on. The list keeps its own length and fetches by name, so that
// it works on a replica, where nothing is registered.
rk_module *rk_parameter_list(rk_context *ctx, const rk_shape *shapes, int count);
int rk_parameter_list_length(const rk_module *list);
rk_tensor *rk_parameter_list_at(rk_context *ctx, const rk_module *list, int index);

// In training, zeroes each element with this probability and scales up the rest. The mask follows
// from the module's key and each row's global number, so no topology changes it. Given a
// generator, the module draws from that instead.
rk_module *rk_dropout(rk_context *ctx, double probability);

rk_module *rk_relu_layer(rk_context *ctx);
rk_module *rk_gelu_layer(rk_context *ctx);
rk_module *rk_tanh_layer(rk_context *ctx);
rk_module *rk_flatten(rk_context *ctx);   // [N, ...] to [N, the rest]
rk_module *rk_mean_pool(rk_context *ctx); // [N, C, H, W] to [N, C]

// Telling the layers apart. A module that has been given another forward is none of them.

bool rk_is_linear(const rk_module *module);
bool rk_is_embedding(const rk_module *module);
bool rk_is_layernorm(const rk_module *module);
bool rk_is_gated_mlp(const rk_module *module);
bool rk_is_axial_position(const rk_module *module);
bool rk_is_dropout(const rk_module *module);
bool rk_is_activation(const rk_module *module);  // relu, gelu or tanh
int rk_attention_heads(const rk_module *module); // 0 if it is not attention
