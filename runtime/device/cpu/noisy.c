// The CPU device with rounding noise: the kernels that do arithmetic, each followed by a nudge.
#include <float.h>
#include <stdlib.h>

#include "runtime/device/cpu/cpu.h"
#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/naive.h"
#include "runtime/device/cpu/vector.h"
#include "runtime/device/memory.h"

typedef struct {
    rk_kernels kernels;
    rk_rounding_noise *noise;
} noisy_state;

enum { DRAW_BITS = 64, WORD_BITS = 32 };

// The counter has a word's width, or the shifts would take lanes twice as wide as the values.
RK_INLINED void shake_by_word(float *values, int count, uint32_t bits, float unit) {
#pragma omp simd
    for (int i = 0; i < count; i++)
        values[i] *= bits >> i & 1 ? 1 - unit : 1 + unit;
}

// Each value takes one bit of a draw. Both factors are exact in float32, so the product is rounded
// once, just as if it were computed in double.
RK_VECTORIZED static void shake_f32(float *values, int64_t count, float unit, rk_rng *rng) {
    for (; count >= DRAW_BITS; count -= DRAW_BITS, values += DRAW_BITS) {
        const uint64_t bits = rk_random_bits(rng->key, rng->counter++);
        shake_by_word(values, WORD_BITS, (uint32_t)bits, unit);
        shake_by_word(values + WORD_BITS, WORD_BITS, (uint32_t)(bits >> WORD_BITS), unit);
    }
    uint64_t bits = count > 0 ? rk_random_bits(rng->key, rng->counter++) : 0;
    for (; count > 0; count -= WORD_BITS, values += WORD_BITS, bits >>= WORD_BITS)
        shake_by_word(values, count < WORD_BITS ? (int)count : WORD_BITS, (uint32_t)bits, unit);
}

// The same for any dtype and layout.
RK_VECTORIZED static void shake(const rk_view *view, double unit, rk_rng *rng) {
    rk_cursor reader;
    rk_cursor_open(&reader, view);
    rk_cursor writer = reader;
    double values[RK_CHUNK];
    for (int64_t left = rk_shape_count(view->shape); left > 0; left -= RK_CHUNK) {
        const int count = rk_chunk_of(left);
        rk_cursor_load(&reader, values, count);
        for (int first = 0; first < count; first += DRAW_BITS) {
            const uint64_t bits = rk_random_bits(rng->key, rng->counter++);
            RK_FOR_LANES(i, count - first < DRAW_BITS ? count - first : DRAW_BITS)
                values[first + i] *= bits >> i & 1 ? 1 - unit : 1 + unit;
        }
        rk_cursor_store(&writer, values, count);
    }
}

// The number of the view's elements if they lie side by side, and otherwise 0.
static int64_t contiguous_count(const rk_view *view) {
    int64_t count = 1;
    for (int axis = view->shape.axes - 1; axis >= 0; count *= view->shape.extent[axis--])
        if (view->stride[axis] != count && view->shape.extent[axis] != 1)
            return 0;
    return count;
}

static rk_status nudge(rk_device *device, const rk_view *result, rk_status status) {
    if (status != RK_OK || !rk_dtype_is_floating(result->dtype))
        return status;
    rk_rounding_noise *noise = ((noisy_state *)device->state)->noise;
    const int64_t count = result->dtype == RK_F32 ? contiguous_count(result) : 0;
    if (count > 0)
        shake_f32(rk_view_address(result), count, noise->mirrored ? -FLT_EPSILON : FLT_EPSILON,
                  &noise->rng);
    else
        shake(result, (noise->mirrored ? -1 : 1) * rk_dtype_epsilon(result->dtype), &noise->rng);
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

static rk_status reduce(rk_device *device, rk_reduction how, const rk_view *out,
                        const rk_view *in) {
    if (how != RK_SUM || !sums_naively(device, out))
        return nudge(device, out, rk_cpu_kernels.reduce(device, how, out, in));
    rk_naive_sum(out, in);
    return nudge(device, out, RK_OK);
}

static rk_status matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product) {
    if (product->k == 0 || !sums_naively(device, out))
        return nudge(device, out, rk_cpu_kernels.matmul(device, out, a, b, product));
    return nudge(device, out, rk_naive_matmul(device, out, a, b, product));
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
