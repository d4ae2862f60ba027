// The CPU device with rounding noise: the kernels that do arithmetic, each followed by a nudge.
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/cpu.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/vector.h"
#include "runtime/device/memory.h"

typedef struct {
    rk_kernels kernels;
    rk_rounding_noise *noise;
} noisy_state;

// Each of `count` values takes one bit of a draw.
#define SHAKE(values)                                                                              \
    for (int first = 0; first < count; first += 64) {                                              \
        const uint64_t bits = rk_random_bits(rng->key, rng->counter++);                            \
        RK_FOR_LANES(i, count - first < 64 ? count - first : 64)                                   \
            (values)[first + i] = (__typeof__(*(values)))((values)[first + i] *                    \
                                                          (bits >> i & 1 ? 1 - unit : 1 + unit));  \
    }

RK_VECTORIZED static void shake(rk_cursor *cursor, int count, double unit, rk_rng *rng) {
    float *own = rk_cursor_borrow_f32(cursor, count);
    if (own) {
        SHAKE(own)
        return;
    }
    double values[RK_CHUNK];
    rk_cursor writer = *cursor;
    rk_cursor_load(cursor, values, count);
    SHAKE(values)
    rk_cursor_store(&writer, values, count);
}

static rk_status nudge(rk_device *device, const rk_view *result, rk_status status) {
    if (status != RK_OK || !rk_dtype_is_floating(result->dtype))
        return status;
    rk_rounding_noise *noise = ((noisy_state *)device->state)->noise;
    double unit = (noise->mirrored ? -1 : 1) * rk_dtype_epsilon(result->dtype);
    rk_cursor cursor;
    rk_cursor_open(&cursor, result);
    for (int64_t left = rk_shape_count(result->shape); left > 0; left -= RK_CHUNK)
        shake(&cursor, rk_chunk_of(left), unit, &noise->rng);
    return RK_OK;
}

static rk_status map(rk_device *device, const rk_map_call *call) {
    rk_status status = rk_cpu_kernels.map(device, call);
    bool exact = call->formula == RK_FILL ||
                 (call->formula == RK_COPY &&
                  (!rk_dtype_is_half(call->out.dtype) || call->in[0].dtype == call->out.dtype));
    return exact ? status : nudge(device, &call->out, status);
}

static bool sums_naively(const rk_device *device, const rk_view *out) {
    return ((const noisy_state *)device->state)->noise->sums_naively && out->dtype == RK_F32;
}

static void naive_sum(const rk_view *out, const rk_view *in) {
    float *totals = rk_view_address(out);
    int64_t outputs = rk_shape_count(out->shape);
    int64_t run = rk_shape_count(in->shape) / outputs;
    rk_cursor reader;
    rk_cursor_open(&reader, in);
    double terms[RK_CHUNK];
    for (int64_t i = 0; i < outputs; i++) {
        totals[i] = 0;
        for (int64_t left = run; left > 0; left -= RK_CHUNK) {
            rk_cursor_load(&reader, terms, rk_chunk_of(left));
            for (int term = 0; term < rk_chunk_of(left); term++)
                totals[i] += (float)terms[term];
        }
    }
}

static rk_status reduce(rk_device *device, rk_reduction how, const rk_view *out,
                        const rk_view *in) {
    if (how != RK_SUM || !sums_naively(device, out))
        return nudge(device, out, rk_cpu_kernels.reduce(device, how, out, in));
    naive_sum(out, in);
    return nudge(device, out, RK_OK);
}

// From the last term to the first. BLAS may go the other way just as naively, and then it would
// make the same roundings whatever the nudges.
RK_VECTORIZED static void naive_product(float *out, const float *a, const float *b,
                                        const rk_product *product) {
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t k = product->k;
    memset(out, 0, m * n * sizeof *out);
    for (int64_t i = k - 1; i >= 0; i--)
        for (int64_t row = 0; row < m; row++) {
            const float factor = a[product->transpose_a ? i * m + row : row * k + i];
            if (product->transpose_b)
                RK_FOR_LANES(column, n)
                    out[row * n + column] += factor * b[column * k + i];
            else
                RK_FOR_LANES(column, n)
                    out[row * n + column] += factor * b[i * n + column];
        }
}

static rk_status matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product) {
    if (product->k == 0 || !sums_naively(device, out))
        return nudge(device, out, rk_cpu_kernels.matmul(device, out, a, b, product));
    for (int64_t batch = 0; batch < product->batches; batch++)
        naive_product((float *)rk_view_address(out) + batch * product->m * product->n,
                      (const float *)rk_view_address(a) + batch * product->m * product->k,
                      (const float *)rk_view_address(b) + batch * product->k * product->n, product);
    return nudge(device, out, RK_OK);
}

static rk_status fold(rk_device *device, const rk_view *images, const rk_view *patches,
                      const rk_window *window) {
    return nudge(device, images, rk_cpu_kernels.fold(device, images, patches, window));
}

static rk_status put(rk_device *device, const rk_view *table, const rk_view *rows,
                     const rk_view *indices, const rk_lookup *lookup) {
    return nudge(device, table, rk_cpu_kernels.put(device, table, rows, indices, lookup));
}

static rk_status open_noisy(rk_device *device, int rank, void *noise) {
    noisy_state *state = malloc(sizeof *state);
    if (!state)
        return rk_error_no_memory(&device->error);
    *state = (noisy_state){.kernels = rk_cpu_kernels, .noise = noise};
    state->kernels.map = map;
    state->kernels.reduce = reduce;
    state->kernels.matmul = matmul;
    state->kernels.fold = fold;
    state->kernels.put = put;

    rk_status status = rk_cpu_driver().open(device, rank, NULL);
    device->kernels = &state->kernels;
    device->state = state;
    return status;
}

static void close_noisy(rk_device *device) {
    free(device->state);
}

rk_driver rk_noisy_cpu_driver(rk_rounding_noise *noise) {
    return (rk_driver){.open = open_noisy, .close = close_noisy, .settings = noise};
}
