#include "harness/pytorch/exec/virtual_gpus.h"

#include <string.h>
#include <unistd.h>

static bool has_any(const char *text, const char *const *signs) {
    while (*signs && !strcasestr(text, *signs))
        signs++;
    return *signs;
}

// The first failure of a rank or of the launcher that has one of the signs, or NULL.
static const char *failure_with(const rk_job_log *log, const char *const *signs,
                                const char **location) {
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        if (has_any(rank->exit.message, signs)) {
            *location = rank->exit.location;
            return rank->exit.message;
        }
    *location = "";
    return has_any(log->launcher_failure, signs) ? log->launcher_failure : NULL;
}

rk_status rk_check_virtual_limits(const rk_job_log *log, rk_error *error) {
    // The first is the probe's own exception. The rest come from code that goes around PyTorch's
    // Python layer, such as an extension or its build.
    static const char *const signs[] = {"BeyondVirtualGpus",
                                        "not compiled with CUDA",
                                        "not linked with support for cuda",
                                        "from the 'CUDA' backend",
                                        "dummy base class",
                                        "attribute '_cuda_",
                                        "attribute '_nccl_",
                                        "CUDA_HOME",
                                        "nvcc",
                                        "libcu",
                                        "libnvidia",
                                        "libc10_cuda",
                                        "libtorch_cuda",
                                        "NVIDIA driver",
                                        "CUDA driver",
                                        "no CUDA-capable device",
                                        "No CUDA GPUs",
                                        "cudaError",
                                        "NVML",
                                        "NVTX",
                                        "nvidia-smi",
                                        "triton",
                                        "is_cuda()",
                                        "be a CUDA tensor",
                                        "be CUDA tensors",
                                        "be on CUDA",
                                        "DefaultCPUAllocator",
                                        NULL};
    const char *location = "";
    const char *message = failure_with(log, signs, &location);
    if (!message)
        return RK_OK;
    return rk_error_set(error, RK_INVALID, "the job needs more than virtual GPUs can do%s%s: %s",
                        location[0] ? ", at " : "", location, message);
}

bool rk_seems_to_want_cuda(const rk_job_log *log, const char *output, bool has_driver) {
    static const char *const lacks[] = {"not compiled with CUDA",
                                        "NCCL built in",
                                        "attribute '_cuda_",
                                        "no NVIDIA driver",
                                        "No CUDA GPUs",
                                        "no GPUs found",
                                        NULL};
    static const char *const mentions[] = {"cuda", "gpu", "nccl", "accelerator", NULL};
    const char *location = "";
    if (failure_with(log, lacks, &location))
        return true;
    if (has_driver || rk_ranks_that_stepped(log) > 0)
        return false;
    return failure_with(log, mentions, &location) ||
           has_any(rk_last_lines_of_ranks(output).text, mentions);
}

bool rk_has_gpu_driver(void) {
    return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0; // or under WSL
}
