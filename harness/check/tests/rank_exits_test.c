// Crashes, timeouts, errors and leaks, and which of two findings is taken for the cause.
#include <unistd.h>

#include "harness/tests/cells.h"

enum { STEPS = 4 };

static rk_tensor *ones(rk_context *ctx, int64_t count) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(count), 1);
}

static void hang(void) {
    for (;;)
        pause();
}

static void leave(void) {
    _exit(7);
}

typedef struct {
    void (*how)(void);
} ending;

static void end_rank_1_in_step_2(rk_context *ctx, const void *settings) {
    const ending *end = settings;
    for (int step = 0; step < STEPS; step++) {
        rk_barrier(ctx, ctx->world);
        if (ctx->rank == 1 && step == 2 && end->how)
            end->how();
        rk_end_step(ctx);
    }
}

static rk_finding ends_with(rk_finding_kind kind, void (*how)(void), double timeout) {
    return rk_test_finds(kind, (rk_test_scripts){end_rank_1_in_step_2, .settings = &(ending){how},
                                                 .topology = "dp=3", .timeout = timeout});
}

static void a_crash_names_the_rank_the_signal_and_its_last_call(void **state) {
    (void)state;
    rk_finding found = ends_with(RK_CRASH, rk_test_crash, 60);
    assert_mentions(found.message, "rank 1 was ended by signal 6", "barrier at " __FILE__);
    assert_int_equal(found.step, 2);
    assert_mentions(ends_with(RK_CRASH, leave, 60).message, "rank 1", "status 7");
    ends_with(RK_NO_FINDING, NULL, 60);
}

static void a_rank_that_never_yields_times_out(void **state) {
    (void)state;
    rk_finding found = ends_with(RK_TIMEOUT, hang, 1);
    assert_mentions(found.message, "rank 1 was still busy after 1 s");
    assert_int_equal(found.step, 2);
}

static void fail_on_odd_ranks(rk_context *ctx, const void *recovers) {
    rk_end_step(ctx);
    if (ctx->rank % 2)
        rk_fail(ctx, RK_REFUSED, "not on rank %d", ctx->rank);
    if (recovers)
        rk_recover(ctx, RK_REFUSED);
    rk_barrier(ctx, ctx->world);
}

static void an_error_names_those_that_failed_and_a_handled_one_is_quiet(void **state) {
    (void)state;
    rk_test_scripts scripts = {fail_on_odd_ranks, .topology = "dp=4"};
    rk_finding found = rk_test_finds(RK_ERROR, scripts);
    assert_string_equal(found.message, "rank 1: not on rank 1 (rank 3 failed too)");
    assert_string_equal(rk_test_ranks_of(&found).text, "1 3");
    assert_mentions(found.locations[0].text, __FILE__ ":");
    assert_int_equal(found.step, 1);
    scripts.settings = "recovers";
    rk_test_finds(RK_NO_FINDING, scripts);
}

// In the rank's own scope, so that it lasts past the step.
static void keep_an_activation(rk_context *ctx) {
    rk_tensor *weight = ones(ctx, 3);
    if (weight)
        weight->requires_grad = true;
    rk_tanh(ctx, weight);
}

// A letter a step, for rank 1: keep an Activation, Grow, or Retain for ever.
static void use_memory(rk_context *ctx, const void *settings) {
    for (const char *letter = settings; *letter; letter++) {
        if (ctx->rank == 1 && *letter == 'A')
            keep_an_activation(ctx);
        if (ctx->rank == 1 && *letter == 'G')
            ones(ctx, 4);
        if (ctx->rank == 1 && *letter == 'R')
            rk_retain(ones(ctx, 5));
        rk_end_step(ctx);
    }
}

static rk_finding memory_gives(rk_finding_kind kind, const char *steps) {
    return rk_test_finds(kind,
                         (rk_test_scripts){use_memory, .settings = steps, .topology = "dp=2"});
}

static void memory_can_leak_in_three_ways(void **state) {
    (void)state;
    rk_finding found = memory_gives(RK_LEAK, "--A-");
    assert_mentions(found.message, "rank 1: 1 activation (12 B) outlived the step", "tanh");
    assert_int_equal(found.step, 2);
    assert_mentions(memory_gives(RK_LEAK, "-GGG").message, "rank 1: ", "grew", "48 B over 3 steps");
    assert_mentions(memory_gives(RK_LEAK, "R---").message, "rank 1: 20 B", "outlived the rank");
}

static void growth_that_stops_is_no_leak(void **state) {
    (void)state;
    const char *const patterns[] = {"----", "G---", "-G--", "---G", "GG", "GGG-"};
    for (int i = 0; i < RK_LENGTH(patterns); i++)
        memory_gives(RK_NO_FINDING, patterns[i]);
}

