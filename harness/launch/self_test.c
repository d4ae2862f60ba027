#include "harness/launch/self_test.h"

#include "harness/check/check.h"
#include "harness/launch/worker_pool.h"

enum { SECONDS = 30 };

static void probe(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *row = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(1, 3), ctx->rank + 1);
    rk_tensor *square = rk_matmul_transposed(ctx, row, row);
    rk_all_reduce(ctx, ctx->world, square, RK_SUM);
    double sum = rk_item(ctx, square);
    if (sum != 3 * 1 + 3 * 4)
        rk_fail(ctx, RK_ASSERTION, "3 + 12 came to %g", sum);
}

const rk_rank_program rk_self_test_program = {"probe", probe};

static void work(void *platform, int64_t task, rk_journal *journal) {
    (void)task;
    rk_job job = {.main = probe,
                  .portable = {.program = rk_self_test_program.name},
                  .world_size = RK_SELF_TEST_RANKS};
    rk_run_pass(platform, job, journal, 0, RK_ALL_EVENTS);
}

static void retire(void *platform) {
    rk_platform_close(platform);
}

static rk_status collect(void *platform, const rk_task_end *end, rk_error *error) {
    (void)platform;
    rk_job_record record;
    rk_finding finding = {0};
    rk_status status = rk_record_open(&record, RK_SELF_TEST_RANKS, error);
    if (status == RK_OK)
        status = rk_journal_read(end->journal, (rk_job_record *[]){&record}, 1, end->interruption,
                                 error);
    if (status == RK_OK) {
        rk_check_exits(&record, &finding);
        status = rk_check_deadlock(&record, &finding, error);
    }
    rk_record_close(&record);
    return finding.kind == RK_NO_FINDING ? status
                                         : rk_error_set(error, RK_SYSTEM, "%s", finding.message);
}

rk_status rk_self_test_platform(rk_platform platform, rk_error *error) {
    rk_label refusal = rk_platform_refusal(&platform, RK_SELF_TEST_RANKS, 1);
    if (refusal.text[0])
        return rk_error_set(error, RK_SYSTEM, "it cannot be tried on two ranks: %s", refusal.text);
    rk_platform_prepare(&platform, RK_SELF_TEST_RANKS, SECONDS);
    rk_pool pool = {
        .tasks = 1,
        .workers = 1,
        .timeout = SECONDS,
        .journal_bytes = 1 << 20,
        .work = work,
        .retire = retire,
        .collect = collect,
        .user = &platform,
    };
    return rk_pool_run(&pool, error);
}
