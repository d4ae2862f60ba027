// Reductions. Each keeps many totals going at once, since one alone waits for every addition.
#include "runtime/device/arithmetic.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/vector.h"

enum { LANES = 16 };

RK_INLINED void start(rk_reduction how, double *totals, int count) {
    RK_FOR_LANES(i, count)
        totals[i] = rk_reduction_start(how);
}

// Down the columns of a matrix, where it lies.
RK_INLINED void reduce_columns(rk_reduction how, rk_cursor *out, const rk_walk *in) {
    double totals[RK_CHUNK];
    for (int64_t first = 0; first < in->extent[1]; first += RK_CHUNK) {
        const int count = rk_chunk_of(in->extent[1] - first);
        start(how, totals, count);
        for (int64_t row = 0; row < in->extent[0]; row++) {
            const float *values = (const float *)in->data + row * in->stride[0] + first;
            RK_FOR_LANES(i, count)
                totals[i] = rk_reduction_step(how, totals[i], values[i]);
        }
        rk_cursor_store(out, totals, count);
    }
}

// As many runs at a time as a chunk holds.
RK_INLINED void reduce_short_runs(rk_reduction how, rk_cursor *out, rk_cursor *in, int64_t outputs,
                                  int run) {
    double totals[RK_CHUNK];
    double values[RK_CHUNK];
    const int most = RK_CHUNK / (run ? run : 1);
    for (int64_t left = outputs; left > 0; left -= most) {
        const int count = left < most ? (int)left : most;
        rk_cursor_load(in, values, count * run);
        start(how, totals, count);
        for (int term = 0; term < run; term++)
            RK_FOR_LANES(i, count)
                totals[i] = rk_reduction_step(how, totals[i], values[i * run + term]);
        rk_cursor_store(out, totals, count);
    }
}

// Lane i takes elements i, i + 16 and so on. `count` is a multiple of 16.
#define ADD_TO_LANES(values, count)                                                                \
    for (int64_t first = 0; first < (count); first += LANES)                                       \
        RK_FOR_UNROLLED(half, LANES, LANES / 2)                                                    \
            RK_FOR_LANES(i, LANES / 2)                                                             \
                lanes[half + i] =                                                                  \
                    rk_reduction_step(how, lanes[half + i], (values)[first + half + i]);

RK_INLINED double reduce_long_run(rk_reduction how, rk_cursor *in, int64_t run) {
    double lanes[LANES];
    double values[RK_CHUNK + LANES];
    start(how, lanes, LANES);
    for (int64_t left = run, count; left > 0; left -= count) {
        const int64_t adjacent = rk_cursor_adjacent_f32(in);
        count = (adjacent < left ? adjacent : left) / LANES * LANES;
        if (count > 0) {
            const float *own = rk_cursor_borrow_f32(in, count);
            ADD_TO_LANES(own, count)
        } else {
            count = rk_chunk_of(left);
            rk_cursor_load(in, values, (int)count);
            start(how, values + count, LANES);
            ADD_TO_LANES(values, count)
        }
    }
    const rk_reduction merge = how == RK_SUM_OF_SQUARES ? RK_SUM : how;
    for (int half = LANES / 2; half > 0; half /= 2)
        RK_FOR_LANES(i, half)
            lanes[i] = rk_reduction_step(merge, lanes[i], lanes[half + i]);
    return lanes[0];
}

RK_INLINED void reduce_as(rk_reduction how, rk_cursor *out, rk_cursor *in, int64_t outputs,
                          int64_t run) {
    const rk_walk *walk = &in->walk;
    if (walk->dtype == RK_F32 && walk->axes == 2 && walk->extent[0] == run &&
        walk->stride[1] == 1) {
        reduce_columns(how, out, walk);
    } else if (run < 4 * (int64_t)LANES) {
        reduce_short_runs(how, out, in, outputs, (int)run);
    } else {
        for (int64_t i = 0; i < outputs; i++)
            rk_cursor_store(out, &(double){reduce_long_run(how, in, run)}, 1);
    }
}

RK_VECTORIZED static void reduce(rk_reduction how, rk_cursor *out, rk_cursor *in, int64_t outputs,
                                 int64_t run) {
    // Each call has its own loops, which need not test `how`.
    switch (how) {
    case RK_SUM:
        reduce_as(RK_SUM, out, in, outputs, run);
        break;
    case RK_MAX:
        reduce_as(RK_MAX, out, in, outputs, run);
        break;
    case RK_MIN:
        reduce_as(RK_MIN, out, in, outputs, run);
        break;
    default:
        reduce_as(RK_SUM_OF_SQUARES, out, in, outputs, run);
    }
}

rk_status rk_cpu_reduce(rk_device *device, rk_reduction how, const rk_view *out,
                        const rk_view *in) {
    (void)device;
    const int64_t outputs = rk_shape_count(out->shape);
    rk_cursor reader;
    rk_cursor writer;
    rk_cursor_open(&reader, in);
    rk_cursor_open(&writer, out);
    reduce(how, &writer, &reader, outputs, rk_shape_count(in->shape) / outputs);
    return RK_OK;
}
