// A rank has as many slots for forwards as for backwards. With several chunks they come in rounds:
// one microbatch a rank through the first chunk, the same ones through the second, and so on. The
// slots that a short last round or a missing stage would fill stay idle.
#include "runtime/parallel/pipeline/table.h"

typedef struct {
    rk_table_request request;
    int chunks, slots;
    int depth;  // forwards that fill the pipeline behind this rank
    int stride; // ticks from one slot to the next
    int lead;   // the tick of rank 0's first backward
} table_plan;

static table_plan plan_for(rk_table_request request) {
    int ranks = request.ranks;
    int behind = ranks - 1 - request.rank;
    int chunks = (request.stages + ranks - 1) / ranks;
    int rounds = (request.microbatches + ranks - 1) / ranks;
    table_plan plan = {
        .request = request,
        .chunks = chunks,
        .slots = chunks > 1 ? rounds * ranks * chunks : request.microbatches,
        .stride = 1,
    };
    if (request.schedule == RK_AFAB) {
        plan.depth = plan.slots;
        plan.lead = 2 * (ranks - 1) + plan.slots;
    } else if (chunks > 1) {
        plan.depth = 2 * behind + (chunks - 1) * ranks;
        plan.lead = 2 * (ranks - 1) + (chunks - 1) * ranks;
    } else {
        plan.depth = behind;
        plan.stride = 2;
        plan.lead = 2 * ranks - 1;
    }
    return plan;
}

static void add_task(rk_context *ctx, rk_table *table, const table_plan *plan, int slot,
                     bool backward) {
    int ranks = plan->request.ranks;
    int rank = plan->request.rank;
    int round = ranks * plan->chunks;
    int chunk = slot % round / ranks;
    rk_task task = {
        .tick = (backward ? plan->lead - rank : rank) + plan->stride * slot,
        .stage = (backward ? plan->chunks - 1 - chunk : chunk) * ranks + rank,
        .microbatch = slot / round * ranks + slot % ranks,
        .backward = backward,
    };
    if (task.microbatch < plan->request.microbatches && task.stage < plan->request.stages)
        (void)RK_APPEND_ON_HEAP(ctx, &table->tasks, task);
}

rk_table rk_table_for(rk_context *ctx, rk_table_request request, rk_warm_up_rule warm_up) {
    table_plan plan = plan_for(request);
    int ahead = warm_up(plan.depth, plan.slots);
    int steady = plan.slots - ahead;
    rk_table table = {0};
    for (int i = 0; i < ahead; i++)
        add_task(ctx, &table, &plan, i, false);
    for (int i = 0; i < steady; i++) {
        add_task(ctx, &table, &plan, ahead + i, false);
        add_task(ctx, &table, &plan, i, true);
    }
    table.cool_down = table.tasks.count;
    for (int i = 0; i < ahead; i++)
        add_task(ctx, &table, &plan, steady + i, true);
    rk_own(ctx, table.tasks.items, rk_heap_give);
    return rk_failed(ctx) ? (rk_table){0} : table;
}
