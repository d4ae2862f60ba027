// What the tests of the GPU path share. A NAME_gpu_test runs on hardware and on the stand-ins, and
// a NAME_stand_in_test on those alone; RANKLE_BUILD is the folder of the plugins either way.
#pragma once

#include "harness/launch/platform.h"
#include "runtime/tests/testing.h"

// What the cells' device must be called, so that a stand-in can never pass for a GPU.
const char *rk_test_device_name(void);

// The backend with the cuda device, whose ranks share GPUs if there are too few.
void rk_test_gpu_platform(const char *backend, int most_ranks, rk_platform *platform);

// A cmocka group's set-up and tear-down, which open the GPUs in this process. It cannot fork then.
int rk_test_open_gpus(void **state);
int rk_test_close_gpus(void **state);

// Runs a job under `sim` on those GPUs, and gives its error, or else that of CUDA.
rk_error rk_test_gpu_job(void **state, rk_job job);
void rk_test_gpu_passes(void **state, rk_job job);

// Like RANK_TEST.
#define GPU_TEST(name, ...)                                                                        \
    static void name##_on_rank(rk_context *ctx, void *user);                                       \
    static void name(void **state) {                                                               \
        rk_test_gpu_passes(state, (rk_job){.main = name##_on_rank, __VA_ARGS__});                  \
    }                                                                                              \
    static void name##_on_rank(rk_context *ctx, void *user __attribute__((unused)))
