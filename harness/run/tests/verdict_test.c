#include <math.h>

#include "harness/tests/cells.h"

typedef rk_status (*part)(rk_context *ctx, const rk_scenario *scenario);

static rk_status observe(rk_context *ctx, double value) {
    return rk_observe(ctx, "x", rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, value));
}

#define PART(name, body)                                                                           \
    static rk_status name(rk_context *ctx, const rk_scenario *scenario) {                          \
        (void)scenario;                                                                            \
        body;                                                                                      \
        return rk_status_of(ctx);                                                                  \
    }

PART(is_right, observe(ctx, 1))
PART(is_wrong, observe(ctx, 2))
PART(is_no_number, observe(ctx, NAN))
PART(repeats, (observe(ctx, 1), observe(ctx, 2)))
PART(only_returns_a_failure, return (observe(ctx, 1), RK_ASSERTION))
PART(is_silent, (void)ctx)
PART(fails, rk_fail(ctx, RK_ASSERTION, "the stack is not empty"))
PART(crashes, rk_test_crash())
PART(declines, rk_fail(ctx, RK_UNSUPPORTED, "not on this topology"))
PART(declines_late, (rk_end_step(ctx), declines(ctx, scenario)))
PART(declines_on_one_rank, (ctx->rank ? declines : is_right)(ctx, scenario))

// 1, but for the rounding of a sum that is a hundred thousand times larger.
static rk_status is_mostly_noise(rk_context *ctx, const rk_scenario *scenario) {
    (void)scenario;
    rk_tensor *large = rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 1e5);
    rk_tensor *one = rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 1);
    return rk_observe(ctx, "x", rk_sub(ctx, rk_add(ctx, large, one), large));
}

typedef struct {
    part run, reference; // the second defaults to is_right
    rk_finding_kind documented;
    const char *mentions;
    rk_variant variant;
} story;

static void setup(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    const story *told = rk_test_settings(scenario);
    scenario->run = told->variant == RK_FIXED ? told->run : is_right;
    scenario->reference = told->reference ? told->reference : is_right;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->run = ((const story *)rk_test_settings(scenario))->run;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 5)
        return rk_cannot_tell("five could go either way");
    return topology->dp == 3 ? rk_skip("three is a crowd") : rk_shows_if(topology->dp == 2);
}

#define SHOWN "dp=2"
#define HIDDEN "dp=4"

static void assert_verdict(rk_verdict verdict, const char *reason, const char *topology,
                           story told) {
    const rk_case subject = {.finding = told.documented ? told.documented : RK_REFERENCE_DIVERGENCE,
                             .mentions = told.mentions,
                             .predict = predict,
                             .topologies = {"dp=6"},
                             .batch = 1,
                             .setup = setup,
                             .mistake = mistake};
    rk_outcome outcome =
        rk_test_play((rk_test_cell){&subject, topology, told.variant, .settings = &told,
                                    .timeout = told.reference == crashes ? 60 : 0});
    assert_mentions(outcome.reason, reason);
    assert_string_equal(rk_verdict_name(outcome.verdict), rk_verdict_name(verdict));
}

static void a_cell_passes_if_it_does_as_documented(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_PASS, "", SHOWN, (story){.run = is_wrong});
    assert_verdict(RK_VERDICT_PASS, "", HIDDEN, (story){.run = is_right, .mentions = "unused"});
    assert_verdict(RK_VERDICT_PASS, "", SHOWN, (story){.run = is_right, .variant = RK_FIXED});
    assert_verdict(RK_VERDICT_PASS, "", SHOWN,
                   (story){.run = fails, .documented = RK_ERROR, .mentions = "not empty"});
}

static void a_wrong_prediction_fails_in_either_direction(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_FAIL, "expected reference-divergence, found nothing", SHOWN,
                   (story){.run = is_right});
    assert_verdict(RK_VERDICT_FAIL, "expected nothing, found reference-divergence", HIDDEN,
                   (story){.run = is_wrong});
    assert_verdict(RK_VERDICT_FAIL, "expected nothing, found reference-divergence", SHOWN,
                   (story){.run = is_wrong, .variant = RK_FIXED});
}

