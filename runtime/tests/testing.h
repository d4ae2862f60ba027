// What the runtime's tests share.
//
// cmocka's assertions jump out of the test, which must not happen on a simulated rank's stack. So
// a rank checks with the expect_ macros, which fail its context, and the test asserts on the job.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/comm/sim/sim.h"

// Runs a job under `sim`, on the CPU unless it has a driver. A rank that ends well but leaves
// device memory behind fails the job. Returns the job's error; its status is RK_OK if none.
rk_error rk_test_job(rk_job job);

// The same, and the test fails unless the job succeeds.
void rk_test_passes(rk_job job);

// Defines a cmocka test whose body runs on every rank of a job: RANK_TEST(name, .world_size = 3).
#define RANK_TEST(name, ...)                                                                       \
    static void name##_on_rank(rk_context *ctx, void *user);                                       \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        rk_test_passes((rk_job){.main = name##_on_rank, __VA_ARGS__});                             \
    }                                                                                              \
    static void name##_on_rank(rk_context *ctx, void *user __attribute__((unused)))

// Each is true if nothing has failed and the expectation holds, so `if (!expect...) return;` guards
// a later dereference.
#define expect_true(ctx, condition)                                                                \
    rk_require(ctx, condition, RK_ASSERTION, "expected %s", #condition)

// The pending failure has this status and mentions this text. Clears it.
#define expect_failure(ctx, status, text) rk_test_failure(ctx, status, text, RK_HERE)
bool rk_test_failure(rk_context *ctx, rk_status status, const char *text, rk_location where);

// The same shape, and no element further off than `tolerance` times the larger of 1 and the
// largest expected magnitude. The tensors may be on any devices, and of any dtypes.
#define expect_close(ctx, actual, expected, tolerance)                                             \
    rk_test_close(ctx, actual, expected, tolerance, RK_HERE)
bool rk_test_close(rk_context *ctx, const rk_tensor *actual, const rk_tensor *expected,
                   double tolerance, rk_location where);

// TENSOR(ctx, RK_F32, RK_SHAPE(2), 1, 2), on the rank's first device.
#define TENSOR(ctx, dtype, shape, ...)                                                             \
    rk_test_tensor(ctx, dtype, shape, (const double[]){__VA_ARGS__},                               \
                   sizeof((const double[]){__VA_ARGS__}) / sizeof(double))
rk_tensor *rk_test_tensor(rk_context *ctx, rk_dtype dtype, rk_shape shape, const double *values,
                          size_t count);

// A tensor's elements as doubles, in the current scope. NULL after a failure.
double *rk_test_values(rk_context *ctx, const rk_tensor *x);
