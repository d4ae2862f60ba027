// The CPU device with rounding noise: the kernels that do arithmetic, each followed by a nudge.
#include <float.h>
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

enum { DRAW_BITS = 64, LANES = 8 };

// Each value takes one bit of a draw. Both factors are exact in float32, so the product is rounded
// once, just as if it were computed in double.
RK_VECTORIZED static void shake_f32(float *values, int64_t count, float unit, rk_rng *rng) {
    static const uint32_t masks[32] = {
#define FOUR(bit) 1U << (bit), 2U << (bit), 4U << (bit), 8U << (bit)
        FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)};
#undef FOUR
    const float down = 1 - unit;
    const float up = 1 + unit;
    uint64_t counter = rng->counter;
    for (; count >= DRAW_BITS; count -= DRAW_BITS, values += DRAW_BITS) {
        const uint64_t bits = rk_random_bits(rng->key, counter++);
        RK_FOR_LANES(i, 32) {
            values[i] *= (uint32_t)bits & masks[i] ? down : up;
            values[32 + i] *= (uint32_t)(bits >> 32) & masks[i] ? down : up;
        }
    }
    uint64_t bits = count > 0 ? rk_random_bits(rng->key, counter++) : 0;
    for (; count > 0; count -= 32, values += 32, bits >>= 32)
        RK_FOR_LANES(i, count < 32 ? count : 32)
            values[i] *= (uint32_t)bits & masks[i] ? down : up;
    rng->counter = counter;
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

// Columns [first, first + LANES) of b, as [k, LANES], with zeros past its last.
static void pack_panel(float *panel, const float *b, const rk_product *product, int64_t first) {
    const int64_t n = product->n;
    const int64_t k = product->k;
    const int64_t step = product->transpose_b ? 1 : n;
    if (n - first < LANES)
        memset(panel, 0, k * LANES * sizeof *panel);
    for (int64_t lane = 0; lane < LANES && first + lane < n; lane++) {
        const float *column = b + (first + lane) * (product->transpose_b ? k : 1);
        for (int64_t i = 0; i < k; i++)
            panel[i * LANES + lane] = column[i * step];
    }
}

// From the last term to the first. BLAS may go the other way just as naively, and then it would
// make the same roundings whatever the nudges. Each addition has to wait for the one before, so the
// sums of several rows and columns are kept going at once.
RK_VECTORIZED static void naive_product(float *out, const float *a, const float *b,
                                        const rk_product *product, float *panel) {
    enum { ROWS = 4 };
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t k = product->k;
    const int64_t step = product->transpose_a ? m : 1;
    for (int64_t column = 0; column < n; column += LANES) {
        pack_panel(panel, b, product, column);
        for (int64_t row = 0; row < m; row += ROWS) {
            const float *factors[ROWS];
            for (int r = 0; r < ROWS; r++) // past a's last row, that one again
                factors[r] = a + (row + r < m ? row + r : m - 1) * (product->transpose_a ? 1 : k);
            float sums[ROWS][LANES] = {0};
            for (int64_t i = k - 1; i >= 0; i--)
#pragma GCC unroll 4
                for (int r = 0; r < ROWS; r++)
                    RK_FOR_LANES(lane, LANES)
                        sums[r][lane] += factors[r][i * step] * panel[i * LANES + lane];
            for (int r = 0; r < ROWS && row + r < m; r++)
                RK_FOR_LANES(lane, n - column < LANES ? n - column : LANES)
                    out[(row + r) * n + column + lane] = sums[r][lane];
        }
    }
}

static rk_status matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product) {
    if (product->k == 0 || !sums_naively(device, out))
        return nudge(device, out, rk_cpu_kernels.matmul(device, out, a, b, product));
    float *panel = rk_heap_take(device->heap, product->k * LANES * sizeof *panel);
    if (!panel)
        return rk_error_no_memory(&device->error);
    for (int64_t batch = 0; batch < product->batches; batch++)
        naive_product((float *)rk_view_address(out) + batch * product->m * product->n,
                      (const float *)rk_view_address(a) + batch * product->m * product->k,
                      (const float *)rk_view_address(b) + batch * product->k * product->n, product,
                      panel);
    rk_heap_give(panel);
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