static void another_finding_than_the_documented_one_fails(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_FAIL, "expected reference-divergence, found error", SHOWN,
                   (story){.run = fails});
    assert_verdict(RK_VERDICT_FAIL, "mentions 'wrong device'", SHOWN,
                   (story){.run = fails, .documented = RK_ERROR, .mentions = "wrong device"});
}

static void a_case_that_observes_nothing_cannot_pass(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_ERROR, "observed no tensor", HIDDEN,
                   (story){.run = is_silent, .reference = is_silent});
    assert_verdict(RK_VERDICT_FAIL, "found reference-divergence", HIDDEN,
                   (story){.run = is_silent});
}

static void a_reference_that_fails_is_no_finding_about_the_variant(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_ERROR, "the reference did not finish: rank 0: the stack", SHOWN,
                   (story){.run = fails, .reference = fails, .documented = RK_ERROR});
    assert_verdict(RK_VERDICT_ERROR, "the reference did not finish: rank 0 was ended", SHOWN,
                   (story){.run = crashes, .reference = crashes, .documented = RK_CRASH});
    assert_verdict(RK_VERDICT_ERROR, "x is not finite", SHOWN,
                   (story){.run = is_wrong, .reference = is_no_number});
}

static void a_skip_keeps_its_reason(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_SKIP, "three is a crowd", "dp=3", (story){.run = fails});
    assert_verdict(RK_VERDICT_SKIP, "memory budget", "dp=2,mem=1M", (story){.run = is_wrong});
    assert_verdict(RK_VERDICT_SKIP, "not on this topology", SHOWN, (story){.run = declines});
    assert_verdict(RK_VERDICT_SKIP, "not on this topology", SHOWN,
                   (story){.run = is_wrong, .reference = declines});
}

static void declining_late_or_alone_is_no_skip(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_FAIL, "found error", HIDDEN, (story){.run = declines_on_one_rank});
    assert_verdict(RK_VERDICT_FAIL, "found error", HIDDEN,
                   (story){.run = declines_late, .reference = is_silent});
}

static void a_listed_topology_must_run(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_FAIL, "lists this topology", "dp=6", (story){.run = declines});
    assert_verdict(RK_VERDICT_FAIL, "lists this topology", "dp=6,batch=1",
                   (story){.run = declines});
}

static void the_fixed_variant_runs_where_the_bug_cannot_be_predicted(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_SKIP, "either way", "dp=5", (story){.run = is_wrong});
    assert_verdict(RK_VERDICT_FAIL, "found", "dp=5", (story){.run = is_wrong, .variant = RK_FIXED});
}

static void a_tolerance_too_wide_to_show_anything_supports_no_pass(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_ERROR, "rounding noise", HIDDEN,
                   (story){.run = is_right, .reference = is_mostly_noise});
    assert_verdict(RK_VERDICT_PASS, "", SHOWN,
                   (story){.run = is_wrong, .reference = is_mostly_noise});
}

static void a_misused_scenario_is_named(void **state) {
    (void)state;
    assert_verdict(RK_VERDICT_ERROR, "observed x twice", HIDDEN, (story){.run = repeats});
    assert_verdict(RK_VERDICT_FAIL, "found error", HIDDEN, (story){.run = only_returns_a_failure});
    assert_verdict(RK_VERDICT_FAIL, "found error", HIDDEN, (story){.run = NULL});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cell_passes_if_it_does_as_documented),
        cmocka_unit_test(a_wrong_prediction_fails_in_either_direction),
        cmocka_unit_test(another_finding_than_the_documented_one_fails),
        cmocka_unit_test(a_case_that_observes_nothing_cannot_pass),
        cmocka_unit_test(a_reference_that_fails_is_no_finding_about_the_variant),
        cmocka_unit_test(a_skip_keeps_its_reason),
        cmocka_unit_test(declining_late_or_alone_is_no_skip),
        cmocka_unit_test(a_listed_topology_must_run),
        cmocka_unit_test(the_fixed_variant_runs_where_the_bug_cannot_be_predicted),
        cmocka_unit_test(a_tolerance_too_wide_to_show_anything_supports_no_pass),
        cmocka_unit_test(a_misused_scenario_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
