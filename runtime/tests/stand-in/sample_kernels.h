// Kernels, right and wrong, for the stand-in's own tests.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    RK_SAMPLE_INDEX,           // to[i] = i
    RK_SAMPLE_ARRIVAL,         // to[i] = the number of threads that ran before, counted in to[-1]
    RK_SAMPLE_SUM,             // to[block] = the sum of its threads' indices
    RK_SAMPLE_RACY_SUM,        // the same without the barriers between its steps
    RK_SAMPLE_STALE_SHARED,    // to[block] = shared memory as the block finds it
    RK_SAMPLE_ONE_LEAVES,      // thread `odd_one` alone misses the barrier
    RK_SAMPLE_ONE_WAITS,       // thread `odd_one` alone meets it
    RK_SAMPLE_ONE_WAITS_AGAIN, // thread `odd_one` alone meets a second one
    RK_SAMPLE_ONE_STRAYS,      // thread `odd_one` waits at another barrier than the rest
} rk_sample_kernel;

typedef struct {
    float *to;
    unsigned odd_one;
} rk_sample_argument;

cudaError_t rk_sample_launch(rk_sample_kernel kernel, unsigned blocks, unsigned threads,
                             cudaStream_t stream, rk_sample_argument argument);

#ifdef __cplusplus
}
#endif
