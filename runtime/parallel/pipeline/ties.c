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
    bool holds[RK_MAX_RANKS] = {false};
    RK_EACH(block, graph->blocks)
        if (block->module && block->owner >= 0 && block->owner < stages->size &&
            uses(block->module, parameter))
            holds[block->owner] = true;
    int members[RK_MAX_RANKS];
    int size = 0;
    for (int index = 0; index < stages->size; index++)
        if (holds[index])
            members[size++] = stages->members[index];
    return size > 1 ? rk_group_of(ctx, "tied", members, size) : NULL;
}

rk_ties rk_find_ties(rk_context *ctx, const rk_graph *graph) {
    if (rk_failed(ctx))
        return (rk_ties){0};
    rk_ties ties = {.parameters = rk_trainable_slots(ctx, graph->root)};
    ties.holders = RK_NEW(ctx, rk_group *, ties.parameters.count);
    ties.counted.items = RK_NEW(ctx, rk_slot *, ties.parameters.count);
    for (int i = 0; i < ties.parameters.count && !rk_failed(ctx); i++) {
        ties.holders[i] = holders_of(ctx, graph, ties.parameters.items[i]);
        if (!ties.holders[i] || ties.holders[i]->index == 0)
            ties.counted.items[ties.counted.count++] = ties.parameters.items[i];
    }
    return ties;
}

rk_status rk_sum_tied_gradients(rk_context *ctx, const rk_ties *ties) {
    rk_scope scope = rk_scope_open(ctx);
    for (int i = 0; i < ties->parameters.count && !rk_failed(ctx); i++) {
        rk_tensor *parameter = ties->parameters.items[i]->tensor;
        if (!ties->holders[i] || !rk_any(ctx, ties->holders[i], parameter->grad != NULL))
            continue;
        if (!parameter->grad)
            rk_hold(&parameter->grad, rk_zeros_like(ctx, parameter));
        rk_all_reduce(ctx, ties->holders[i], parameter->grad, RK_SUM);
    }
    return rk_scope_close(ctx, scope);
}
