// Kernels that give each element a value of its own: map and random.
#include "runtime/base/random.h"
#include "runtime/device/arithmetic.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/map_f32.h"
#include "runtime/device/cpu/vector.h"

// One formula over the arrays `in_a`, `in_b` and `in_c`.
#define APPLY(name, label, operands, expression)                                                   \
    case RK_##name:                                                                                \
        RK_FOR_LANES(i, count) {                                                                   \
            const double a __attribute__((unused)) = (operands) > 0 ? in_a[i] : 0;                 \
            const double b __attribute__((unused)) = (operands) > 1 ? in_b[i] : 0;                 \
            const double c __attribute__((unused)) = (operands) > 2 ? in_c[i] : 0;                 \
            out[i] = (expression);                                                                 \
        }                                                                                          \
        break;

RK_VECTORIZED static void apply(const rk_map_call *call, double *out, const double *in_a,
                                const double *in_b, const double *in_c, int count) {
    const double p = call->p;
    const double q = call->q;
    switch (call->formula) { RK_FORMULAS(APPLY) }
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

static void map_any(const rk_map_call *call, int operands) {
    rk_cursor out;
    rk_cursor in[3];
    rk_cursor_open(&out, &call->out);
    for (int i = 0; i < operands; i++)
        rk_cursor_open(&in[i], &call->in[i]);
    if (rk_is_exact_in_i64(call)) {
        map_i64(call, &out, in);
        return;
    }

    double inputs[3][RK_CHUNK];
    double results[RK_CHUNK];
    for (int64_t left = rk_shape_count(call->out.shape); left > 0; left -= RK_CHUNK) {
        int count = rk_chunk_of(left);
        for (int i = 0; i < operands; i++)
            rk_cursor_load(&in[i], inputs[i], count);
        apply(call, results, inputs[0], inputs[1], inputs[2], count);
        rk_cursor_store(&out, results, count);
    }
}

rk_status rk_cpu_map(rk_device *device, const rk_map_call *call) {
    (void)device;
    int operands = rk_formula_operands(call->formula);
    bool is_f32 = call->out.dtype == RK_F32;
    for (int i = 0; i < operands; i++)
        is_f32 = is_f32 && call->in[i].dtype == RK_F32;
    (is_f32 ? rk_map_f32 : map_any)(call, operands);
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
