// What the checks make of an all-to-all.
#include "harness/tests/cells.h"

// Every pair exchanges one row, except that one member expects `rows` from `sender`.
typedef struct {
    int sender, receiver; // indices into a group that lists the world backwards
    int64_t rows, row_length;
    int absent; // the rank that never comes, if above 0
} odd_split;

static void exchange_rows(rk_context *ctx, const void *settings) {
    const odd_split *odd = settings;
    int size = ctx->world->size;
    int *members = RK_NEW(ctx, int, size);
    int64_t *received = RK_NEW(ctx, int64_t, size);
    if (rk_failed(ctx) || (odd->absent > 0 && ctx->rank == odd->absent))
        return;
    for (int i = 0; i < size; i++) {
        members[i] = size - 1 - i;
        received[i] = 1;
    }
    rk_group *group = rk_group_of(ctx, "backwards", members, size);
    bool is_odd = ctx->rank == members[odd->receiver];
    received[odd->sender] = odd->rows;
    int64_t rows = is_odd ? size - 1 + odd->rows : size;
    rk_all_to_all(ctx, group, rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(rows, odd->row_length)),
                  rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(size, odd->row_length), 1),
                  is_odd ? received : NULL, NULL);
}

static rk_finding finds(rk_finding_kind kind, const char *topology, odd_split odd) {
    return rk_test_finds(kind,
                         (rk_test_scripts){exchange_rows, .settings = &odd, .topology = topology});
}

static void splits_that_agree_are_quiet(void **state) {
    (void)state;
    finds(RK_NO_FINDING, "dp=3", (odd_split){0, 2, .rows = 1, .row_length = 4});
}

static void a_mismatch_names_the_two_ranks_and_their_counts(void **state) {
    (void)state;
    rk_finding found =
        finds(RK_COLLECTIVE_MISMATCH, "dp=4", (odd_split){0, 2, .rows = 3, .row_length = 4});
    assert_mentions(found.message,
                    "collective 0 of group backwards differs in splits: rank 3 sends 1 row "
                    "(4 elements) to rank 1, which expects 3 rows (12 elements)",
                    "rank 1 posted all_to_all f32[4,4] at " __FILE__);
    assert_string_equal(rk_test_ranks_of(&found).text, "1 3");

    found = finds(RK_COLLECTIVE_MISMATCH, "dp=100", (odd_split){2, 9, .rows = 0, .row_length = 1});
    assert_mentions(found.message, "rank 97 sends 1 element to rank 90, which expects 0 elements");
    assert_string_equal(rk_test_ranks_of(&found).text, "90 97");
}

static void a_rank_can_disagree_with_itself(void **state) {
    (void)state;
    rk_finding found =
        finds(RK_COLLECTIVE_MISMATCH, "dp=1", (odd_split){0, 0, .rows = 2, .row_length = 1});
    assert_mentions(found.message, "rank 0 sends 1 element to rank 0, which expects 2 elements");
    assert_string_equal(rk_test_ranks_of(&found).text, "0");
}

static void a_missing_member_hides_no_mismatch_and_makes_none(void **state) {
    (void)state;
    odd_split odd = {0, 2, .rows = 2, .row_length = 1, .absent = 1};
    finds(RK_COLLECTIVE_MISMATCH, "dp=3", odd);
    odd.rows = 1;
    assert_mentions(finds(RK_DEADLOCK, "dp=3", odd).message, "all_to_all on group backwards");
}

typedef struct {
    bool uses_output, writes;
} early_use;

static void use_in_flight(rk_context *ctx, const void *settings) {
    const early_use *use = settings;
    rk_tensor *in = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2), 1);
    rk_tensor *out = rk_zeros_like(ctx, in);
    rk_ticket ticket = rk_post(ctx, rk_all_to_all_request(ctx->world, out, in, NULL, NULL));
    if (use->writes)
        rk_fill(ctx, use->uses_output ? out : in, 0);
    else
        rk_tanh(ctx, use->uses_output ? out : in);
    rk_wait(ctx, ticket);
}

static void only_reading_the_input_is_no_race(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        early_use use = {.uses_output = i & 1, .writes = i & 2};
        rk_test_finds(i == 0 ? RK_NO_FINDING : RK_RACE,
                      (rk_test_scripts){use_in_flight, .settings = &use, .topology = "dp=2"});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_that_agree_are_quiet),
        cmocka_unit_test(a_mismatch_names_the_two_ranks_and_their_counts),
        cmocka_unit_test(a_rank_can_disagree_with_itself),
        cmocka_unit_test(a_missing_member_hides_no_mismatch_and_makes_none),
        cmocka_unit_test(only_reading_the_input_is_no_race),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
