#include "runtime/parallel/pipeline/ties.h"

static bool uses(const rk_module *module, const rk_slot *parameter) {
    RK_EACH(slot, module->slots)
        if (rk_slot_source(*slot) == parameter)
            return true;
    RK_EACH(child, module->children)
        if (uses(*child, parameter))
            return true;
    return false;
}

static rk_group *holders_of(rk_context *ctx, const rk_graph *graph, const rk_slot *parameter) {
    const rk_group *stages = graph->pipeline->group;
    rk_scope scope = rk_scope_open(ctx);
    bool *holds = RK_NEW(ctx, bool, stages->size);
    int *members = RK_NEW(ctx, int, stages->size);
    if (rk_failed(ctx))
        return NULL;
    RK_EACH(block, graph->blocks)
        if (block->module && block->owner >= 0 && block->owner < stages->size &&
            uses(block->module, parameter))
            holds[block->owner] = true;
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
    for (int i = 0; i < parameters.count && !rk_failed(ctx); i++)
        ties.holders[i] = holders_of(ctx, graph, parameters.items[i]);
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
