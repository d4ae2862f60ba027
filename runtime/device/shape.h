// Element types and shapes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/base/text.h"

typedef enum { RK_F32, RK_F64, RK_I32, RK_I64, RK_BF16, RK_F16, RK_DTYPES } rk_dtype;

const char *rk_dtype_name(rk_dtype dtype);

static inline bool rk_dtype_is_floating(rk_dtype dtype) {
    return dtype != RK_I32 && dtype != RK_I64;
}

static inline bool rk_dtype_is_half(rk_dtype dtype) {
    return dtype == RK_BF16 || dtype == RK_F16;
}

static inline size_t rk_dtype_size(rk_dtype dtype) {
    return dtype == RK_F64 || dtype == RK_I64 ? 8 : rk_dtype_is_half(dtype) ? 2 : 4;
}

// The spacing of the dtype's values just above 1; 0 for integers.
double rk_dtype_epsilon(rk_dtype dtype);

// Element `index` of an array in host memory, which need not be aligned.
double rk_dtype_load(rk_dtype dtype, const void *values, int64_t index);

enum { RK_MAX_AXES = 6 };

#define RK_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    int axes;
    int64_t extent[RK_MAX_AXES];
} rk_shape;

#define RK_SHAPE(...)                                                                              \
    ((rk_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define RK_SCALAR ((rk_shape){0})

// Whether the extents are not negative, and those above zero multiply to at most RK_MAX_ELEMENTS.
static inline bool rk_shape_is_valid(rk_shape shape) {
    if (shape.axes < 0 || shape.axes > RK_MAX_AXES)
        return false;
    int64_t count = 1;
    for (int axis = 0; axis < shape.axes; axis++) {
        int64_t extent = shape.extent[axis] ? shape.extent[axis] : 1;
        if (extent < 0 || __builtin_mul_overflow(count, extent, &count))
            return false;
    }
    return count <= RK_MAX_ELEMENTS;
}

// The number of elements, over axes [first, end) or over all.
static inline int64_t rk_shape_product(rk_shape shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= shape.extent[axis];
    return product;
}

static inline int64_t rk_shape_count(rk_shape shape) {
    return rk_shape_product(shape, 0, shape.axes);
}

static inline bool rk_shape_equal(rk_shape a, rk_shape b) {
    bool equal = a.axes == b.axes;
    for (int axis = 0; equal && axis < a.axes; axis++)
        equal = a.extent[axis] == b.extent[axis];
    return equal;
}

// [a, b, ...] to [b, ...], and back. `row` has fewer than RK_MAX_AXES axes.
rk_shape rk_shape_of_row(rk_shape shape);
rk_shape rk_shape_of_rows(int64_t rows, rk_shape row);

// The shape that both broadcast to, by NumPy's rules. False if there is none.
bool rk_shape_broadcast(rk_shape a, rk_shape b, rk_shape *result);

// "[2,3]".
rk_label rk_shape_label(rk_shape shape);
