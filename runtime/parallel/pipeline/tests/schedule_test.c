#include "runtime/parallel/pipeline/schedule.h"

#include <string.h>

#include "runtime/parallel/tests/probes.h"

enum { MOST_STAGES = 24, MOST_MICROBATCHES = 32 };

// `chunks` stages a rank, dealt in turn.
static rk_task_list dealt(rk_context *ctx, rk_schedule schedule, int ranks, int chunks,
                          int microbatches) {
    int owners[MOST_STAGES];
    for (int stage = 0; stage < ranks * chunks; stage++)
        owners[stage] = stage % ranks;
    return rk_schedule_tasks(
        ctx, (rk_schedule_request){schedule, owners, ranks * chunks, ranks, microbatches, false});
}

static void expect_order(rk_context *ctx, rk_task_list tasks, int stage, const char *expected) {
    rk_label order = {""};
    RK_EACH(task, tasks)
        if (task->stage == stage)
            rk_text_append(order.text, sizeof order.text, "%s%c%d", order.text[0] ? " " : "",
                           task->backward ? 'B' : 'F', task->microbatch);
    if (strcmp(order.text, expected) != 0)
        rk_fail(ctx, RK_ASSERTION, "stage %d runs %s, not %s", stage, order.text, expected);
}

static int ticks(rk_task_list tasks) {
    return tasks.count ? tasks.items[tasks.count - 1].tick : 0;
}

// The most forwards that ever wait for their backward on a rank, with stages dealt in turn.
static int most_in_flight(rk_task_list tasks, int ranks, int rank) {
    int now = 0;
    int most = 0;
    RK_EACH(task, tasks) {
        if (task->stage % ranks == rank)
            now += task->backward ? -1 : 1;
        most = now > most ? now : most;
    }
    return most;
}

RANK_TEST(afab_runs_all_forwards_and_then_all_backwards, .world_size = 1) {
    for (int stage = 0; stage < 3; stage++)
        expect_order(ctx, dealt(ctx, RK_AFAB, 3, 1, 4), stage, "F0 F1 F2 F3 B0 B1 B2 B3");
}

RANK_TEST(one_f_one_b_warms_up_and_then_alternates, .world_size = 1) {
    rk_task_list tasks = dealt(ctx, RK_1F1B, 3, 1, 5);
    expect_order(ctx, tasks, 0, "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4");
    expect_order(ctx, tasks, 1, "F0 F1 B0 F2 B1 F3 B2 F4 B3 B4");
    expect_order(ctx, tasks, 2, "F0 B0 F1 B1 F2 B2 F3 B3 F4 B4");
    expect_order(ctx, dealt(ctx, RK_1F1B, 4, 1, 1), 0, "F0 B0");
}

RANK_TEST(one_f_one_b_is_as_quick_as_afab_with_fewer_microbatches_in_flight, .world_size = 1) {
    for (int ranks = 1; ranks <= 6; ranks++)
        for (int microbatches = 1; microbatches <= 12; microbatches++) {
            rk_task_list tasks = dealt(ctx, RK_1F1B, ranks, 1, microbatches);
            expect_true(ctx, ticks(tasks) == 2 * (microbatches + ranks - 1));
            expect_true(ctx, ticks(tasks) == ticks(dealt(ctx, RK_AFAB, ranks, 1, microbatches)));
            for (int rank = 0; rank < ranks; rank++)
                expect_true(ctx, most_in_flight(tasks, ranks, rank) <= ranks - rank);
        }
}

// With two chunks a rank, a tick is half the work.
RANK_TEST(interleaving_shrinks_the_bubble, .world_size = 1) {
    expect_true(ctx, 2 * ticks(dealt(ctx, RK_1F1B, 4, 1, 8)) == 44);
    expect_true(ctx, ticks(dealt(ctx, RK_INTERLEAVED, 4, 2, 8)) == 38);
}

RANK_TEST(interleaving_takes_megatrons_time_and_no_more_memory, .world_size = 1) {
    for (int ranks = 2; ranks <= 8; ranks++)
        for (int chunks = 2; chunks <= 3; chunks++)
            for (int microbatches = ranks; microbatches <= 4 * ranks; microbatches += ranks) {
                rk_task_list tasks = dealt(ctx, RK_INTERLEAVED, ranks, chunks, microbatches);
                if (ticks(tasks) != 2 * (chunks * microbatches + ranks - 1))
                    rk_fail(ctx, RK_ASSERTION, "P=%d, v=%d, M=%d takes %d ticks", ranks, chunks,
                            microbatches, ticks(tasks));
                for (int rank = 0; rank < ranks; rank++) {
                    int warm_up = 2 * (ranks - rank - 1) + (chunks - 1) * ranks;
                    expect_true(ctx, most_in_flight(tasks, ranks, rank) <= warm_up + 1);
                }
            }
}

static void expect_valid(rk_context *ctx, rk_schedule_request request) {
    int done_at[2][MOST_STAGES][MOST_MICROBATCHES] = {0}; // [backward]
    int busy_until[MOST_STAGES] = {0};                    // by rank
    rk_task_list tasks = rk_schedule_tasks(ctx, request);
    expect_true(ctx, tasks.count ==
                         request.stages * request.microbatches * (request.forward_only ? 1 : 2));
    RK_EACH(task, tasks) {
        int stage = task->stage;
        int microbatch = task->microbatch;
        int before = stage > 0 ? done_at[0][stage - 1][microbatch] : -1;
        if (task->backward)
            before = stage + 1 < request.stages ? done_at[1][stage + 1][microbatch]
                                                : done_at[0][stage][microbatch];
        expect_true(ctx, before != 0 && before < task->tick);
        expect_true(ctx, done_at[task->backward][stage][microbatch] == 0);
        expect_true(ctx, microbatch == 0 || done_at[task->backward][stage][microbatch - 1] > 0);
        expect_true(ctx, busy_until[request.owners[stage]] < task->tick);
        done_at[task->backward][stage][microbatch] = task->tick;
        busy_until[request.owners[stage]] = task->tick;
    }
}

RANK_TEST(any_placement_gets_each_task_once_and_after_what_it_needs, .world_size = 1) {
    rk_rng rng = rk_rng_for(0, "placements");
    for (int trial = 0; trial < 2000; trial++) {
        int owners[MOST_STAGES];
        rk_schedule_request request = {.schedule = trial % 3, .owners = owners};
        request.ranks = 1 + rk_rng_below(&rng, 6);
        request.stages = 1 + rk_rng_below(&rng, 12);
        request.microbatches = 1 + rk_rng_below(&rng, 20);
        request.forward_only = rk_rng_below(&rng, 5) == 0;
        for (int stage = 0; stage < request.stages; stage++)
            owners[stage] = rk_rng_below(&rng, request.ranks);
        expect_valid(ctx, request);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(afab_runs_all_forwards_and_then_all_backwards),
        cmocka_unit_test(one_f_one_b_warms_up_and_then_alternates),
        cmocka_unit_test(one_f_one_b_is_as_quick_as_afab_with_fewer_microbatches_in_flight),
        cmocka_unit_test(interleaving_shrinks_the_bubble),
        cmocka_unit_test(interleaving_takes_megatrons_time_and_no_more_memory),
        cmocka_unit_test(any_placement_gets_each_task_once_and_after_what_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
