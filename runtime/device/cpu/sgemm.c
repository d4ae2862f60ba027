// The result is made in tiles that stay in registers. For that, a block of b is copied into panels
// of a tile's width, which stay in the L2 cache while the rows of a pass over them.
#include "runtime/device/cpu/sgemm.h"

#include "runtime/device/cpu/cpu.h"
#include "runtime/device/cpu/vector.h"

#ifdef __x86_64__

#include <immintrin.h>

#define WITH_FMA __attribute__((target("avx2,fma")))

enum { LANES = 8, CACHE_LINE = 64 };
enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES };
enum { STRIPS = 8, BLOCK_ROWS = STRIPS * TILE_ROWS, BLOCK_COLUMNS = 256, BLOCK_DEPTH = 256 };

typedef struct {
    const float *values;
    int64_t row_stride, column_stride; // one of them is 1
} matrix;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static matrix part_of(matrix whole, int64_t row, int64_t column) {
    whole.values += row * whole.row_stride + column * whole.column_stride;
    return whole;
}

WITH_FMA static inline __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Of eight values, those beyond `count` are not read, and are zero.
WITH_FMA static inline __m256 load_some(const float *values, int64_t first, int64_t count) {
    if (count >= LANES)
        return _mm256_loadu_ps(values + first);
    return count > 0 ? _mm256_maskload_ps(values + first, first_lanes(count)) : _mm256_setzero_ps();
}

