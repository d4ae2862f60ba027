#include "runtime/parallel/pipeline/ties.h"

#include "runtime/nn/slot_index.h"

// [parameters, stages]: whether a block of the stage uses the parameter.
static const bool *find_uses(rk_context *ctx, const rk_graph *graph, rk_slot_list parameters) {
    int64_t stages = graph->pipeline->group->size;
    const rk_slot_index *positions = rk_index_slots(ctx, parameters);
    bool *uses = RK_NEW(ctx, bool, stages *parameters.count);
    RK_EACH(block, graph->blocks) {
        if (!block->module || block->owner < 0 || block->owner >= stages)
            continue;
        rk_scope scope = rk_scope_open(ctx);
        rk_slot_list slots = rk_slots(ctx, block->module);
        RK_EACH(slot, slots) {
            int position = rk_slot_position(positions, rk_slot_source(*slot));
            if (position >= 0)
                uses[position * stages + block->owner] = true;
        }
        rk_scope_close(ctx, scope);
    }
    return uses;
}

// holds: [stages]
static rk_group *holders_of(rk_context *ctx, const rk_group *stages, const bool *holds) {
    rk_scope scope = rk_scope_open(ctx);
    int *members = RK_NEW(ctx, int, stages->size);
    if (rk_failed(ctx))
        return NULL;
    int size = 0;
    for (int index = 0; index < stages->size; index++)
        if (holds[index])
            members[size++] = stages->members[index];
    rk_group *holders = size > 1 ? rk_group_of(ctx, "tied", members, size) : NULL;
    if (holders) // the other pipelines add up the same gradients
        holders->has_ordered_sums = stages->has_ordered_sums;
    rk_scope_close(ctx, scope);
    return holders;
}

rk_ties rk_find_ties(rk_context *ctx, const rk_graph *graph) {
    if (rk_failed(ctx))
        return (rk_ties){0};
    rk_slot_list parameters = rk_trainable_slots(ctx, graph->root);
    rk_ties ties = {RK_NEW(ctx, rk_group *, parameters.count)};
    const rk_group *stages = graph->pipeline->group;
    rk_scope scope = rk_scope_open(ctx);
    const bool *uses = find_uses(ctx, graph, parameters);
    for (int64_t i = 0; i < parameters.count && !rk_failed(ctx); i++)
        ties.holders[i] = holders_of(ctx, stages, uses + i * stages->size);
    rk_scope_close(ctx, scope);
    return ties;
}

bool rk_is_first_holder(rk_ties ties, int index) {
    return !ties.holders || !ties.holders[index] || ties.holders[index]->index == 0;
}

rk_status rk_sum_tied_gradients(rk_context *ctx, rk_ties ties, rk_slot_list parameters) {
    rk_scope scope = rk_scope_open(ctx);
    for (int i = 0; ties.holders && i < parameters.count && !rk_failed(ctx); i++) {
        rk_tensor *parameter = parameters.items[i]->tensor;
        if (!ties.holders[i] || !rk_any(ctx, ties.holders[i], parameter->grad != NULL))
            continue;
        if (!parameter->grad)
            rk_hold(&parameter->grad, rk_zeros_like(ctx, parameter));
        rk_all_reduce(ctx, ties.holders[i], parameter->grad, RK_SUM);
    }
    return rk_scope_close(ctx, scope);
}
