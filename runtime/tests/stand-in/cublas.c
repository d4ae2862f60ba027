// Batched matrix products. Matrices are column-major.
#include <string.h>

#include <cublas_v2.h>

#include "runtime/device/half.h"
#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/handle.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"
#include "runtime/tests/stand-in/stream.h"

struct cublasContext {
    rk_handle_kind kind;
    int gpu;
    cudaStream_t stream;
    bool pedantic;
};

typedef struct {
    const void *start;
    cublasOperation_t op;
    int rows, columns;       // after `op`
    int64_t leading, stride; // in elements: between stored columns, and between batches
} matrices;

// c = alpha a b + beta c
typedef struct {
    rk_work work;
    matrices a, b, c;
    double alpha, beta;
    int batches, gpu;
    size_t element_bytes;
    rk_half_format format; // of two-byte elements
    bool pedantic;
} product;

static int stored_rows(const matrices *x) {
    return x->op == CUBLAS_OP_N ? x->rows : x->columns;
}

static int stored_columns(const matrices *x) {
    return x->op == CUBLAS_OP_N ? x->columns : x->rows;
}

static int64_t index_of(const matrices *x, int batch, int row, int column) {
    return batch * x->stride +
           (x->op == CUBLAS_OP_N ? row + column * x->leading : column + row * x->leading);
}

// TF32 keeps 10 of a float's 23 fraction bits.
static float float_input(const product *p, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= p->pedantic ? UINT32_MAX : UINT32_MAX << 13;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double double_input(const product *p, double value) {
    (void)p;
    return value;
}

// Sums from the last term to the first, so that the bits differ from a plain loop's.
#define DEFINE_ELEMENT(type)                                                                       \
    static void type##_element(const product *p, int batch, int row, int column) {                 \
        const type *a = p->a.start, *b = p->b.start;                                               \
        type sum = 0, *c = (type *)p->c.start + index_of(&p->c, batch, row, column);               \
        for (int i = p->alpha == 0 ? 0 : p->a.columns; i-- > 0;)                                   \
            sum += type##_input(p, a[index_of(&p->a, batch, row, i)]) *                            \
                   type##_input(p, b[index_of(&p->b, batch, i, column)]);                          \
        *c = (type)p->alpha * sum + (p->beta == 0 ? 0 : (type)p->beta * *c);                       \
    }
DEFINE_ELEMENT(float)
DEFINE_ELEMENT(double)

static float half_at(const product *p, const matrices *x, int batch, int row, int column) {
    return (float)rk_half_value(p->format,
                                ((const uint16_t *)x->start)[index_of(x, batch, row, column)]);
}

static void half_element(const product *p, int batch, int row, int column) {
    float sum = 0;
    for (int i = p->alpha == 0 ? 0 : p->a.columns; i-- > 0;)
        sum += half_at(p, &p->a, batch, row, i) * half_at(p, &p->b, batch, i, column);
    float kept = p->beta == 0 ? 0 : (float)p->beta * half_at(p, &p->c, batch, row, column);
    ((uint16_t *)p->c.start)[index_of(&p->c, batch, row, column)] =
        rk_round_to_half(p->format, (float)p->alpha * sum + kept);
}

static bool run_product(rk_work *work) {
    const product *p = (product *)work;
    rk_arena_open(p->gpu);
    for (int batch = 0; batch < p->batches; batch++)
        for (int column = 0; column < p->c.columns; column++)
            for (int row = 0; row < p->c.rows; row++)
                if (p->element_bytes == sizeof(uint16_t))
                    half_element(p, batch, row, column);
                else if (p->element_bytes == sizeof(float))
                    float_element(p, batch, row, column);
                else
                    double_element(p, batch, row, column);
    return true;
}

static bool is_valid(const matrices *x) {
    return (x->op == CUBLAS_OP_N || x->op == CUBLAS_OP_T) && x->rows >= 0 && x->columns >= 0 &&
           x->leading >= 1 && x->leading >= stored_rows(x);
}

// The bytes from the first element to the last, which must all be the GPU's.
static size_t checked_span(const product *p, const matrices *x, char name) {
    if (!x->rows || !x->columns)
        return 0;
    if (x->stride < 0)
        rk_violation("cuBLAS's %c has a negative stride, which is not modelled", name);
    int64_t last = index_of(x, p->batches - 1, x->rows - 1, x->columns - 1);
    size_t bytes = (size_t)(last + 1) * p->element_bytes;
    if (!rk_arena_holds(p->gpu, x->start, bytes) || (uintptr_t)x->start % p->element_bytes)
        rk_violation("cuBLAS's %c is not aligned and within an allocation of its GPU", name);
    return bytes;
}