// In pieces, since some processors take very long over a masked store.
WITH_FMA static inline void store_some(float *values, int64_t count, __m256 all) {
    if (count >= LANES) {
        _mm256_storeu_ps(values, all);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(all);
    if (count & 4) {
        _mm_storeu_ps(values, rest);
        rest = _mm256_extractf128_ps(all, 1);
    }
    for (int64_t i = count & 4; i < count;
         i++, rest = _mm_permute_ps(rest, _MM_SHUFFLE(0, 3, 2, 1)))
        _mm_store_ss(values + i, rest);
}

WITH_FMA static inline void transpose(__m256 rows[LANES]) {
    __m256 pairs[LANES];
    __m256 fours[LANES];
    RK_FOR_UNROLLED(i, LANES, 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    RK_FOR_UNROLLED(i, LANES, 2) {
        const int64_t first = i / 4 * 4 + i / 2 % 2;
        fours[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(1, 0, 1, 0));
        fours[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(3, 2, 3, 2));
    }
    RK_FOR_UNROLLED(i, LANES / 2, 1) {
        rows[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

static int64_t round_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit * unit;
}

// Panels are [column / TILE_COLUMNS][row][column % TILE_COLUMNS], padded with zeros to whole
// squares of eight.
static int64_t place_in_panels(int64_t depth, int64_t row, int64_t column) {
    return (column & -TILE_COLUMNS) * round_up(depth, LANES) + row * TILE_COLUMNS +
           (column & (TILE_COLUMNS - 1));
}

WITH_FMA static void pack_rows(float *panels, matrix b, int64_t depth, int64_t columns) {
    for (int64_t first = 0; first < depth; first += LANES)
        for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
            float *panel = panels + place_in_panels(depth, 0, column);
            for (int64_t row = first; row < least(first + LANES, depth); row++)
                RK_FOR_UNROLLED(i, TILE_COLUMNS, LANES)
                    _mm256_store_ps(
                        panel + row * TILE_COLUMNS + i,
                        load_some(b.values, row * b.row_stride + column + i, columns - column - i));
        }
}

WITH_FMA static void pack_columns(float *panels, matrix b, int64_t depth, int64_t columns) {
    for (int64_t column = 0; column < round_up(columns, TILE_COLUMNS); column += LANES)
        for (int64_t row = 0; row < depth; row += LANES) {
            __m256 square[LANES];
            RK_FOR_UNROLLED(i, LANES, 1)
                square[i] = load_some(b.values, (column + i) * b.column_stride + row,
                                      column + i < columns ? depth - row : 0);
            transpose(square);
            RK_FOR_UNROLLED(i, LANES, 1)
                _mm256_store_ps(panels + place_in_panels(depth, row + i, column), square[i]);
        }
}

// The columns of a transposed a lie far apart, and would keep evicting each other from the cache.
// So each tile's rows are copied to a strip, [column][row], which is padded to eight rows.
WITH_FMA static void pack_strips(float *strips, matrix a, int64_t rows, int64_t depth) {
    for (int64_t column = 0; column < depth; column++)
        for (int64_t row = 0, strip = 0; row < rows; row += TILE_ROWS, strip++)
            _mm256_store_ps(strips + (strip * depth + column) * LANES,
                            load_some(a.values, column * a.column_stride + row, rows - row));
}

// A part of the result, and the terms that it is to get.
typedef struct {
    float *out;
    int64_t row_stride, rows, columns, depth;
    bool adds; // to what earlier terms have left
} target;

// A row of tiles. `height` is a constant, and the target has that many rows, or one less.
WITH_FMA RK_INLINED void multiply_tiles(int height, target part, matrix a, const float *panels) {
    const float *rows[TILE_ROWS];
    RK_FOR_UNROLLED(row, height, 1) // a spare one repeats the last
        rows[row] = a.values + (row < height - 1 ? row : part.rows - 1) * a.row_stride;
    for (int64_t column = 0; column < part.columns; column += TILE_COLUMNS) {
        const float *panel = panels + place_in_panels(part.depth, 0, column);
        __m256 sums[TILE_ROWS][2];
        RK_FOR_UNROLLED(row, height, 1) {
            sums[row][0] = sums[row][1] = _mm256_setzero_ps();
            __builtin_prefetch(part.out +
                               (row < height - 1 ? row : part.rows - 1) * part.row_stride +
                               least(column + TILE_COLUMNS, part.columns) - 1);
        }
        RK_FOR_UNROLLED(i, part.depth, 1) {
            const __m256 left = _mm256_load_ps(panel + i * TILE_COLUMNS);
            const __m256 right = _mm256_load_ps(panel + i * TILE_COLUMNS + LANES);
            RK_FOR_UNROLLED(row, height, 1) {
                const __m256 factor = _mm256_set1_ps(rows[row][i * a.column_stride]);
                sums[row][0] = _mm256_fmadd_ps(factor, left, sums[row][0]);
                sums[row][1] = _mm256_fmadd_ps(factor, right, sums[row][1]);
            }
        }
        RK_FOR_UNROLLED(half, 2, 1) {
            const int64_t first = column + half * LANES;
            RK_FOR_UNROLLED(row, height, 1) {
                if (first >= part.columns || (row == height - 1 && row == part.rows))
                    break;
                float *out = part.out + row * part.row_stride + first;
                if (part.adds)
                    sums[row][half] += load_some(out, 0, part.columns - first);
                store_some(out, part.columns - first, sums[row][half]);
            }
        }
    }
}

WITH_FMA static void multiply_block(target block, matrix a, const float *panels, float *strips) {
    const bool in_strips = a.column_stride > BLOCK_ROWS;
    if (in_strips)
        pack_strips(strips, a, block.rows, block.depth);
    for (int64_t row = 0; row < block.rows; row += TILE_ROWS, strips += block.depth * LANES) {
        const matrix factors = in_strips ? (matrix){strips, 1, LANES} : part_of(a, row, 0);
        target part = block;
        part.out += row * block.row_stride;
        part.rows = least(block.rows - row, TILE_ROWS);
        if (part.rows > 4)
            multiply_tiles(TILE_ROWS, part, factors, panels);
        else if (part.rows > 2)
            multiply_tiles(4, part, factors, panels);
        else
            multiply_tiles(2, part, factors, panels);
    }
}

WITH_FMA static void multiply(float *out, matrix a, matrix b, const rk_product *product,
                              float *panels, float *strips) {
    for (int64_t column = 0; column < product->n; column += BLOCK_COLUMNS)
        for (int64_t first = 0; first < product->k; first += BLOCK_DEPTH) {
            target block = {.row_stride = product->n,
                            .columns = least(product->n - column, BLOCK_COLUMNS),
                            .depth = least(product->k - first, BLOCK_DEPTH),
                            .adds = first > 0};
            (product->transpose_b ? pack_columns : pack_rows)(panels, part_of(b, first, column),
                                                              block.depth, block.columns);
            for (int64_t row = 0; row < product->m; row += BLOCK_ROWS) {
                block.out = out + row * product->n + column;
                block.rows = least(product->m - row, BLOCK_ROWS);
                multiply_block(block, part_of(a, row, first), panels, strips);
            }
        }
}

bool rk_cpu_has_own_products(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static matrix matrix_of(const float *values, int64_t rows, int64_t columns, bool transposed) {
    return transposed ? (matrix){values, 1, rows} : (matrix){values, columns, 1};
}

rk_status rk_sgemm(rk_device *device, float *out, const float *a, const float *b,
                   const rk_product *product) {
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t k = product->k;
    const int64_t depth = round_up(least(k, BLOCK_DEPTH), LANES);
    const int64_t columns = round_up(least(n, BLOCK_COLUMNS), TILE_COLUMNS);
    const int64_t floats = depth * columns + depth * LANES * STRIPS;
    char *workspace = rk_heap_take(device->heap, floats * sizeof(float) + CACHE_LINE);
    if (!workspace)
        return rk_error_no_memory(&device->error);
    float *panels = (float *)(workspace + -(uintptr_t)workspace % CACHE_LINE);
    for (int64_t batch = 0; batch < product->batches; batch++)
        multiply(out + batch * m * n, matrix_of(a + batch * m * k, m, k, product->transpose_a),
                 matrix_of(b + batch * k * n, k, n, product->transpose_b), product, panels,
                 panels + depth * columns);
    rk_heap_give(workspace);
    return RK_OK;
}

#else

bool rk_cpu_has_own_products(void) {
    return false;
}

rk_status rk_sgemm(rk_device *device, float *out, const float *a, const float *b,
                   const rk_product *product) {
    (void)out, (void)a, (void)b, (void)product;
    return rk_error_set(&device->error, RK_UNSUPPORTED, "this processor has no AVX2");
}

#endif
