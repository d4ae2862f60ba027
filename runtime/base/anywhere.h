// RK_ANYWHERE is CUDA's `__host__ __device__`: it marks an inline function that kernels call too.
#pragma once

#ifdef __CUDACC__
#define RK_ANYWHERE static inline __host__ __device__
#else
#define RK_ANYWHERE static inline
#endif