// Troubles that two ranks can have without disturbing others, in the order of precedence.
static const rk_finding_kind troubles[] = {
    RK_COLLECTIVE_MISMATCH,  RK_ERROR, RK_DEADLOCK, RK_REPLICA_DIVERGENCE,
    RK_REFERENCE_DIVERGENCE, RK_LEAK};

typedef struct {
    rk_finding_kind kind;
    int step;
} trouble;

// Ranks 0 and 1 have the first of two troubles, and ranks 2 and 3 the second.
static void have_trouble(rk_context *ctx, const void *settings) {
    int pair = ctx->rank / 2;
    int side = ctx->rank % 2;
    trouble own = ((const trouble *)settings)[pair];
    rk_group *group = rk_group_of(ctx, "pair", (int[]){2 * pair, 2 * pair + 1}, 2);
    for (int step = 0; step < own.step; step++)
        rk_end_step(ctx);
    if (own.kind == RK_COLLECTIVE_MISMATCH)
        rk_all_reduce(ctx, group, ones(ctx, 1 + side), RK_SUM);
    else if (own.kind == RK_ERROR)
        rk_fail(ctx, RK_ASSERTION, "trouble");
    else if (own.kind == RK_DEADLOCK)
        rk_receive(ctx, group, ones(ctx, 1), 1 - side);
    else if (own.kind == RK_REPLICA_DIVERGENCE)
        rk_observe(ctx, "unequal", ones(ctx, 1 + side));
    else if (own.kind == RK_REFERENCE_DIVERGENCE)
        rk_observe(ctx, "stray", ones(ctx, 1));
    else
        keep_an_activation(ctx);
    rk_end_step(ctx);
}

static void assert_cause(trouble cause, trouble consequence) {
    const trouble both[] = {cause, consequence, cause};
    for (int first = 0; first < 2; first++) {
        rk_finding found =
            rk_test_finds(cause.kind, (rk_test_scripts){have_trouble, .settings = both + first,
                                                        .topology = "dp=4"});
        assert_int_equal(found.step, cause.step);
    }
}

static void the_earliest_step_decides_and_then_the_kind(void **state) {
    (void)state;
    for (int high = 0; high < RK_LENGTH(troubles); high++)
        for (int low = high + 1; low < RK_LENGTH(troubles); low++) {
            assert_cause((trouble){troubles[high], 1}, (trouble){troubles[low], 1});
            assert_cause((trouble){troubles[low], 1}, (trouble){troubles[high], 2});
        }
}

typedef struct {
    void (*how)(void);
    bool a_step_later;
} stray_ending;

static void observe_a_stray_and_end(rk_context *ctx, const void *settings) {
    const stray_ending *end = settings;
    rk_observe(ctx, "stray", ones(ctx, 1));
    if (end->a_step_later)
        rk_end_step(ctx);
    end->how();
}

static void what_came_a_step_before_a_crash_is_the_cause(void **state) {
    (void)state;
    stray_ending end = {.how = rk_test_crash};
    rk_test_scripts scripts = {observe_a_stray_and_end, .settings = &end, .topology = "dp=1",
                               .timeout = 60};
    rk_test_finds(RK_CRASH, scripts);
    end.a_step_later = true;
    rk_test_finds(RK_REFERENCE_DIVERGENCE, scripts);
}

static void lists_of_ranks_are_abridged(void **state) {
    (void)state;
    assert_string_equal(rk_ranks_label((int[]){3}, 1).text, "rank 3");
    assert_string_equal(rk_ranks_label((int[]){0, 1, 2, 5, 7, 8}, 6).text, "ranks 0-2,5,7,8");
    int even[100];
    for (int i = 0; i < RK_LENGTH(even); i++)
        even[i] = 2 * i;
    assert_mentions(rk_ranks_label(even, RK_LENGTH(even)).text, "ranks 0,2,4", ",40 and 79 more");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crash_names_the_rank_the_signal_and_its_last_call),
        cmocka_unit_test(a_rank_that_never_yields_times_out),
        cmocka_unit_test(an_error_names_those_that_failed_and_a_handled_one_is_quiet),
        cmocka_unit_test(memory_can_leak_in_three_ways),
        cmocka_unit_test(growth_that_stops_is_no_leak),
        cmocka_unit_test(the_earliest_step_decides_and_then_the_kind),
        cmocka_unit_test(what_came_a_step_before_a_crash_is_the_cause),
        cmocka_unit_test(lists_of_ranks_are_abridged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
