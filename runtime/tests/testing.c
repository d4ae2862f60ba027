#include "runtime/tests/testing.h"

#include <math.h>
#include <string.h>

#include "runtime/device/cpu/cpu.h"

typedef struct {
    rk_recorder inner;
    int64_t leaked_bytes;
} leak_watch;

static void watch_exits(void *self, const rk_event *event) {
    leak_watch *watch = self;
    if (event->kind == RK_EVENT_EXIT)
        watch->leaked_bytes += ((const rk_exit_event *)event->body)->leaked_bytes;
    if (watch->inner.record)
        watch->inner.record(watch->inner.self, event);
}

rk_error rk_test_job(rk_job job) {
    leak_watch watch = {.inner = job.recorder};
    job.recorder = (rk_recorder){watch_exits, &watch};
    if (!job.driver.open)
        job.driver = rk_cpu_driver();
    if (job.world_size == 0)
        job.world_size = 1;
    rk_error error;
    rk_sim_run(&job, &error);
    if (watch.leaked_bytes > 0) {
        rk_error_prefix(&error, "%s of device memory leaked",
                        rk_bytes_label(watch.leaked_bytes).text);
        error.status = RK_ASSERTION;
    }
    return error;
}

void rk_test_passes(rk_job job) {
    rk_error error = rk_test_job(job);
    if (error.status != RK_OK)
        fail_msg("%s:%d: %s", error.where.file ? error.where.file : "?", error.where.line,
                 error.message);
}

bool rk_test_failure(rk_context *ctx, rk_status status, const char *text, rk_location where) {
    rk_error seen = ctx->error;
    if (seen.status == RK_ASSERTION && status != RK_ASSERTION)
        return false; // an earlier expectation, which has the better message
    rk_recover(ctx, seen.status);
    if (seen.status != status || !strstr(seen.message, text))
        rk_fail_at(ctx, where, RK_ASSERTION, "expected status %d and '%s', got %d and '%s'", status,
                   text, seen.status, seen.message);
    return !rk_failed(ctx);
}

double *rk_test_values(rk_context *ctx, const rk_tensor *x) {
    if (!rk_given(ctx, x, "values"))
        return NULL;
    double *values = RK_NEW(ctx, double, rk_count(x));
    rk_scope scope = rk_scope_open(ctx);
    rk_read(ctx, rk_expand(ctx, rk_copy_to(ctx, x, ctx->host), RK_F64, x->shape), values);
    return rk_scope_close(ctx, scope) == RK_OK ? values : NULL;
}

bool rk_test_close(rk_context *ctx, const rk_tensor *actual, const rk_tensor *expected,
                   double tolerance, rk_location where) {
    if (!actual || !expected || !rk_shape_equal(actual->shape, expected->shape)) {
        rk_fail_at(ctx, where, RK_ASSERTION, "expected %s, got %s",
                   expected ? rk_tensor_label(expected).text : "no tensor",
                   actual ? rk_tensor_label(actual).text : "no tensor");
        return false;
    }
    rk_scope scope = rk_scope_open(ctx);
    const double *got = rk_test_values(ctx, actual);
    const double *wanted = rk_test_values(ctx, expected);
    int64_t count = got && wanted ? rk_count(expected) : 0;
    double scale = 1;
    for (int64_t i = 0; i < count; i++)
        scale = isfinite(wanted[i]) ? fmax(scale, fabs(wanted[i])) : scale;
    for (int64_t i = 0; i < count; i++)
        if (got[i] != wanted[i] && !(fabs(got[i] - wanted[i]) <= tolerance * scale))
            rk_fail_at(ctx, where, RK_ASSERTION, "element %lld: expected %.9g, got %.9g",
                       (long long)i, wanted[i], got[i]);
    return rk_scope_close(ctx, scope) == RK_OK;
}

rk_tensor *rk_test_tensor(rk_context *ctx, rk_dtype dtype, rk_shape shape, const double *values,
                          size_t count) {
    if (!expect_true(ctx, rk_shape_count(shape) == (int64_t)count))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *converted =
        rk_expand(ctx, rk_tensor_from(ctx, ctx->host, RK_F64, shape, values), dtype, shape);
    return rk_scope_return(ctx, scope, rk_copy_to(ctx, converted, ctx->device));
}
