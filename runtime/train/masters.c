#include "runtime/train/masters.h"

#include "runtime/nn/slot_index.h"
#include "runtime/parallel/expert/expert.h"

static void lower_precision(rk_context *ctx, rk_tensor *parameter, rk_dtype dtype) {
    rk_scope scope = rk_scope_open(ctx);
    if (parameter->dtype == RK_F32 && dtype != RK_F32)
        rk_set_storage(ctx, parameter, rk_cast(ctx, parameter, dtype));
    rk_scope_close(ctx, scope);
}

// A master keeps the memory that its parameter is about to leave.
static rk_slot_list detached_copies(rk_context *ctx, rk_slot_list parameters) {
    rk_slot_list masters = {.items = RK_NEW(ctx, rk_slot *, parameters.count)};
    RK_EACH(slot, parameters) {
        rk_slot master = **slot;
        master.tensor = rk_detach(ctx, master.tensor);
        rk_slot *lasting = RK_COPY_OF(ctx, master);
        if (lasting)
            masters.items[masters.count++] = lasting;
    }
    return masters;
}

void rk_make_masters(rk_context *ctx, rk_trainer *trainer) {
    const rk_recipe *recipe = &trainer->recipe;
    const rk_topology *topology = trainer->topology;
    rk_zero_options options = {.stage = topology->zero,
                               .dtype = topology->dtype,
                               .ddp = recipe->ddp,
                               .holders = trainer->ties.holders,
                               .replicas = trainer->grid.zero.replicas,
                               .hybrid = &recipe->steps.hybrid,
                               .experts = trainer->experts->zero};
    if (topology->zero)
        trainer->zero = rk_zero_new(ctx, recipe->model, trainer->grid.zero.shards, options,
                                    &recipe->steps.zero);
    trainer->masters = trainer->zero               ? trainer->zero->masters
                       : topology->dtype == RK_F32 ? trainer->parameters
                                                   : detached_copies(ctx, trainer->parameters);
    trainer->positions = rk_index_slots(ctx, trainer->parameters);
    rk_slot_list all = rk_held_slots(ctx, recipe->model, RK_PARAMETER);
    RK_EACH(slot, all)
        lower_precision(ctx, (*slot)->tensor, topology->dtype);
    RK_EACH(slot, trainer->parameters)
        if ((*slot)->tensor->dtype == topology->dtype)
            (*slot)->tensor->grad_dtype = recipe->steps.accumulator_dtype(topology->dtype);
}

static bool has_copies(const rk_trainer *trainer) {
    return !trainer->zero && trainer->masters.items != trainer->parameters.items;
}

void rk_pass_gradients_to_masters(rk_trainer *trainer) {
    for (int i = 0; has_copies(trainer) && i < trainer->masters.count; i++)
        rk_hold(&trainer->masters.items[i]->tensor->grad,
                trainer->parameters.items[i]->tensor->grad);
}

rk_status rk_publish_masters(rk_context *ctx, rk_trainer *trainer) {
    for (int i = 0; has_copies(trainer) && i < trainer->masters.count; i++)
        rk_map_into(ctx, trainer->parameters.items[i]->tensor, RK_COPY,
                    (rk_operands){.a = trainer->masters.items[i]->tensor});
    return trainer->zero ? rk_zero_publish(ctx, trainer->zero) : rk_status_of(ctx);
}

static const rk_zero_entry *shard_of(const rk_trainer *trainer, rk_slot *slot) {
    return trainer->zero ? rk_zero_entry_of(trainer->zero, rk_slot_source(slot)) : NULL;
}

rk_slot *rk_master_of(const rk_trainer *trainer, rk_slot *slot) {
    int position = rk_slot_position(trainer->positions, rk_slot_source(slot));
    if (position >= 0)
        return trainer->masters.items[position];
    const rk_zero_entry *frozen = shard_of(trainer, slot);
    return frozen ? (rk_slot *)&frozen->master : slot;
}

// All the experts, from each rank's run of them. Both are on the host, and the runs pass through
// the device one at a time, since it may have no room for more.
static rk_tensor *gather_experts(rk_context *ctx, rk_group *ep, rk_tensor_cut cut, rk_tensor *own) {
    if (!own || !rk_is_cut(cut))
        return own;
    rk_tensor *all = rk_empty(ctx, ctx->host, own->dtype, rk_whole_shape(cut, own->shape));
    rk_tensor *run = rk_empty(ctx, ctx->device, own->dtype, own->shape);
    for (int holder = 0; holder < ep->size; holder++) {
        if (holder == ep->index)
            rk_copy_into(ctx, run, own);
        rk_broadcast(ctx, ep, run, holder);
        rk_copy_into(ctx, rk_alias(ctx, all, holder * rk_count(own), own->shape), run);
    }
    return all;
}

rk_tensor *rk_whole_of(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                       const rk_tensor *part) {
    if (!part)
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    const rk_zero_entry *entry = shard_of(trainer, slot);
    if (entry)
        part = rk_zero_join(ctx, entry, part);
    rk_tensor *own = rk_gather_parts(ctx, trainer->grid.tp, slot->cut, part);
    return rk_scope_return(ctx, scope,
                           gather_experts(ctx, trainer->grid.ep, slot->expert_cut, own));
}

rk_tensor *rk_part_of(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot, rk_tensor *whole) {
    const rk_zero_entry *entry = shard_of(trainer, slot);
    rk_tensor *part = rk_slot_part(ctx, slot, whole);
    return entry ? rk_alias(ctx, part, entry->own.first, RK_SHAPE(entry->own.count)) : part;
}

rk_status rk_observe_wholes(rk_context *ctx, const rk_trainer *trainer, rk_role role,
                            bool publishes) {
    rk_scope scope = rk_scope_open(ctx);
    rk_slot_list slots = rk_slots(ctx, trainer->recipe.model);
    RK_EACH(slot, slots) {
        if (!(*slot)->tensor || (*slot)->role != role)
            continue;
        rk_scope one = rk_scope_open(ctx);
        rk_tensor *whole = rk_whole_of(ctx, trainer, *slot, rk_master_of(trainer, *slot)->tensor);
        if (publishes)
            rk_observe(ctx, rk_slot_path(*slot).text, whole);
        rk_scope_close(ctx, one);
    }
    return rk_scope_close(ctx, scope);
}
