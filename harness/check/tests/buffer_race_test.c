// Buffers that are used between a post and its wait.
#include "harness/tests/cells.h"

typedef enum { NOTHING, READ, MULTIPLY, WRITE, FREE, WRITE_BESIDE } use;

typedef struct {
    rk_comm_op op; // with rank 0 as its root or sender
    int rank;      // the one that uses the buffer
    use how;
} overlap;

static void use_in_flight(rk_context *ctx, const void *settings) {
    const overlap *plan = settings;
    rk_tensor *both = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 2, 2), 1);
    rk_tensor *x = rk_slice(ctx, both, 0, 0, 1);
    rk_request request = RK_REQUEST(plan->op, ctx->world, .tensor = x);
    if (plan->op == RK_SEND) {
        request.op = ctx->rank == 0 ? RK_SEND : RK_RECEIVE;
        request.peer = 1 - ctx->rank;
    }
    rk_ticket ticket = rk_post(ctx, request);
    use how = ctx->rank == plan->rank ? plan->how : NOTHING;
    if (how == READ)
        rk_copy_to(ctx, both, ctx->host);
    if (how == MULTIPLY)
        rk_matmul(ctx, x, x);
    if (how == WRITE || how == WRITE_BESIDE)
        rk_fill(ctx, rk_slice(ctx, both, 0, how == WRITE_BESIDE, 1), 1);
    if (how == FREE)
        rk_free_storage(ctx, x);
    rk_wait(ctx, ticket);
    if (how != FREE)
        rk_fill(ctx, both, 0);
}

static rk_finding finds(rk_finding_kind kind, overlap plan) {
    return rk_test_finds(kind,
                         (rk_test_scripts){use_in_flight, .settings = &plan, .topology = "dp=2"});
}

static void a_race_names_both_lines_though_no_number_changes(void **state) {
    (void)state;
    rk_finding found = finds(RK_RACE, (overlap){RK_SEND, 0, WRITE});
    assert_mentions(found.message, "rank 0: f32[1,2,2] was written by rk_fill at " __FILE__,
                    "send f32[1,2,2] to rank 1, posted at " __FILE__);
    assert_int_equal(found.location_count, 2);
    assert_string_equal(found.group, "world");
    assert_mentions(finds(RK_RACE, (overlap){RK_SEND, 0, FREE}).message, "was freed");
    assert_mentions(finds(RK_RACE, (overlap){RK_ALL_REDUCE, 1, MULTIPLY}).message, "rank 1",
                    "was read by rk_matmul");
}

static void reading_is_a_race_only_where_the_operation_writes(void **state) {
    (void)state;
    finds(RK_NO_FINDING, (overlap){RK_SEND, 0, READ});
    finds(RK_RACE, (overlap){RK_SEND, 1, READ});
    finds(RK_NO_FINDING, (overlap){RK_BROADCAST, 0, READ});
    finds(RK_RACE, (overlap){RK_BROADCAST, 1, READ});
    finds(RK_RACE, (overlap){RK_REDUCE, 0, READ});
    finds(RK_NO_FINDING, (overlap){RK_REDUCE, 1, READ});
}

static void the_rest_of_the_memory_is_free_to_use(void **state) {
    (void)state;
    finds(RK_NO_FINDING, (overlap){RK_ALL_REDUCE, 0, WRITE_BESIDE});
}

static void shift_around_the_ring(rk_context *ctx, const void *in_place) {
    rk_tensor *out = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2), 1);
    rk_tensor *in = in_place ? out : rk_zeros_like(ctx, out);
    rk_request batch[] = {rk_send_request(ctx->world, out, (ctx->rank + 1) % 3),
                          rk_receive_request(ctx->world, in, (ctx->rank + 2) % 3)};
    rk_wait(ctx, rk_post_batch(ctx, batch, RK_LENGTH(batch)));
}

static void the_members_of_a_batch_race_with_each_other(void **state) {
    (void)state;
    rk_test_scripts scripts = {shift_around_the_ring, .topology = "dp=3,eager=1K"};
    rk_test_finds(RK_NO_FINDING, scripts);
    scripts.settings = "in place";
    rk_finding found = rk_test_finds(RK_RACE, scripts);
    assert_mentions(found.message, "was written by receive");
    assert_int_equal(found.location_count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_race_names_both_lines_though_no_number_changes),
        cmocka_unit_test(reading_is_a_race_only_where_the_operation_writes),
        cmocka_unit_test(the_members_of_a_batch_race_with_each_other),
        cmocka_unit_test(the_rest_of_the_memory_is_free_to_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
