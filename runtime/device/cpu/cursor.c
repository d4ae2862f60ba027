#include "runtime/device/cpu/cursor.h"

#include <math.h>

#include "runtime/device/memory.h"

void rk_cursor_open(rk_cursor *cursor, const rk_view *view) {
    *cursor = (rk_cursor){.data = rk_view_address(view), .dtype = view->dtype, .extent = {1}};
    for (int axis = view->shape.axes - 1; axis >= 0; axis--) {
        int64_t extent = view->shape.extent[axis];
        int inner = cursor->axes - 1;
        if (extent == 1)
            continue;
        if (inner >= 0 && view->stride[axis] == cursor->stride[inner] * cursor->extent[inner]) {
            cursor->extent[inner] *= extent;
        } else {
            cursor->extent[cursor->axes] = extent;
            cursor->stride[cursor->axes++] = view->stride[axis];
        }
    }
}

// Takes up to `wanted` elements along the innermost axis. Returns how many, and where they start.
static int next_run(rk_cursor *cursor, int wanted, int64_t *start) {
    int64_t left_in_row = cursor->extent[0] - cursor->index[0];
    int run = left_in_row < wanted ? (int)left_in_row : wanted;
    *start = cursor->position;
    cursor->index[0] += run;
    cursor->position += run * cursor->stride[0];
    for (int axis = 0; axis + 1 < cursor->axes && cursor->index[axis] == cursor->extent[axis];
         axis++) {
        cursor->position += cursor->stride[axis + 1] - cursor->extent[axis] * cursor->stride[axis];
        cursor->index[axis] = 0;
        cursor->index[axis + 1]++;
    }
    return run;
}

static double saturate(double value, double lowest, double highest) {
    return isnan(value) ? 0 : fmin(fmax(value, lowest), highest);
}

#define FOR_EACH_ELEMENT(type, statement)                                                          \
    for (int done = 0, run = 0; done < count; done += run) {                                       \
        int64_t start = 0;                                                                         \
        run = next_run(cursor, count - done, &start);                                              \
        for (int64_t i = 0, stride = cursor->stride[0]; i < run; i++) {                            \
            type *element = (type *)cursor->data + start + i * stride;                             \
            statement;                                                                             \
        }                                                                                          \
    }

void rk_cursor_load(rk_cursor *cursor, double *values, int count) {
    switch (cursor->dtype) {
    case RK_F32:
        FOR_EACH_ELEMENT(float, values[done + i] = *element)
        break;
    case RK_F64:
        FOR_EACH_ELEMENT(double, values[done + i] = *element)
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t, values[done + i] = *element)
        break;
    default:
        FOR_EACH_ELEMENT(int64_t, values[done + i] = (double)*element)
    }
}

void rk_cursor_store(rk_cursor *cursor, const double *values, int count) {
    const double largest_i64 = 0x1.fffffffffffffp62; // the last double below 2^63
    switch (cursor->dtype) {
    case RK_F32:
        FOR_EACH_ELEMENT(float, *element = (float)values[done + i])
        break;
    case RK_F64:
        FOR_EACH_ELEMENT(double, *element = values[done + i])
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t,
                         *element = (int32_t)saturate(values[done + i], INT32_MIN, INT32_MAX))
        break;
    default:
        FOR_EACH_ELEMENT(int64_t,
                         *element = (int64_t)saturate(values[done + i], -0x1p63, largest_i64))
    }
}

void rk_cursor_load_i64(rk_cursor *cursor, int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, values[done + i] = *element)
}

void rk_cursor_store_i64(rk_cursor *cursor, const int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, *element = values[done + i])
}
