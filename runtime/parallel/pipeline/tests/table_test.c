#include <string.h>

#include "runtime/parallel/pipeline/ring.h"
#include "runtime/tests/testing.h"

enum { MOST_RANKS = 5, MOST_STAGES = 3 * MOST_RANKS, MOST_MICROBATCHES = 11, NEVER = -1 };

static rk_table table_of(rk_context *ctx, rk_table_request request) {
    return rk_table_for(ctx, request, rk_default_ring_steps.warm_up);
}

static void expect_tasks(rk_context *ctx, rk_table_request request, const char *expected) {
    rk_table table = table_of(ctx, request);
    rk_label text = {""};
    for (int i = 0; i < table.tasks.count; i++) {
        const rk_task *task = &table.tasks.items[i];
        rk_text_append(text.text, sizeof text.text, "%s%s%d%c%d", i ? " " : "",
                       i == table.cool_down ? "| " : "", task->stage, task->backward ? 'B' : 'F',
                       task->microbatch);
    }
    if (strcmp(text.text, expected) != 0)
        rk_fail(ctx, RK_ASSERTION, "the table is %s, not %s", text.text, expected);
}

RANK_TEST(tables_have_the_published_order, .world_size = 1) {
    expect_tasks(ctx, (rk_table_request){RK_1F1B, 3, 3, 0, 4}, "0F0 0F1 0F2 0B0 0F3 0B1 | 0B2 0B3");
    expect_tasks(ctx, (rk_table_request){RK_1F1B, 3, 3, 2, 2}, "2F0 2B0 2F1 2B1");
    expect_tasks(ctx, (rk_table_request){RK_1F1B, 4, 4, 0, 2}, "0F0 0F1 | 0B0 0B1");
    expect_tasks(ctx, (rk_table_request){RK_AFAB, 2, 2, 1, 2}, "1F0 1F1 | 1B0 1B1");
    expect_tasks(ctx, (rk_table_request){RK_INTERLEAVED, 4, 2, 1, 2},
                 "1F0 1F1 3F0 3B0 3F1 3B1 | 1B0 1B1");
}

static void expect_lockstep(rk_context *ctx, rk_table_request request) {
    int ticks[2][MOST_STAGES][MOST_MICROBATCHES]; // forwards, backwards
    memset(ticks, NEVER, sizeof ticks);
    rk_scope scope = rk_scope_open(ctx);
    int tasks = 0;
    for (request.rank = 0; request.rank < request.ranks; request.rank++) {
        rk_table table = table_of(ctx, request);
        int latest = NEVER;
        RK_EACH(task, table.tasks) {
            expect_true(ctx, task->stage % request.ranks == request.rank);
            expect_true(ctx, 2 * task->tick + task->backward > latest);
            latest = 2 * task->tick + task->backward;
            ticks[task->backward][task->stage][task->microbatch] = task->tick;
        }
        tasks += table.tasks.count;
    }
    expect_true(ctx, tasks == 2 * request.stages * request.microbatches);
    int last = request.stages - 1;
    for (int i = 0; i < request.microbatches; i++) {
        expect_true(ctx, ticks[0][0][i] != NEVER && ticks[1][last][i] >= ticks[0][last][i]);
        for (int stage = 0; stage < last; stage++)
            expect_true(ctx, ticks[0][stage + 1][i] == ticks[0][stage][i] + 1 &&
                                 ticks[1][stage][i] == ticks[1][stage + 1][i] + 1);
    }
    rk_scope_close(ctx, scope);
}

RANK_TEST(every_result_is_consumed_at_the_next_tick, .world_size = 1) {
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++)
        for (int ranks = 1; ranks <= MOST_RANKS; ranks++)
            for (int stages = 1; stages <= 3 * ranks; stages++)
                for (int microbatches = 1; microbatches <= MOST_MICROBATCHES; microbatches++)
                    expect_lockstep(ctx,
                                    (rk_table_request){schedule, stages, ranks, 0, microbatches});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_have_the_published_order),
        cmocka_unit_test(every_result_is_consumed_at_the_next_tick),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
