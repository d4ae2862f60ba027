#include "harness/launch/gpu/tests/support.h"

#include <stdlib.h>

#include "reports/result.h"

static bool is_on_hardware(void) {
    return getenv("RANKLE_ON_GPUS") != NULL;
}

const char *rk_test_device_name(void) {
    return is_on_hardware() ? "cuda" : RK_STAND_IN_DEVICE;
}

void rk_test_gpu_platform(const char *backend, int most_ranks, rk_platform *platform) {
    rk_platform_choice choice = {.backend = backend,
                                 .device = "cuda",
                                 .may_share_gpus = true,
                                 .plugin_folder = getenv("RANKLE_BUILD")};
    rk_error error;
    if (rk_find_platform(choice, most_ranks, platform, &error) != RK_OK)
        fail_msg("%s", error.message);
    assert_string_equal(platform->device, rk_test_device_name());
}

int rk_test_open_gpus(void **state) {
    rk_gpu_session *session = test_malloc(sizeof *session);
    rk_error error;
    *state = session;
    if (rk_gpu_session_open(session, getenv("RANKLE_BUILD"), &(rk_gpu_order){.use = RK_WITH_CUDA},
                            RK_EVERY_RANK, &error) != RK_OK)
        fail_msg("%s", error.message);
    assert_true(session->report.stands_in != is_on_hardware());
    return 0;
}

int rk_test_close_gpus(void **state) {
    rk_gpu_session_close(*state);
    test_free(*state);
    return 0;
}

rk_error rk_test_gpu_job(void **state, rk_job job) {
    job.driver = rk_gpu_session_driver(*state, job.devices);
    rk_error error = rk_test_job(job);
    rk_gpu_session_settle(*state, &error);
    return error;
}

void rk_test_gpu_passes(void **state, rk_job job) {
    rk_error error = rk_test_gpu_job(state, job);
    if (error.status != RK_OK)
        fail_msg("%s:%d: %s", error.where.file ? error.where.file : "?", error.where.line,
                 error.message);
}
