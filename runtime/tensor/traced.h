// The tensor operations, as code outside this folder calls them: each call leaves its source line
// in the context, so that a race or a use of freed memory can say where it was.
#pragma once

#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/observe.h"
#include "runtime/tensor/ops.h"

static inline rk_context *rk_called_from(rk_context *ctx, const char *function, rk_location where) {
    ctx->call = (rk_call_site){function, where};
    return ctx;
}

#define RK_TRACED(function, ctx, ...)                                                              \
    (function)(rk_called_from(ctx, #function, RK_HERE), __VA_ARGS__)

// clang-format off
#define rk_add(...)               RK_TRACED(rk_add, __VA_ARGS__)
#define rk_add_in_place(...)      RK_TRACED(rk_add_in_place, __VA_ARGS__)
#define rk_backward(...)          RK_TRACED(rk_backward, __VA_ARGS__)
#define rk_backward_from(...)     RK_TRACED(rk_backward_from, __VA_ARGS__)
#define rk_cast(...)              RK_TRACED(rk_cast, __VA_ARGS__)
#define rk_concat(...)            RK_TRACED(rk_concat, __VA_ARGS__)
#define rk_convolve(...)          RK_TRACED(rk_convolve, __VA_ARGS__)
#define rk_copy_into(...)         RK_TRACED(rk_copy_into, __VA_ARGS__)
#define rk_copy_to(...)           RK_TRACED(rk_copy_to, __VA_ARGS__)
#define rk_expand(...)            RK_TRACED(rk_expand, __VA_ARGS__)
#define rk_fill(...)              RK_TRACED(rk_fill, __VA_ARGS__)
#define rk_free_storage(...)      RK_TRACED(rk_free_storage, __VA_ARGS__)
#define rk_gelu(...)              RK_TRACED(rk_gelu, __VA_ARGS__)
#define rk_item(...)              RK_TRACED(rk_item, __VA_ARGS__)
#define rk_log_softmax(...)       RK_TRACED(rk_log_softmax, __VA_ARGS__)
#define rk_map(...)               RK_TRACED(rk_map, __VA_ARGS__)
#define rk_map_into(...)          RK_TRACED(rk_map_into, __VA_ARGS__)
#define rk_matmul(...)            RK_TRACED(rk_matmul, __VA_ARGS__)
#define rk_matmul_transposed(...) RK_TRACED(rk_matmul_transposed, __VA_ARGS__)
#define rk_mean_to(...)           RK_TRACED(rk_mean_to, __VA_ARGS__)
#define rk_mul(...)               RK_TRACED(rk_mul, __VA_ARGS__)
#define rk_mul_add(...)           RK_TRACED(rk_mul_add, __VA_ARGS__)
#define rk_observe(...)           RK_TRACED(rk_observe, __VA_ARGS__)
#define rk_observe_rows(...)      RK_TRACED(rk_observe_rows, __VA_ARGS__)
#define rk_permute(...)           RK_TRACED(rk_permute, __VA_ARGS__)
#define rk_pick(...)              RK_TRACED(rk_pick, __VA_ARGS__)
#define rk_project(...)           RK_TRACED(rk_project, __VA_ARGS__)
#define rk_read(...)              RK_TRACED(rk_read, __VA_ARGS__)
#define rk_reduce_into(...)       RK_TRACED(rk_reduce_into, __VA_ARGS__)
#define rk_reduce_to(...)         RK_TRACED(rk_reduce_to, __VA_ARGS__)
#define rk_relu(...)              RK_TRACED(rk_relu, __VA_ARGS__)
#define rk_rsqrt(...)             RK_TRACED(rk_rsqrt, __VA_ARGS__)
#define rk_scale(...)             RK_TRACED(rk_scale, __VA_ARGS__)
#define rk_scale_in_place(...)    RK_TRACED(rk_scale_in_place, __VA_ARGS__)
#define rk_slice(...)             RK_TRACED(rk_slice, __VA_ARGS__)
#define rk_softmax(...)           RK_TRACED(rk_softmax, __VA_ARGS__)
#define rk_standardize(...)       RK_TRACED(rk_standardize, __VA_ARGS__)
#define rk_sub(...)               RK_TRACED(rk_sub, __VA_ARGS__)
#define rk_sum_to(...)            RK_TRACED(rk_sum_to, __VA_ARGS__)
#define rk_take_rows(...)         RK_TRACED(rk_take_rows, __VA_ARGS__)
#define rk_tanh(...)              RK_TRACED(rk_tanh, __VA_ARGS__)
#define rk_to(...)                RK_TRACED(rk_to, __VA_ARGS__)
#define rk_transfer_into(...)     RK_TRACED(rk_transfer_into, __VA_ARGS__)
#define rk_unfold(...)            RK_TRACED(rk_unfold, __VA_ARGS__)
#define rk_upcast(...)            RK_TRACED(rk_upcast, __VA_ARGS__)
#define rk_write(...)             RK_TRACED(rk_write, __VA_ARGS__)
// clang-format on
