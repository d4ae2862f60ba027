// Worlds of more ranks than a finding lists, or than SyncBatchNorm gathers from.
#include <stdlib.h>
#include <string.h>

#include "harness/tests/cells.h"
#include "harness/timeline/report_timeline.h"
#include "runtime/parallel/sync_batchnorm.h"

#define LARGE "dp=1100"

static rk_status follow_script(rk_context *ctx, const rk_scenario *scenario) {
    (*(const rk_test_script *)rk_test_settings(scenario))(ctx, NULL);
    return rk_status_of(ctx);
}

static rk_status do_nothing(rk_context *ctx, const rk_scenario *scenario) {
    (void)scenario;
    return rk_status_of(ctx);
}

static void set_up_script(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->run = follow_script;
    scenario->reference = do_nothing;
}

static void expect_a_small_timeline(void *user, const rk_evidence *evidence) {
    (void)user;
    rk_examination result;
    rk_error error;
    assert_int_equal(rk_examine(evidence, &result, &error), RK_OK);
    char *timeline = rk_timeline_of(&evidence->job, &result.finding);
    size_t size = strlen(timeline);
    free(timeline);
    assert_in_range(size, 1, 8192);
}

static rk_finding finding_of(rk_test_script script) {
    const rk_case subject = {.predict = rk_test_never_shows, .setup = set_up_script, .batch = 1};
    return rk_test_play((rk_test_cell){&subject, LARGE, RK_FIXED, .settings = &script,
                                       .inspect = expect_a_small_timeline})
        .examination.finding;
}

static void the_last_rank_posts_more(rk_context *ctx, const void *settings) {
    (void)settings;
    int count = ctx->rank == ctx->world->size - 1 ? 2 : 1;
    rk_all_reduce(ctx, ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(count), 1), RK_SUM);
}

static void a_mismatch_names_the_odd_rank_however_high(void **state) {
    (void)state;
    rk_finding found = finding_of(the_last_rank_posts_more);
    assert_mentions(found.message, "ranks 0-1098 posted", "; rank 1099 posted");
    assert_int_equal(found.ranks[found.rank_count - 1], 1099);
}

static void send_around_a_ring(rk_context *ctx, const void *settings) {
    (void)settings;
    rk_send(ctx, ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 1),
            (ctx->rank + 1) % ctx->world->size);
}

static void a_long_cycle_is_counted_in_full(void **state) {
    (void)state;
    assert_mentions(finding_of(send_around_a_ring).message, "and 1096 more close the circle");
}

static void fail_everywhere(rk_context *ctx, const void *settings) {
    (void)settings;
    rk_fail(ctx, RK_ASSERTION, "the cause");
}

static void every_failed_rank_is_counted(void **state) {
    (void)state;
    assert_string_equal(finding_of(fail_everywhere).message,
                        "rank 0: the cause (ranks 1-1099 failed too)");
}

static void set_up_normalized(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 2, 2, false),
                                           rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, true)));
    scenario->input = scenario->target = RK_SHAPE(2);
    scenario->steps = 1;
}

// One group pools and the other gathers. In the second cell, some ranks have no rows.
static void pooled_statistics_match_the_reference(void **state) {
    (void)state;
    const rk_case subject = {
        .predict = rk_test_never_shows, .setup = set_up_normalized, .batch = 1};
    const int size = RK_MOST_GATHERED + 1;
    assert_true(rk_test_passes_unless_skipped((rk_test_cell){
        &subject, rk_label_of("dp=%d,bn=%d,batch=700", size + 9, size).text, .variant = RK_FIXED}));
    assert_true(rk_test_passes_unless_skipped(
        (rk_test_cell){&subject, rk_label_of("dp=%d,batch=50", size).text, .variant = RK_FIXED}));
}

static void processes_have_a_lower_limit(void **state) {
    (void)state;
    rk_platform platform = rk_default_platform();
    assert_string_equal(rk_platform_refusal(&platform, RK_MAX_RANKS, 1).text, "");
    platform.backend = "mpi";
    platform.has_cluster = true;
    assert_string_equal(rk_platform_refusal(&platform, RK_MAX_PROCESSES, 1).text, "");
    assert_mentions(rk_platform_refusal(&platform, RK_MAX_PROCESSES + 1, 1).text,
                    "mpi runs at most 1024 ranks");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mismatch_names_the_odd_rank_however_high),
        cmocka_unit_test(a_long_cycle_is_counted_in_full),
        cmocka_unit_test(every_failed_rank_is_counted),
        cmocka_unit_test(pooled_statistics_match_the_reference),
        cmocka_unit_test(processes_have_a_lower_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
