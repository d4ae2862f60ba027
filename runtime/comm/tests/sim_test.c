// The `sim` backend: the conformance suite, the ledger, and replay from a seed.
#include <string.h>

#include "runtime/comm/tests/conformance.h"
#include "runtime/tests/testing.h"

static void sim_conforms_on_every_seed(void **state) {
    (void)state;
    for (const rk_test_scenario *scenario = rk_test_conformance; scenario->name; scenario++)
        for (rk_job job = scenario->job; job.seed < 8; job.seed++) {
            rk_error error = rk_test_job(job);
            if (error.status != scenario->ending)
                fail_msg("%s, seed %d: status %d at line %d: %s", scenario->name, (int)job.seed,
                         error.status, error.where.line, error.message);
        }
}

enum { MAX_ENTRIES = 8 };

// Rank 0's ledger, and the order of everyone's events.
typedef struct {
    rk_ledger_entry entries[MAX_ENTRIES];
    bool completed[MAX_ENTRIES];
    int count;
    rk_group_event last_group;
    rk_traffic traffic;
    char order[1024];
    int first_line;
} journal;

static void record(void *self, const rk_event *event) {
    journal *seen = self;
    rk_text_append(seen->order, sizeof seen->order, "%d%c", event->rank, 'a' + event->kind);
    if (event->kind == RK_EVENT_GROUP)
        seen->last_group = *(const rk_group_event *)event->body;
    if (event->rank != 0)
        return;
    if (event->kind == RK_EVENT_POSTED && seen->count < MAX_ENTRIES)
        seen->entries[seen->count++] = *(const rk_ledger_entry *)event->body;
    if (event->kind == RK_EVENT_COMPLETED && *(const int *)event->body < seen->count)
        seen->completed[*(const int *)event->body] = true;
    if (event->kind == RK_EVENT_EXIT)
        seen->traffic = ((const rk_exit_event *)event->body)->traffic;
}

static void talk_and_then_hang(rk_context *ctx, void *user) {
    rk_group *group = rk_group_of(ctx, "turned", (int[]){2, 0, 1}, 3);
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 3), 1);
    rk_tensor *y = rk_zeros_like(ctx, x);
    rk_request ring[2];
    ((journal *)user)->first_line = __LINE__ + 1;
    rk_all_reduce(ctx, group, x, RK_MAX);
    rk_broadcast(ctx, group, x, 0);
    ring[0] = rk_send_request(group, x, (group->index + 1) % 3);
    ring[1] = rk_receive_request(group, y, (group->index + 2) % 3);
    rk_post_batch(ctx, ring, 2);
    if (ctx->rank == 0)
        rk_barrier(ctx, group);
}

static rk_error run_into(journal *seen, uint64_t seed) {
    *seen = (journal){0};
    return rk_test_job((rk_job){.main = talk_and_then_hang,
                                .user = seen,
                                .world_size = 3,
                                .seed = seed,
                                .recorder = {record, seen}});
}

static void the_ledger_has_each_call_and_its_line(void **state) {
    (void)state;
    static const struct {
        const char *label;
        int sequence, batch, line;
        bool completed;
    } wanted[] = {
        {"all_reduce(max) f32[2,3]", 0, 1, 0, true},
        {"broadcast f32[2,3] from rank 2", 1, 2, 1, true},
        {"send f32[2,3] to rank 1", 0, 3, 2, true},
        {"receive f32[2,3] from rank 2", 0, 3, 3, true},
        {"barrier", 2, 4, 6, false},
    };
    journal seen;
    rk_error error = run_into(&seen, 1);
    assert_string_equal(error.message, "rank 0: its barrier can never finish");
    assert_int_equal(error.where.line, seen.first_line + 6);
    assert_string_equal(seen.last_group.name, "turned");
    assert_true(seen.traffic.collectives == 3 && seen.traffic.messages == 1);
    assert_int_equal(seen.count, RK_LENGTH(wanted));
    for (int i = 0; i < RK_LENGTH(wanted); i++) {
        const rk_ledger_entry *entry = &seen.entries[i];
        assert_string_equal(rk_signature_label(&entry->signature).text, wanted[i].label);
        assert_string_equal(entry->location,
                            rk_label_of("%s:%d", __FILE__, seen.first_line + wanted[i].line).text);
        assert_int_equal(entry->group, seen.last_group.id);
        assert_int_equal(entry->sequence, wanted[i].sequence);
        assert_int_equal(entry->batch, wanted[i].batch);
        assert_int_equal(seen.completed[i], wanted[i].completed);
    }
}

static void the_seed_decides_the_order_of_events(void **state) {
    (void)state;
    journal first;
    journal other;
    run_into(&first, 0);
    for (uint64_t seed = 0; seed < 5; seed++) {
        run_into(&other, seed);
        assert_int_equal(strcmp(first.order, other.order) == 0, seed == 0);
    }
}

