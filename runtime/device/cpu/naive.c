#include "runtime/device/cpu/naive.h"

#include <string.h>

#include "runtime/device/cpu/cursor.h"
#include "runtime/device/cpu/vector.h"
#include "runtime/device/memory.h"

enum { ROWS = 4, LANES = 8 }; // of the sums that a product keeps going at once

void rk_naive_sum(const rk_view *out, const rk_view *in) {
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
                RK_FOR_UNROLLED(r, ROWS, 1)
                    RK_FOR_LANES(lane, LANES)
                        sums[r][lane] += factors[r][i * step] * panel[i * LANES + lane];
            for (int r = 0; r < ROWS && row + r < m; r++)
                RK_FOR_LANES(lane, n - column < LANES ? n - column : LANES)
                    out[(row + r) * n + column + lane] = sums[r][lane];
        }
    }
}

rk_status rk_naive_matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                          const rk_product *product) {
    float *panel = rk_heap_take(device->heap, product->k * LANES * sizeof *panel);
    if (!panel)
        return rk_error_no_memory(&device->error);
    for (int64_t batch = 0; batch < product->batches; batch++)
        naive_product((float *)rk_view_address(out) + batch * product->m * product->n,
                      (const float *)rk_view_address(a) + batch * product->m * product->k,
                      (const float *)rk_view_address(b) + batch * product->k * product->n, product,
                      panel);
    rk_heap_give(panel);
    return RK_OK;
}