// Batches may interleave, so long as they share no element.
static bool batches_overlap(const matrices *x, int batches) {
    for (int apart = 1; apart < batches; apart++) {
        int64_t columns = apart * x->stride / x->leading, rows = apart * x->stride % x->leading;
        if ((columns < stored_columns(x) && rows < stored_rows(x)) ||
            (columns + 1 < stored_columns(x) && x->leading - rows < stored_rows(x)))
            return true;
    }
    return false;
}

static void check_memory(const product *p) {
    size_t c_bytes = checked_span(p, &p->c, 'C');
    if (rk_ranges_overlap(p->c.start, c_bytes, p->a.start, checked_span(p, &p->a, 'A')) ||
        rk_ranges_overlap(p->c.start, c_bytes, p->b.start, checked_span(p, &p->b, 'B')))
        rk_violation("cuBLAS's C overlaps an input");
    if (batches_overlap(&p->c, p->batches))
        rk_violation("the batches of cuBLAS's C overlap");
}

static cublasStatus_t check(cublasHandle_t handle) {
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    rk_handle_check(handle, RK_CUBLAS_HANDLE);
    bool usable = !rk_process_status() && handle->gpu == rk_process_gpu();
    return usable ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

static cublasStatus_t multiply(cublasHandle_t handle, product what) {
    cublasStatus_t status = check(handle);
    if (status)
        return status;
    if (!is_valid(&what.a) || !is_valid(&what.b) || !is_valid(&what.c) || what.batches < 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (rk_stream_check_current(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (!what.c.rows || !what.c.columns || !what.batches)
        return CUBLAS_STATUS_SUCCESS;
    what.work.run = run_product;
    what.gpu = handle->gpu;
    what.pedantic = handle->pedantic;
    check_memory(&what);
    product *p = rk_zeroed(sizeof *p);
    *p = what;
    rk_stream_push(handle->stream, &p->work);
    return CUBLAS_STATUS_SUCCESS;
}

#define DEFINE_GEMM(name, type)                                                                    \
    cublasStatus_t name(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,     \
                        int m, int n, int k, const type *alpha, const type *a, int lda,            \
                        long long stride_a, const type *b, int ldb, long long stride_b,            \
                        const type *beta, type *c, int ldc, long long stride_c, int batches) {     \
        if (!alpha || !beta)                                                                       \
            return CUBLAS_STATUS_INVALID_VALUE;                                                    \
        return multiply(handle, (product){.a = {a, op_a, m, k, lda, stride_a},                     \
                                          .b = {b, op_b, k, n, ldb, stride_b},                     \
                                          .c = {c, CUBLAS_OP_N, m, n, ldc, stride_c},              \
                                          .alpha = *alpha,                                         \
                                          .beta = *beta,                                           \
                                          .batches = batches,                                      \
                                          .element_bytes = sizeof(type)});                         \
    }
DEFINE_GEMM(cublasSgemmStridedBatched, float)
DEFINE_GEMM(cublasDgemmStridedBatched, double)

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType_t type_a,
                                          int lda, long long stride_a, const void *b,
                                          cudaDataType_t type_b, int ldb, long long stride_b,
                                          const void *beta, void *c, cudaDataType_t type_c, int ldc,
                                          long long stride_c, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    if (!alpha || !beta)
        return CUBLAS_STATUS_INVALID_VALUE;
    if ((type_c != CUDA_R_16F && type_c != CUDA_R_16BF) || type_a != type_c || type_b != type_c ||
        compute != CUBLAS_COMPUTE_32F || algorithm != CUBLAS_GEMM_DEFAULT)
        rk_violation(
            "cublasGemmStridedBatchedEx is modelled only for one 16-bit type, summed in float32");
    return multiply(handle,
                    (product){.a = {a, op_a, m, k, lda, stride_a},
                              .b = {b, op_b, k, n, ldb, stride_b},
                              .c = {c, CUBLAS_OP_N, m, n, ldc, stride_c},
                              .alpha = *(const float *)alpha,
                              .beta = *(const float *)beta,
                              .batches = batches,
                              .element_bytes = sizeof(uint16_t),
                              .format = type_c == CUDA_R_16F ? RK_F16_FRACTION : RK_BF16_FRACTION});
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    if (!handle)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (rk_process_status())
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = rk_handle_new(RK_CUBLAS_HANDLE, sizeof **handle);
    (*handle)->gpu = rk_process_gpu();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    cublasStatus_t status = check(handle);
    if (handle && (!status || rk_process_status()))
        rk_handle_retire(handle);
    return status;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    cublasStatus_t status = check(handle);
    if (status)
        return status;
    if (rk_stream_check_current(stream))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    cublasStatus_t status = check(handle);
    if (status)
        return status;
    mode &= ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION; // there is none to disallow
    if (mode != CUBLAS_DEFAULT_MATH && mode != CUBLAS_PEDANTIC_MATH)
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->pedantic = mode == CUBLAS_PEDANTIC_MATH;
    return CUBLAS_STATUS_SUCCESS;
}
