// Mismatches and deadlocks.
#include "harness/tests/cells.h"

typedef struct {
    rk_comm_op op;
    int count; // of elements; 0 for no call
    int peer;
    rk_dtype dtype;
    rk_reduction how;
} call;

// Each rank's calls on the world, which all take one step.
typedef call calls[4][3];

static void make_calls(rk_context *ctx, const void *settings) {
    const call *own = (*(const calls *)settings)[ctx->rank];
    for (const call *next = own; next < own + 3 && next->count; next++)
        rk_communicate(
            ctx,
            RK_REQUEST(next->op, ctx->world, .peer = next->peer, .reduction = next->how,
                       .tensor = rk_full(ctx, ctx->device, next->dtype, RK_SHAPE(next->count), 1)));
}

#define CALLS(on, ...)                                                                             \
    ((rk_test_scripts){make_calls, .topology = on, .settings = &(const calls){__VA_ARGS__}})
#define CALL(operation, elements, ...)                                                             \
    { .op = operation, .count = elements, __VA_ARGS__ }
#define SUM(elements) CALL(RK_ALL_REDUCE, elements, .how = RK_SUM)
#define SEND(elements, to) CALL(RK_SEND, elements, .peer = to)
#define RECEIVE(elements, from) CALL(RK_RECEIVE, elements, .peer = from)

static void matching_calls_are_quiet(void **state) {
    (void)state;
    rk_test_finds(RK_NO_FINDING, CALLS("dp=3", {SUM(4), SEND(2, 1), SEND(3, 2)},
                                       {SUM(4), RECEIVE(2, 0)}, {SUM(4), RECEIVE(3, 0)}));
}

static void a_mismatch_names_what_differs_and_both_sides(void **state) {
    (void)state;
    const struct {
        call most, odd;
        const char *what, *theirs, *its;
    } table[] = {
        {SUM(4), CALL(RK_BROADCAST, 4), "operation", "all_reduce(sum)", "broadcast f32[4]"},
        {SUM(4), CALL(RK_ALL_REDUCE, 4, .how = RK_MAX), "operation", "(sum)", "(max)"},
        {SUM(4), CALL(RK_ALL_REDUCE, 4, .dtype = RK_I32, .how = RK_SUM), "dtype", "f32", "i32"},
        {SUM(4), SUM(5), "size", "f32[4]", "f32[5]"},
        {CALL(RK_BROADCAST, 4), CALL(RK_BROADCAST, 4, .peer = 2), "root", "from rank 0",
         "from rank 2"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++) {
        rk_finding found = rk_test_finds(RK_COLLECTIVE_MISMATCH,
                                         CALLS("dp=3", {SUM(1), table[i].most},
                                               {SUM(1), table[i].odd}, {SUM(1), table[i].most}));
        assert_mentions(found.message, "collective 1 of group world differs in ", table[i].what,
                        "ranks 0,2 posted", table[i].theirs, "rank 1 posted", table[i].its);
        assert_string_equal(rk_test_ranks_of(&found).text, "0 1 2");
        assert_string_equal(found.group, "world");
        assert_int_equal(found.sequence, 1);
        assert_mentions(found.locations[0].text, __FILE__ ":");
    }
}

static void a_send_must_agree_with_its_receive(void **state) {
    (void)state;
    rk_finding found =
        rk_test_finds(RK_COLLECTIVE_MISMATCH,
                      CALLS("dp=2", {RECEIVE(2, 1), RECEIVE(2, 1)}, {SEND(2, 0), SEND(3, 0)}));
    assert_mentions(found.message, "message 1", "size", "rank 0 posted receive f32[2] from rank 1",
                    "rank 1 posted send f32[3] to rank 0");
    found = rk_test_finds(RK_COLLECTIVE_MISMATCH, CALLS("dp=2,eager=1K", {SEND(2, 1)},
                                                        {CALL(RK_RECEIVE, 2, .dtype = RK_I32)}));
    assert_mentions(found.message, "dtype", "send f32[2]", "receive i32[2]");
}

static void reduce_twice_without_waiting(rk_context *ctx, const void *settings) {
    (void)settings;
    for (int i = 1; i <= 2; i++) {
        rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(i + ctx->rank), 1);
        rk_post(ctx, rk_all_reduce_request(ctx->world, x, RK_SUM));
    }
}

