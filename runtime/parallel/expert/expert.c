// Spreading the experts over ranks, and what follows for their gradients.
#include "runtime/comm/comm.h"
#include "runtime/nn/optimizer.h"
#include "runtime/parallel/expert/parts.h"

static rk_label obstacle_to_layer(const rk_module *layer, const rk_mixture_options *options,
                                  const rk_topology *topology) {
    int ep = topology->ep > 1 ? topology->ep : 1;
    if (options->experts % ep != 0)
        return rk_label_of("ep=%d must divide the %s of mixture '%s'", ep,
                           rk_count_label(options->experts, "expert").text,
                           rk_module_path(layer).text);
    if (ep > 1 && topology->dev > 1)
        return rk_label_of("expert parallelism takes one device per rank: use dp instead of dev");
    if (ep > 1 && topology->auto_accum)
        return rk_label_of("accum=auto cannot retry under ep, whose ranks would wait for one that "
                           "ran out of memory; give accum a number");
    if (topology->dev > 1 && (options->aux_loss_weight > 0 || options->bias_rate > 0))
        return rk_label_of("a balanced mixture counts the tokens of one device per rank: use dp "
                           "instead of dev");
    return (rk_label){""};
}

rk_label rk_obstacle_to_experts(const rk_module *model, const rk_topology *topology) {
    const rk_mixture_options *options = rk_mixture_options_of(model);
    rk_label reason = options ? obstacle_to_layer(model, options, topology) : (rk_label){""};
    for (int i = 0; i < model->children.count && !reason.text[0]; i++)
        reason = rk_obstacle_to_experts(model->children.items[i], topology);
    return reason;
}

static rk_tensor_cut cut_among(const rk_group *group, rk_slot *slot, int axis, int blocks) {
    slot->shape.extent[axis] /= group->size;
    return (rk_tensor_cut){axis, blocks, group->size, group->index};
}

static void cut_experts(rk_context *ctx, const rk_grid *grid, rk_module *layer) {
    const rk_module *experts = rk_child(ctx, layer, "experts");
    bool cuts_hidden =
        grid->tp->size > 1 && rk_mixture_options_of(layer)->hidden % grid->tp->size == 0;
    if (!experts || (!cuts_hidden && grid->ep->size == 1))
        return;
    layer->communicates = true;
    RK_EACH(slot, experts->slots) {
        rk_require(ctx, !(*slot)->tensor, RK_INVALID, "%s is materialized, so it cannot be cut",
                   rk_slot_path(*slot).text);
        (*slot)->expert_cut = cut_among(grid->ep, *slot, 0, 1);
        (*slot)->replicas = grid->ep->size > 1 ? grid->expert_replicas : NULL;
    }
    rk_slot *gate_up = rk_find_slot(experts, "gate_up");
    rk_slot *down = rk_find_slot(experts, "down");
    if (cuts_hidden) {
        gate_up->cut = cut_among(grid->tp, gate_up, 1, 2);
        down->cut = cut_among(grid->tp, down, 2, 1);
    }
}

bool rk_has_cut_experts(const rk_module *module) {
    if (rk_mixture_options_of(module))
        RK_EACH(child, module->children)
            if (rk_find_slot(*child, "down"))
                return rk_is_cut(rk_find_slot(*child, "down")->cut);
    return false;
}

// Under hybrid sharding, an expert is sharded over the fewest consecutive replicas that span whole
// groups of shards. Where `ep` divides `shard`, those are its replicas within one group.
static rk_hybrid_groups zero_groups(rk_context *ctx, const rk_grid *grid) {
    rk_group *all = grid->expert_replicas;
    if (!grid->zero.replicas || grid->ep->size == 1)
        return (rk_hybrid_groups){all, NULL};
    int size = 1;
    while (size * grid->ep->size % grid->zero.shards->size != 0)
        size++;
    int stride = grid->tp->size * grid->ep->size;
    int place = all->index % size;
    rk_hybrid_groups groups = {
        rk_strided_group(ctx, "ep-shards", all->members[all->index - place], stride, size),
        rk_strided_group(ctx, "ep-shard-replicas", all->members[place], stride * size,
                         all->size / size),
    };
    if (!rk_failed(ctx))
        groups.shards->has_ordered_sums = groups.replicas->has_ordered_sums = all->has_ordered_sums;
    return groups;
}

rk_expert_parallel *rk_expert_parallel_new(rk_context *ctx, rk_module *model, const rk_grid *grid,
                                           bool is_sharded, const rk_expert_steps *steps) {
    rk_module_list modules = rk_modules(ctx, model);
    rk_expert_parallel description = {
        .grid = grid,
        .steps = *steps,
        .layers = {.items = modules.items},
        .zero = zero_groups(ctx, grid),
        .is_sharded = is_sharded,
    };
    rk_expert_parallel *parallel = RK_COPY_OF(ctx, description);
    if (!parallel)
        return NULL;
    RK_EACH(module, modules) {
        const rk_mixture_options *options = rk_mixture_options_of(*module);
        if (!options)
            continue;
        ((rk_mixture_state *)(*module)->state)->parallel = parallel;
        (*module)->communicates |= grid->cp->size > 1 && rk_looks_at_sequences(options);
        cut_experts(ctx, grid, *module);
        parallel->layers.items[parallel->layers.count++] = *module;
    }
    return rk_failed(ctx) ? NULL : parallel;
}

rk_status rk_experts_finish_gradients(rk_context *ctx, const rk_expert_parallel *parallel,
                                      rk_slot_list masters) {
    const rk_grid *grid = parallel->grid;
    RK_EACH(master, masters)
        if (rk_is_cut((*master)->expert_cut) && (*master)->tensor->grad)
            rk_scale_in_place(ctx, (*master)->tensor->grad,
                              (double)grid->expert_replicas->size /
                                  parallel->steps.gradient_divisor(grid));
    return rk_status_of(ctx);
}

rk_status rk_experts_add_squares(rk_context *ctx, const rk_expert_parallel *parallel,
                                 rk_tensor *squares) {
    if (parallel->counted.count == 0)
        return rk_status_of(ctx);
    const rk_grid *grid = parallel->grid;
    const rk_group *copies = parallel->is_sharded ? parallel->zero.replicas : grid->expert_replicas;
    bool is_first_copy = !copies || copies->index == 0;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *all =
        rk_gradient_squares(ctx, is_first_copy ? parallel->counted : (rk_slot_list){0});
    rk_all_reduce(ctx, grid->gradients, all, RK_SUM);
    if (!parallel->is_sharded || grid->zero.shards->index == 0)
        rk_add_in_place(ctx, squares, all);
    return rk_scope_close(ctx, scope);
}
