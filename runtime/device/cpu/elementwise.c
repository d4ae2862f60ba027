// Kernels that give each element a value of its own: map and random.
#include "runtime/base/array.h"
#include "runtime/base/random.h"
#include "runtime/device/arithmetic.h"
#include "runtime/device/cpu/approximate.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/memory.h"

// One formula over the arrays `in_a`, `in_b` and `in_c`, of which `out` may be one.
#define APPLY(name, label, operands, expression)                                                   \
    case RK_##name:                                                                                \
        RK_FOR_LANES(i, count) {                                                                   \
            const double a __attribute__((unused)) = (operands) > 0 ? in_a[i] : 0;                 \
            const double b __attribute__((unused)) = (operands) > 1 ? in_b[i] : 0;                 \
            const double c __attribute__((unused)) = (operands) > 2 ? in_c[i] : 0;                 \
            out[i] = (__typeof__(*out))(expression);                                               \
        }                                                                                          \
        break;

RK_VECTORIZED static void apply(const rk_map_call *call, double *out, const double *in_a,
                                const double *in_b, const double *in_c, int count) {
    const double p = call->p;
    const double q = call->q;
    switch (call->formula) { RK_FORMULAS(APPLY) }
}

// A float32 result has no use for the C library's last digits.
#define exp rk_approximate_exp
#define tanh rk_approximate_tanh
#define erfc rk_approximate_erfc

RK_VECTORIZED static void apply_f32(const rk_map_call *call, float *out, const float *in_a,
                                    const float *in_b, const float *in_c, int64_t count) {
    const double p = call->p;
    const double q = call->q;
    switch (call->formula) { RK_FORMULAS(APPLY) }
}

#undef exp
#undef tanh
#undef erfc

static bool is_contiguous(const rk_view *view) {
    int64_t stride = 1;
    for (int axis = view->shape.axes - 1; axis >= 0; stride *= view->shape.extent[axis--])
        if (view->stride[axis] != stride && view->shape.extent[axis] != 1)
            return false;
    return true;
}

// A contiguous view is used where it lies. Any other goes through the buffer, a piece at a time.
typedef struct {
    float *own; // NULL unless it is contiguous
    rk_cursor cursor;
    float buffer[2 * RK_CHUNK];
} f32_stream;

static bool open_stream(f32_stream *stream, const rk_view *view) {
    stream->own = is_contiguous(view) ? (float *)view->memory->data + view->offset : NULL;
    if (!stream->own)
        rk_cursor_open(&stream->cursor, view);
    return stream->own;
}

static void map_f32(const rk_map_call *call, int operands) {
    f32_stream out;
    f32_stream in[3];
    bool in_one_piece = open_stream(&out, &call->out);
    for (int i = 0; i < operands; i++)
        in_one_piece &= open_stream(&in[i], &call->in[i]);
    const int64_t total = rk_shape_count(call->out.shape);
    const int64_t piece = in_one_piece ? total : RK_LENGTH(out.buffer);
    for (int64_t done = 0; done < total; done += piece) {
        const int64_t count = total - done < piece ? total - done : piece;
        float *results = out.own ? out.own + done : out.buffer;
        float *inputs[3] = {0};
        for (int i = 0; i < operands; i++) {
            inputs[i] = in[i].own                  ? in[i].own + done
                        : call->formula == RK_COPY ? results
                                                   : in[i].buffer;
            if (!in[i].own)
                rk_cursor_load_f32(&in[i].cursor, inputs[i], (int)count);
        }
        if (call->formula != RK_COPY || inputs[0] != results)
            apply_f32(call, results, inputs[0], inputs[1], inputs[2], count);
        if (!out.own)
            rk_cursor_store_f32(&out.cursor, results, (int)count);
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
    (is_f32 ? map_f32 : map_any)(call, operands);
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
