// The kernels, as C sees them. Each function queues its work on a stream of the current GPU, and
// is given at least one element to write. rk_kernels says what they compute.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "runtime/device/arithmetic.h"
#include "runtime/device/walk.h"

enum { RK_PARTIAL_RESULTS = 1 << 18 };

typedef struct {
    rk_walk out, in[3];
    int64_t count;
    rk_formula formula;
    int operands;
    bool exact; // as rk_is_exact_in_i64 says
    double p, q;
} rk_map_launch;

typedef struct {
    rk_walk out;
    int64_t count;
    uint64_t key, first;
} rk_random_launch;

typedef struct {
    rk_walk out, in;
    int64_t outputs, run;
    rk_reduction how;
    double *partial_results; // [RK_PARTIAL_RESULTS] of workspace
} rk_reduce_launch;

typedef struct {
    void *images, *patches;
    rk_dtype dtype;
    int64_t batch, channels, height, width; // of the images
    int64_t down, across;                   // patches an image
    rk_window window;
} rk_im2col_launch;

// The first index out of range that a device's look-ups have met. Zeroed, there is none.
typedef struct {
    int64_t found, index, range;
} rk_index_fault;

// A bad index stands for a row of zeros.
typedef struct {
    void *table, *rows;
    const int64_t *indices;
    rk_dtype table_dtype, rows_dtype;
    rk_lookup lookup;
    rk_index_fault *fault;
} rk_lookup_launch;

cudaError_t rk_launch_map(const rk_map_launch *call, cudaStream_t stream);
cudaError_t rk_launch_random(const rk_random_launch *call, cudaStream_t stream);
cudaError_t rk_launch_reduce(const rk_reduce_launch *call, cudaStream_t stream);
cudaError_t rk_launch_unfold(const rk_im2col_launch *call, cudaStream_t stream);
cudaError_t rk_launch_fold(const rk_im2col_launch *call, cudaStream_t stream);
cudaError_t rk_launch_index_check(const rk_lookup_launch *call, cudaStream_t stream);
cudaError_t rk_launch_take(const rk_lookup_launch *call, cudaStream_t stream);
cudaError_t rk_launch_put(const rk_lookup_launch *call, cudaStream_t stream); // adds to the table

#ifdef __cplusplus
}
#endif
