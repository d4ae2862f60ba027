// Words for the three libraries' errors.
#include <cublas_v2.h>
#include <nccl.h>

#include "runtime/base/array.h"

typedef struct {
    cudaError_t error;
    const char *name, *meaning;
} description;

#define NAMED(error) error, #error

static description describe(cudaError_t error) {
    static const description known[] = {
        {NAMED(cudaSuccess), "no error"},
        {NAMED(cudaErrorInvalidValue), "invalid argument"},
        {NAMED(cudaErrorMemoryAllocation), "out of memory"},
        {NAMED(cudaErrorInitializationError), "initialization error"},
        {NAMED(cudaErrorInvalidConfiguration), "invalid launch configuration"},
        {NAMED(cudaErrorInvalidMemcpyDirection), "invalid direction of copy"},
        {NAMED(cudaErrorStubLibrary), "the CUDA driver is a stub"},
        {NAMED(cudaErrorInsufficientDriver), "the CUDA driver is missing or too old"},
        {NAMED(cudaErrorDevicesUnavailable), "the CUDA device is busy or unavailable"},
        {NAMED(cudaErrorNoDevice), "no CUDA device"},
        {NAMED(cudaErrorInvalidDevice), "invalid device ordinal"},
        {NAMED(cudaErrorInvalidResourceHandle), "invalid resource handle"},
        {NAMED(cudaErrorNotReady), "not ready"},
        {NAMED(cudaErrorIllegalAddress), "illegal memory access"},
    };
    for (int i = 0; i < RK_LENGTH(known); i++)
        if (known[i].error == error)
            return known[i];
    return (description){error, "unknown error", "unknown error"};
}

const char *cudaGetErrorName(cudaError_t error) {
    return describe(error).name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return describe(error).meaning;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
        return "invalid value";
    case CUBLAS_STATUS_EXECUTION_FAILED:
        return "execution failed";
    }
    return "unknown status";
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const meanings[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote error",
        [ncclInProgress] = "in progress",
    };
    return (unsigned)result < RK_LENGTH(meanings) ? meanings[result] : "unknown result";
}
