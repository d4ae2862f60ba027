// Kernels that stream through their operands: map, reduce and random.
#include "runtime/base/random.h"
#include "runtime/device/arithmetic.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"

static void apply(const rk_map_call *call, double *restrict out, double in[3][RK_CHUNK],
                  int count) {
    const double p = call->p;
    const double q = call->q;
    switch (call->formula) {
#define APPLY(name, label, operands, expression)                                                   \
    case RK_##name:                                                                                \
        for (int i = 0; i < count; i++) {                                                          \
            const double a __attribute__((unused)) = (operands) > 0 ? in[0][i] : 0;                \
            const double b __attribute__((unused)) = (operands) > 1 ? in[1][i] : 0;                \
            const double c __attribute__((unused)) = (operands) > 2 ? in[2][i] : 0;                \
            out[i] = (expression);                                                                 \
        }                                                                                          \
        break;
        RK_FORMULAS(APPLY)
#undef APPLY
    }
}

static void map_i64(const rk_map_call *call, rk_cursor *out, rk_cursor *in) {
    int64_t a[RK_CHUNK];
    int64_t b[RK_CHUNK];
    for (int64_t left = rk_shape_count(call->out.shape); left > 0; left -= RK_CHUNK) {
        int count = rk_chunk_of(left);
        rk_cursor_load_i64(&in[0], a, count);
        if (call->formula != RK_COPY) {
            rk_cursor_load_i64(&in[1], b, count);
            for (int i = 0; i < count; i++)
                a[i] = rk_combine_i64(call->formula, a[i], b[i]);
        }
        rk_cursor_store_i64(out, a, count);
    }
}

rk_status rk_cpu_map(rk_device *device, const rk_map_call *call) {
    (void)device;
    int operands = rk_formula_operands(call->formula);
    rk_cursor out;
    rk_cursor in[3];
    rk_cursor_open(&out, &call->out);
    for (int i = 0; i < operands; i++)
        rk_cursor_open(&in[i], &call->in[i]);
    if (rk_is_exact_in_i64(call)) {
        map_i64(call, &out, in);
        return RK_OK;
    }

    double inputs[3][RK_CHUNK];
    double results[RK_CHUNK];
    for (int64_t left = rk_shape_count(call->out.shape); left > 0; left -= RK_CHUNK) {
        int count = rk_chunk_of(left);
        for (int i = 0; i < operands; i++)
            rk_cursor_load(&in[i], inputs[i], count);
        apply(call, results, inputs, count);
        rk_cursor_store(&out, results, count);
    }
    return RK_OK;
}

static double combine(rk_reduction how, double total, const double *values, int count) {
    if (how == RK_SUM) // by far the commonest, so it gets a loop without a branch
        for (int i = 0; i < count; i++)
            total += values[i];
    else
        for (int i = 0; i < count; i++)
            total = rk_reduction_step(how, total, values[i]);
    return total;
}

rk_status rk_cpu_reduce(rk_device *device, rk_reduction how, const rk_view *out,
                        const rk_view *in) {
    (void)device;
    int64_t outputs = rk_shape_count(out->shape);
    int64_t run = rk_shape_count(in->shape) / outputs;
    rk_cursor reader;
    rk_cursor writer;
    rk_cursor_open(&reader, in);
    rk_cursor_open(&writer, out);

    double values[RK_CHUNK];
    for (int64_t i = 0; i < outputs; i++) {
        double total = rk_reduction_start(how);
        for (int64_t left = run; left > 0; left -= RK_CHUNK) {
            rk_cursor_load(&reader, values, rk_chunk_of(left));
            total = combine(how, total, values, rk_chunk_of(left));
        }
        rk_cursor_store(&writer, &total, 1);
    }
    return RK_OK;
}

rk_status rk_cpu_random(rk_device *device, const rk_view *out, uint64_t key, uint64_t first) {
    (void)device;
    rk_cursor writer;
    rk_cursor_open(&writer, out);
    double values[RK_CHUNK];
    for (int64_t left = rk_shape_count(out->shape); left > 0; left -= RK_CHUNK) {
        for (int i = 0; i < rk_chunk_of(left); i++)
            values[i] = rk_random_unit(key, first++);
        rk_cursor_store(&writer, values, rk_chunk_of(left));
    }
    return RK_OK;
}