static void the_first_mismatch_is_the_one_reported(void **state) {
    (void)state;
    rk_finding found =
        rk_test_finds(RK_COLLECTIVE_MISMATCH,
                      (rk_test_scripts){reduce_twice_without_waiting, .topology = "dp=2"});
    assert_mentions(found.message, "collective 0", "f32[1]", "f32[2]");
}

static void a_cycle_leaves_out_the_ranks_that_only_wait_on_it(void **state) {
    (void)state;
    rk_finding found = rk_test_finds(RK_DEADLOCK, CALLS("dp=4", {RECEIVE(1, 2)}, {RECEIVE(1, 3)},
                                                        {RECEIVE(1, 1)}, {RECEIVE(1, 2)}));
    assert_true(found.is_cycle);
    assert_string_equal(rk_test_ranks_of(&found).text, "1 3 2");
    assert_mentions(found.message, "rank 1 waits for rank 3 in receive on group world",
                    "rank 3 waits for rank 2", "rank 2 waits for rank 1");
}

static void crossed_sends_hang_unless_they_are_eager(void **state) {
    (void)state;
    rk_test_scripts crossed =
        CALLS("dp=2,eager=15", {SEND(4, 1), RECEIVE(4, 1)}, {SEND(4, 0), RECEIVE(4, 0)});
    assert_true(rk_test_finds(RK_DEADLOCK, crossed).is_cycle);
    crossed.topology = "dp=2,eager=16";
    rk_test_finds(RK_NO_FINDING, crossed);
}

static void meet_in_two_groups_in_opposite_orders(rk_context *ctx, const void *settings) {
    (void)settings;
    rk_group *groups[] = {ctx->world, rk_group_of(ctx, "pair", (int[]){0, 1}, 2)};
    rk_end_step(ctx);
    rk_barrier(ctx, groups[ctx->rank]);
    rk_barrier(ctx, groups[1 - ctx->rank]);
}

static void a_cycle_can_run_through_two_groups(void **state) {
    (void)state;
    rk_finding found = rk_test_finds(
        RK_DEADLOCK, (rk_test_scripts){meet_in_two_groups_in_opposite_orders, .topology = "dp=2"});
    assert_mentions(found.message, "barrier on group world", "barrier on group pair");
    assert_int_equal(found.step, 1);
    assert_int_equal(found.location_count, 1);
}

static void waiting_for_a_rank_that_has_ended_is_a_deadlock(void **state) {
    (void)state;
    rk_finding found =
        rk_test_finds(RK_DEADLOCK, CALLS("dp=3", {SUM(1), SUM(1)}, {SUM(1), SUM(1)}, {SUM(1)}));
    assert_false(found.is_cycle);
    assert_string_equal(rk_test_ranks_of(&found).text, "0 2");
    assert_mentions(found.message, "rank 0 waits for rank 2 in all_reduce", "rank 2 has ended");
    assert_int_equal(found.sequence, 1);
    assert_false(rk_test_finds(RK_DEADLOCK, CALLS("dp=2", {SEND(1, 1)})).is_cycle);
}

// The wait is in an earlier step than the failure, so it would win if it counted.
static void fail_a_step_ahead_of_the_others(rk_context *ctx, const void *settings) {
    (void)settings;
    if (ctx->rank == 1 && rk_end_step(ctx) == RK_OK)
        rk_fail(ctx, RK_ASSERTION, "the cause");
    rk_barrier(ctx, ctx->world);
}

static void waiting_for_a_rank_that_failed_is_a_consequence(void **state) {
    (void)state;
    rk_finding found = rk_test_finds(
        RK_ERROR, (rk_test_scripts){fail_a_step_ahead_of_the_others, .topology = "dp=3"});
    assert_string_equal(found.message, "rank 1: the cause");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matching_calls_are_quiet),
        cmocka_unit_test(a_mismatch_names_what_differs_and_both_sides),
        cmocka_unit_test(a_send_must_agree_with_its_receive),
        cmocka_unit_test(the_first_mismatch_is_the_one_reported),
        cmocka_unit_test(a_cycle_leaves_out_the_ranks_that_only_wait_on_it),
        cmocka_unit_test(crossed_sends_hang_unless_they_are_eager),
        cmocka_unit_test(a_cycle_can_run_through_two_groups),
        cmocka_unit_test(waiting_for_a_rank_that_has_ended_is_a_deadlock),
        cmocka_unit_test(waiting_for_a_rank_that_failed_is_a_consequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
