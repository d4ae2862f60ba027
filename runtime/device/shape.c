#include "runtime/device/shape.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "runtime/device/half.h"

static const struct {
    const char *name;
    double epsilon;
} dtypes[RK_DTYPES] = {
    [RK_F32] = {"f32", FLT_EPSILON},
    [RK_F64] = {"f64", DBL_EPSILON},
    [RK_I32] = {"i32", 0},
    [RK_I64] = {"i64", 0},
    [RK_BF16] = {"bf16", 1.0 / (1 << RK_BF16_FRACTION)},
    [RK_F16] = {"f16", 1.0 / (1 << RK_F16_FRACTION)},
};

const char *rk_dtype_name(rk_dtype dtype) {
    return dtypes[dtype].name;
}

double rk_dtype_epsilon(rk_dtype dtype) {
    return dtypes[dtype].epsilon;
}

// Of a constant size, so that the copy is one instruction.
#define LOAD(type)                                                                                 \
    (*(type *)memcpy(&(type){0}, (const char *)values + index * sizeof(type), sizeof(type)))

double rk_dtype_load(rk_dtype dtype, const void *values, int64_t index) {
    switch (dtype) {
    case RK_F32:
        return LOAD(float);
    case RK_F64:
        return LOAD(double);
    case RK_BF16:
        return rk_half_value(RK_BF16_FRACTION, LOAD(uint16_t));
    case RK_F16:
        return rk_half_value(RK_F16_FRACTION, LOAD(uint16_t));
    case RK_I32:
        return LOAD(int32_t);
    default:
        return (double)LOAD(int64_t);
    }
}

rk_shape rk_shape_of_row(rk_shape shape) {
    rk_shape row = {0};
    for (int axis = 1; axis < shape.axes; axis++)
        row.extent[row.axes++] = shape.extent[axis];
    return row;
}

rk_shape rk_shape_of_rows(int64_t rows, rk_shape row) {
    rk_shape shape = RK_SHAPE(rows);
    for (int axis = 0; axis < row.axes && shape.axes < RK_MAX_AXES; axis++)
        shape.extent[shape.axes++] = row.extent[axis];
    return shape;
}

bool rk_shape_broadcast(rk_shape a, rk_shape b, rk_shape *result) {
    rk_shape longer = a.axes >= b.axes ? a : b;
    rk_shape shorter = a.axes >= b.axes ? b : a;
    for (int axis = 0; axis < shorter.axes; axis++) {
        int64_t *extent = &longer.extent[longer.axes - shorter.axes + axis];
        if (*extent == 1)
            *extent = shorter.extent[axis];
        else if (shorter.extent[axis] != 1 && shorter.extent[axis] != *extent)
            return false;
    }
    *result = longer;
    return true;
}

rk_label rk_shape_label(rk_shape shape) {
    rk_label label = {"["};
    for (int axis = 0; axis < shape.axes; axis++)
        rk_text_append(label.text, sizeof label.text, "%s%" PRId64, axis ? "," : "",
                       shape.extent[axis]);
    rk_text_append(label.text, sizeof label.text, "]");
    return label;
}
