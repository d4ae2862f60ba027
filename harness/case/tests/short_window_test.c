// An epoch's short last batch, in the default loop and in the reference.
#include "harness/tests/cells.h"
#include "runtime/tests/testing.h"

static void a_window_has_the_microbatches_that_its_rows_fill(void **state) {
    (void)state;
    const rk_topology topology = {.batch = 12, .accum = 4};
    const int lengths[] = {1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4};
    for (int rows = 0; rows < RK_LENGTH(lengths); rows++)
        assert_int_equal(rk_window_length(&topology, rows), lengths[rows]);
}

static void check_rows(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                       rk_batch shard) {
    const int rows[] = {12, 5, 12, 5};
    (void)scenario;
    if (!trainer)
        expect_true(ctx, rk_extent(shard.x, 0) == rows[ctx->step]);
}

// The statistics tell how a batch was cut, and the masks how its rows were numbered. The run
// resumes just before a short batch.
static void two_epochs(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 5, 4, true),
                                           rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true)),
                                           rk_dropout(ctx, 0.25), rk_linear(ctx, 4, 2, true));
    scenario->input = RK_SHAPE(3, 5);
    scenario->target = RK_SHAPE(3, 2);
    scenario->samples = 17;
    scenario->keeps_tail = true;
    scenario->steps = 4;
    scenario->resume.after = 3;
    scenario->after_step = check_rows;
}

static void short_windows_match_the_reference(void **state) {
    (void)state;
    const rk_case subject = {
        .name = "short-window", .predict = rk_test_never_shows, .batch = 12, .setup = two_epochs};
    const char *const topologies[] = {
        "accum=4",
        "accum=auto",
        "dp=2,accum=3,zero=2",
        "dp=6,bn=2,accum=2,zero=3,shard=2", // the last rank has no row of the short batch
        "dp=2,pp=2,accum=6,schedule=interleaved",
    };
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&subject, topologies[i], RK_FIXED, .seed = i}));
}

RANK_TEST(a_window_without_microbatches_is_refused, .world_size = 1) {
    rk_recipe recipe = rk_default_recipe();
    recipe.model = rk_linear(ctx, 3, 3, true);
    rk_tensor *x = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(2, 3), 1);
    rk_trainer_step_window(ctx, rk_trainer_new(ctx, &recipe, &RK_ONE_RANK, 0), (rk_batch){x, x, 0},
                           0);
    expect_failure(ctx, RK_INVALID, "a step needs a microbatch");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_window_has_the_microbatches_that_its_rows_fill),
        cmocka_unit_test(short_windows_match_the_reference),
        cmocka_unit_test(a_window_without_microbatches_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
