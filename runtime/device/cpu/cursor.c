#include "runtime/device/cpu/cursor.h"

#include "runtime/device/arithmetic.h"

void rk_cursor_open(rk_cursor *cursor, const rk_view *view) {
    *cursor = (rk_cursor){.walk = rk_walk_of(view)};
}

// Takes up to `wanted` elements along the innermost axis. Returns how many, and where they start.
static int next_run(rk_cursor *cursor, int wanted, int64_t *start) {
    const rk_walk *walk = &cursor->walk;
    int64_t left_in_row = walk->extent[0] - cursor->index[0];
    int run = left_in_row < wanted ? (int)left_in_row : wanted;
    *start = cursor->position;
    cursor->index[0] += run;
    cursor->position += run * walk->stride[0];
    for (int axis = 0; axis + 1 < walk->axes && cursor->index[axis] == walk->extent[axis]; axis++) {
        cursor->position += walk->stride[axis + 1] - walk->extent[axis] * walk->stride[axis];
        cursor->index[axis] = 0;
        cursor->index[axis + 1]++;
    }
    return run;
}

#define FOR_EACH_ELEMENT(type, statement)                                                          \
    for (int done = 0, run = 0; done < count; done += run) {                                       \
        int64_t start = 0;                                                                         \
        run = next_run(cursor, count - done, &start);                                              \
        for (int64_t i = 0, stride = cursor->walk.stride[0]; i < run; i++) {                       \
            type *element = (type *)cursor->walk.data + start + i * stride;                        \
            statement;                                                                             \
        }                                                                                          \
    }

void rk_cursor_load(rk_cursor *cursor, double *values, int count) {
    switch (cursor->walk.dtype) {
    case RK_F32:
        FOR_EACH_ELEMENT(float, values[done + i] = *element)
        break;
    case RK_F64:
        FOR_EACH_ELEMENT(double, values[done + i] = *element)
        break;
    case RK_BF16:
        FOR_EACH_ELEMENT(uint16_t, values[done + i] = rk_half_value(RK_BF16_FRACTION, *element))
        break;
    case RK_F16:
        FOR_EACH_ELEMENT(uint16_t, values[done + i] = rk_half_value(RK_F16_FRACTION, *element))
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t, values[done + i] = *element)
        break;
    default:
        FOR_EACH_ELEMENT(int64_t, values[done + i] = (double)*element)
    }
}

void rk_cursor_store(rk_cursor *cursor, const double *values, int count) {
    switch (cursor->walk.dtype) {
    case RK_F32:
        FOR_EACH_ELEMENT(float, *element = (float)values[done + i])
        break;
    case RK_F64:
        FOR_EACH_ELEMENT(double, *element = values[done + i])
        break;
    case RK_BF16:
        FOR_EACH_ELEMENT(uint16_t, *element = rk_round_to_half(RK_BF16_FRACTION, values[done + i]))
        break;
    case RK_F16:
        FOR_EACH_ELEMENT(uint16_t, *element = rk_round_to_half(RK_F16_FRACTION, values[done + i]))
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t, *element = rk_round_to_i32(values[done + i]))
        break;
    default:
        FOR_EACH_ELEMENT(int64_t, *element = rk_round_to_i64(values[done + i]))
    }
}

void rk_cursor_load_i64(rk_cursor *cursor, int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, values[done + i] = *element)
}

void rk_cursor_store_i64(rk_cursor *cursor, const int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, *element = values[done + i])
}
