// The part of CUDA C++ that Rankle's kernels use, for a host compiler. Needs no C++ library.
#pragma once

#ifndef __cplusplus
#error "C includes cuda_runtime_api.h"
#else

#include <math.h>

#include "stand_in_launch.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(threads)
#define __syncthreads() rk_stand_in_barrier(__LINE__)

// Thread-local storage gathers a module's shared arrays, even those of templates, in one place that
// the library can fill with garbage between blocks. So a module with kernels must have no other
// thread-local variable. AddressSanitizer puts redzones only around plain statics, and gets those.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#define RK_SHARED_ANCHOR nullptr
#else
#define __shared__ static __thread
inline __thread char rk_stand_in_shared_anchor __attribute__((visibility("hidden")));
#define RK_SHARED_ANCHOR (&rk_stand_in_shared_anchor)
#endif
// NOLINTEND(bugprone-reserved-identifier)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
        : x(width), y(height), z(depth) {
    }
};

struct cudaLaunchAttribute;

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

template <typename Parameter> struct rk_stand_in_call {
    static_assert(__is_trivially_copyable(Parameter), "a kernel's argument is copied as bytes");
    static_assert(sizeof(Parameter) <= 4096, "a kernel's argument has at most 4096 bytes");

    void (*kernel)(Parameter);
    Parameter argument;

    static void run_thread(const void *bytes) {
        const auto *call = static_cast<const rk_stand_in_call *>(bytes);
        call->kernel(call->argument);
    }
};

// Only for kernels of one parameter.
template <typename... Parameters, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config,
                                      void (*kernel)(Parameters...), Arguments &&...arguments) {
    const rk_stand_in_call<Parameters...> call = {kernel, arguments...};
    const rk_stand_in_kernel launch = {
        {config->gridDim.x, config->gridDim.y, config->gridDim.z},
        {config->blockDim.x, config->blockDim.y, config->blockDim.z},
        config->stream,
        config->dynamicSmemBytes != 0 || config->numAttrs != 0,
        rk_stand_in_call<Parameters...>::run_thread,
        &call,
        sizeof call,
        RK_SHARED_ANCHOR,
    };
    return rk_stand_in_launch(&launch);
}

#endif