// The last rank to post is the only one, so nothing but the network's lag can hold the copy back.
static void peek_before_the_wait(rk_context *ctx, void *arrivals) {
    rk_tensor *whole = TENSOR(ctx, RK_F32, RK_SHAPE(1), 0);
    rk_ticket ticket =
        rk_post(ctx, rk_all_gather_request(ctx->world, whole, TENSOR(ctx, RK_F32, RK_SCALAR, 1)));
    *(int *)arrivals += (int)rk_item(ctx, whole);
    rk_wait(ctx, ticket);
    expect_true(ctx, rk_item(ctx, whole) == 1);
}

static void the_seed_decides_when_data_moves(void **state) {
    (void)state;
    int early = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        int arrivals = 0;
        rk_job job = {
            .main = peek_before_the_wait, .user = &arrivals, .world_size = 1, .seed = seed};
        rk_test_passes(job);
        rk_test_passes(job);
        assert_int_not_equal(arrivals, 1);
        early += arrivals / 2;
    }
    assert_in_range(early, 1, 19);
}

// The 1 survives only if it is added last.
static void sum_in_group_order(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SCALAR, (double[]){1e30, 1, -1e30}[ctx->rank]);
    rk_all_reduce(ctx, rk_group_of(ctx, "turned", (int[]){0, 2, 1}, 3), x, RK_SUM);
    expect_true(ctx, rk_item(ctx, x) == 1);
}

static void the_seed_does_not_change_a_sum(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++)
        rk_test_passes((rk_job){.main = sum_in_group_order, .world_size = 3, .seed = seed});
}

static void fail_on_the_last_rank(rk_context *ctx, void *user) {
    (void)user;
    if (ctx->rank == 2)
        rk_fail(ctx, RK_REFUSED, "the cause");
    rk_barrier(ctx, ctx->world);
}

static void a_job_reports_the_cause_and_not_its_echoes(void **state) {
    (void)state;
    rk_error error = rk_test_job((rk_job){.main = fail_on_the_last_rank, .world_size = 3});
    assert_int_equal(error.status, RK_REFUSED);
    assert_string_equal(error.message, "rank 2: the cause");
    error = rk_test_job((rk_job){.main = fail_on_the_last_rank, .world_size = RK_MAX_RANKS + 1});
    assert_int_equal(error.status, RK_INVALID);
}

static void name_a_group_both_ways(rk_context *ctx, void *user) {
    const int **first_seen = user;
    int first = ctx->rank % 2;
    rk_group *group = rk_strided_group(ctx, "some", first, 2, 3);
    expect_true(ctx, group == rk_group_of(ctx, "some", (int[]){first, first + 2, first + 4}, 3));
    expect_true(ctx, group->members[group->index] == ctx->rank);
    expect_true(ctx, group != rk_group_of(ctx, "some", (int[]){first, first + 4, first + 2}, 3));
    first_seen[first] = first_seen[first] ? first_seen[first] : group->members;
    expect_true(ctx, first_seen[first] == group->members);
    rk_strided_group(ctx, "too long", first, 2, 4);
    expect_failure(ctx, RK_INVALID, "lacks 4 ranks");
}

static void a_groups_ranks_share_one_list_of_members(void **state) {
    (void)state;
    const int *first_seen[2] = {0};
    rk_test_passes((rk_job){.main = name_a_group_both_ways, .user = first_seen, .world_size = 6});
}

static void leak_a_tensor(rk_context *ctx, void *user) {
    (void)user;
    rk_retain(rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(3)));
}

static void memory_that_outlives_a_rank_is_reported(void **state) {
    (void)state;
    assert_non_null(strstr(rk_test_job((rk_job){.main = leak_a_tensor}).message, "12 B"));
}

// Without the attribute, AddressSanitizer may move the variables off the stack.
__attribute__((no_sanitize("address"))) static void sum_through_local_copies(rk_context *ctx,
                                                                             void *user) {
    (void)user;
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2), ctx->rank + 1);
    rk_tensor *y = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(4));
    rk_tensor part = *x;
    rk_tensor all = *y;
    rk_group group = *ctx->world;
    rk_all_gather(ctx, &group, &all, &part);
    expect_close(ctx, y, TENSOR(ctx, RK_F32, RK_SHAPE(4), 1, 1, 2, 2), 0);
    rk_all_reduce(ctx, &group, &part, RK_SUM);
    expect_close(ctx, x, TENSOR(ctx, RK_F32, RK_SHAPE(2), 3, 3), 0);
}

static void what_lies_on_the_shared_stack_can_be_posted(void **state) {
    (void)state;
    rk_test_passes((rk_job){.main = sum_through_local_copies, .world_size = 2});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sim_conforms_on_every_seed),
        cmocka_unit_test(the_ledger_has_each_call_and_its_line),
        cmocka_unit_test(the_seed_decides_the_order_of_events),
        cmocka_unit_test(the_seed_decides_when_data_moves),
        cmocka_unit_test(the_seed_does_not_change_a_sum),
        cmocka_unit_test(a_job_reports_the_cause_and_not_its_echoes),
        cmocka_unit_test(a_groups_ranks_share_one_list_of_members),
        cmocka_unit_test(what_lies_on_the_shared_stack_can_be_posted),
        cmocka_unit_test(memory_that_outlives_a_rank_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
