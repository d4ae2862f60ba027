// Kernels that give each element a thread: map and random.
#include "runtime/device/cuda/elements.cuh"

#include "runtime/base/random.h"

static __device__ double apply(rk_formula formula, double a, double b, double c, double p,
                               double q) {
    switch (formula) {
#define APPLY(name, label, operands, expression)                                                   \
    case RK_##name:                                                                                \
        return (expression);
        RK_FORMULAS(APPLY)
#undef APPLY
    }
    return NAN;
}

static __global__ void map(rk_map_launch call) {
    FOR_EACH_ITEM(i, call.count) {
        double a = call.operands > 0 ? load(call.in[0], i) : 0;
        double b = call.operands > 1 ? load(call.in[1], i) : 0;
        double c = call.operands > 2 ? load(call.in[2], i) : 0;
        store(call.out, i, apply(call.formula, a, b, c, call.p, call.q));
    }
}

static __device__ int64_t &integer_at(const rk_walk &walk, int64_t index) {
    return static_cast<int64_t *>(walk.data)[offset_in(walk, index)];
}

static __global__ void map_exactly(rk_map_launch call) {
    FOR_EACH_ITEM(i, call.count) {
        int64_t a = integer_at(call.in[0], i);
        integer_at(call.out, i) = call.formula == RK_COPY
                                      ? a
                                      : rk_combine_i64(call.formula, a, integer_at(call.in[1], i));
    }
}

cudaError_t rk_launch_map(const rk_map_launch *call, cudaStream_t stream) {
    return launch_over(call->count, call->exact ? map_exactly : map, *call, stream);
}

static __global__ void draw(rk_random_launch call) {
    FOR_EACH_ITEM(i, call.count)
        store(call.out, i, rk_random_unit(call.key, call.first + i));
}

cudaError_t rk_launch_random(const rk_random_launch *call, cudaStream_t stream) {
    return launch_over(call->count, draw, *call, stream);
}
