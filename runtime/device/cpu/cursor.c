#include "runtime/device/cpu/cursor.h"

#include "runtime/device/arithmetic.h"
#include "runtime/device/cpu/vector.h"

void rk_cursor_open(rk_cursor *cursor, const rk_view *view) {
    cursor->walk = rk_walk_of(view);
    cursor->position = 0;
    memset(cursor->index, 0, sizeof cursor->index);
}

// Elements that two loops can visit.
typedef struct {
    int64_t start, rows, columns;
} block;

// Takes up to `wanted` elements: whole rows of the innermost axis if it can, or else part of one.
RK_INLINED block next_block(rk_cursor *cursor, int64_t wanted) {
    const rk_walk *walk = &cursor->walk;
    int64_t *index = cursor->index;
    block taken = {cursor->position, 1, walk->extent[0] - index[0]};
    if (taken.columns > wanted)
        taken.columns = wanted;
    if (walk->axes > 1 && index[0] == 0 && wanted >= 2 * walk->extent[0]) {
        taken.rows = wanted / walk->extent[0];
        if (taken.rows > walk->extent[1] - index[1])
            taken.rows = walk->extent[1] - index[1];
        index[1] += taken.rows - 1;
        cursor->position += (taken.rows - 1) * walk->stride[1];
    }
    index[0] += taken.columns;
    cursor->position += taken.columns * walk->stride[0];
    for (int axis = 0; axis + 1 < walk->axes && index[axis] == walk->extent[axis]; axis++) {
        cursor->position += walk->stride[axis + 1] - walk->extent[axis] * walk->stride[axis];
        index[axis] = 0;
        index[axis + 1]++;
    }
    return taken;
}

// Runs the statement with `element` pointing into the view, and `value` into `values`.
#define FOR_EACH_AT_STRIDE(type, column_stride, statement)                                         \
    for (int left = count; left > 0;) {                                                            \
        const block taken = next_block(cursor, left);                                              \
        const int64_t row_step = cursor->walk.stride[1];                                           \
        const int64_t step = (column_stride);                                                      \
        __typeof__(type) *row = (__typeof__(type) *)cursor->walk.data + taken.start;               \
        for (int64_t r = 0; r < taken.rows; r++, values += taken.columns)                          \
            RK_FOR_LANES(i, taken.columns) {                                                       \
                __typeof__(type) *element = row + r * row_step + i * step;                         \
                __typeof__(values) value = values + i;                                             \
                statement;                                                                         \
            }                                                                                      \
        left -= (int)(taken.rows * taken.columns);                                                 \
    }

#define FOR_EACH_ELEMENT(type, statement)                                                          \
    FOR_EACH_AT_STRIDE(type, cursor->walk.stride[0], statement)

// The same, with a loop of its own for elements that lie side by side.
#define FOR_EACH_QUICKLY(type, statement)                                                          \
    if (cursor->walk.stride[0] == 1)                                                               \
        FOR_EACH_AT_STRIDE(type, 1, statement)                                                     \
    else                                                                                           \
        FOR_EACH_ELEMENT(type, statement)

RK_VECTORIZED static void load(rk_cursor *cursor, double *values, int count) {
    switch (cursor->walk.dtype) {
    case RK_F32:
        FOR_EACH_QUICKLY(float, *value = *element)
        break;
    case RK_F64:
        FOR_EACH_QUICKLY(double, *value = *element)
        break;
    case RK_BF16:
        FOR_EACH_QUICKLY(uint16_t, *value = rk_half_value(RK_BF16_FRACTION, *element))
        break;
    case RK_F16:
        FOR_EACH_QUICKLY(uint16_t, *value = rk_half_value(RK_F16_FRACTION, *element))
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t, *value = *element)
        break;
    default:
        FOR_EACH_ELEMENT(int64_t, *value = (double)*element)
    }
}

RK_VECTORIZED static void store(rk_cursor *cursor, const double *values, int count) {
    switch (cursor->walk.dtype) {
    case RK_F32:
        FOR_EACH_QUICKLY(float, *element = (float)*value)
        break;
    case RK_F64:
        FOR_EACH_QUICKLY(double, *element = *value)
        break;
    case RK_BF16:
        FOR_EACH_QUICKLY(uint16_t, *element = rk_round_to_half(RK_BF16_FRACTION, *value))
        break;
    case RK_F16:
        FOR_EACH_QUICKLY(uint16_t, *element = rk_round_to_half(RK_F16_FRACTION, *value))
        break;
    case RK_I32:
        FOR_EACH_ELEMENT(int32_t, *element = rk_round_to_i32(*value))
        break;
    default:
        FOR_EACH_ELEMENT(int64_t, *element = rk_round_to_i64(*value))
    }
}

void rk_cursor_load(rk_cursor *cursor, double *values, int count) {
    load(cursor, values, count);
}

void rk_cursor_store(rk_cursor *cursor, const double *values, int count) {
    store(cursor, values, count);
}

void rk_cursor_load_i64(rk_cursor *cursor, int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, *value = *element)
}

void rk_cursor_store_i64(rk_cursor *cursor, const int64_t *values, int count) {
    FOR_EACH_ELEMENT(int64_t, *element = *value)
}

float *rk_cursor_borrow_f32(rk_cursor *cursor, int64_t count) {
    if (count > rk_cursor_adjacent_f32(cursor))
        return NULL;
    return (float *)cursor->walk.data + next_block(cursor, count).start;
}
