#include "runtime/tests/stand-in/scenario.h"

#include <cublas_v2.h>

static cublasHandle_t handle_on(cudaStream_t stream) {
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    OK(cublasSetStream(handle, stream));
    return handle;
}

// c = a b, for a row and a column of length k.
static cublasStatus_t dot(cublasHandle_t handle, int k, const float *a, const float *b, float *c) {
    return cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, k, &(float){1}, a, 1,
                                     0, b, k, 0, &(float){0}, c, 1, 0, 1);
}

// [1 2 3; 4 5 6] [1 0; 0 1; 2 2], with each operand stored both ways, and one of them padded.
SCENARIO(matrices_are_column_major) {
    const double *a[] = {UPLOAD(double, 1, 4, 9, 2, 5, 9, 3, 6), UPLOAD(double, 1, 2, 3, 4, 5, 6)};
    const double *b[] = {UPLOAD(double, 1, 0, 2, 0, 1, 2), UPLOAD(double, 1, 0, 0, 1, 2, 2)};
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = handle_on(stream);
    for (cublasOperation_t op_a = CUBLAS_OP_N; op_a <= CUBLAS_OP_T; op_a++) {
        for (cublasOperation_t op_b = CUBLAS_OP_N; op_b <= CUBLAS_OP_T; op_b++) {
            double *c = on_device(4 * sizeof *c);
            OK(cublasDgemmStridedBatched(handle, op_a, op_b, 2, 2, 3, &(double){1}, a[op_a], 3, 0,
                                         b[op_b], op_b ? 2 : 3, 0, &(double){0}, c, 2, 0, 1));
            CHECK(HOLDS(c, stream, double, 7, 16, 8, 17));
        }
    }
    OK(cublasDestroy(handle));
}

SCENARIO(batches_may_interleave_and_share_an_input) {
    cudaStream_t stream = new_stream();
    float *c = UPLOAD(float, 1, 2, 3, 4), alpha = 2, beta = 100;
    OK(cublasSgemmStridedBatched(handle_on(stream), CUBLAS_OP_N, CUBLAS_OP_N, 1, 2, 1, &alpha,
                                 UPLOAD(float, 1, 2), 1, 1, UPLOAD(float, 3, 5), 1, 0, &beta, c, 2,
                                 1, 2));
    alpha = beta = 0;
    CHECK(HOLDS(c, new_stream(), float, 1, 2, 3, 4));
    CHECK(HOLDS(c, stream, float, 106, 212, 310, 420));
}

SCENARIO(only_pedantic_math_keeps_a_floats_bits) {
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = handle_on(stream);
    float *a = UPLOAD(float, 1 + 0x1p-10F + 0x1p-11F), *b = UPLOAD(float, 1), *c = on_device(8);
    OK(dot(handle, 1, a, b, c));
    OK(cublasSetMathMode(handle, CUBLAS_PEDANTIC_MATH));
    OK(dot(handle, 1, a, b, c + 1));
    CHECK(HOLDS(c, stream, float, 1 + 0x1p-10F, 1 + 0x1p-10F + 0x1p-11F));
}

SCENARIO(floats_are_summed_as_floats) {
    cudaStream_t stream = new_stream();
    float *c = on_device(4);
    OK(dot(handle_on(stream), 3, UPLOAD(float, 0x1p30F, 1, -0x1p30F), UPLOAD(float, 1, 1, 1), c));
    CHECK(HOLDS(c, stream, float, 0));
}

SCENARIO(leading_dimensions_are_checked_even_when_empty) {
    cublasHandle_t handle = handle_on(new_stream());
    const struct {
        int m, lda, ldb, ldc;
        cublasStatus_t expected;
    } cases[] = {
        {2, 2, 4, 2, CUBLAS_STATUS_SUCCESS},       {2, 1, 4, 2, CUBLAS_STATUS_INVALID_VALUE},
        {2, 2, 3, 2, CUBLAS_STATUS_INVALID_VALUE}, {2, 2, 4, 1, CUBLAS_STATUS_INVALID_VALUE},
        {0, 1, 4, 1, CUBLAS_STATUS_SUCCESS},       {0, 0, 4, 1, CUBLAS_STATUS_INVALID_VALUE},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK(cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_T, cases[i].m, 4, 3,
                                        &(float){1}, on_device(64), cases[i].lda, 0, on_device(64),
                                        cases[i].ldb, 0, &(float){0}, on_device(64), cases[i].ldc,
                                        0, 1) == cases[i].expected);
}

SCENARIO(a_handle_needs_its_gpu_and_a_stream) {
    float *x = on_device(4), *c = on_device(4);
    cublasHandle_t streamless, handle = handle_on(new_stream());
    OK(cublasCreate(&streamless));
    CHECK(dot(streamless, 1, x, x, c) == CUBLAS_STATUS_EXECUTION_FAILED);
    OK(cudaSetDevice(1));
    cudaStream_t foreign = new_stream();
    CHECK(dot(handle, 1, x, x, c) == CUBLAS_STATUS_EXECUTION_FAILED);
    OK(cudaSetDevice(0));
    CHECK(cublasSetStream(handle, foreign) == CUBLAS_STATUS_INVALID_VALUE);
}

SCENARIO(a_matrix_must_fit_its_allocation, .violation = "B is not aligned and within") {
    dot(handle_on(new_stream()), 2, on_device(8), on_device(7), on_device(4));
}

SCENARIO(the_result_must_not_overlap_an_input, .violation = "C overlaps an input") {
    float *x = on_device(8);
    dot(handle_on(new_stream()), 2, on_device(8), x, x + 1);
}

SCENARIO(results_must_not_overlap_each_other, .violation = "batches of cuBLAS's C overlap") {
    float *x = on_device(8);
    cublasSgemmStridedBatched(handle_on(new_stream()), CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 1,
                              &(float){1}, x, 2, 0, x, 1, 0, &(float){0}, on_device(64), 4, 3, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matrices_are_column_major),
        cmocka_unit_test(batches_may_interleave_and_share_an_input),
        cmocka_unit_test(only_pedantic_math_keeps_a_floats_bits),
        cmocka_unit_test(floats_are_summed_as_floats),
        cmocka_unit_test(leading_dimensions_are_checked_even_when_empty),
        cmocka_unit_test(a_handle_needs_its_gpu_and_a_stream),
        cmocka_unit_test(a_matrix_must_fit_its_allocation),
        cmocka_unit_test(the_result_must_not_overlap_an_input),
        cmocka_unit_test(results_must_not_overlap_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
