#include "runtime/parallel/replicas.h"

#include "runtime/parallel/topology.h"
#include "runtime/tensor/ops.h"

rk_module *rk_replicate(rk_context *ctx, rk_module *original, rk_device *device) {
    rk_module *replica = rk_module_new(ctx, original->kind, original->forward, original->state);
    if (!replica)
        return NULL;
    *replica = *original;
    replica->parent = NULL;
    replica->slots = (rk_slot_list){0};
    replica->children = (rk_module_list){0};
    RK_EACH(slot, original->slots) {
        rk_slot copy = {
            .role = (*slot)->role == RK_BUFFER ? RK_BUFFER : RK_ATTRIBUTE,
            .dtype = (*slot)->dtype,
            .shape = (*slot)->shape,
            .tensor = rk_to(ctx, rk_tensor_of(ctx, original, (*slot)->name), device),
        };
        rk_add_slot(ctx, replica, (*slot)->name, copy);
    }
    RK_EACH(child, original->children)
        rk_add_child(ctx, replica, (*child)->name, rk_replicate(ctx, *child, device));
    return rk_failed(ctx) ? NULL : replica;
}

static int one_for_each_device_with_rows(int64_t rows, int devices) {
    return rows < devices ? (int)rows : devices;
}

static void set_training_everywhere(rk_replicas *replicas, bool training) {
    rk_set_training(replicas->module, training);
    for (int i = 0; i < replicas->copy_count; i++)
        rk_set_training(replicas->copies[i], training);
}

const rk_replica_steps rk_default_replica_steps = {
    .count = one_for_each_device_with_rows,
    .replicate = rk_replicate,
    .set_training = set_training_everywhere,
};

rk_replicas *rk_replicas_new(rk_context *ctx, rk_module *module, bool lasting,
                             const rk_replica_steps *steps) {
    rk_replicas replicas = {
        .module = module, .copy_count = lasting ? ctx->device_count - 1 : 0, .steps = *steps};
    replicas.copies = RK_NEW(ctx, rk_module *, replicas.copy_count);
    bool recorded = ctx->records_gradients;
    ctx->records_gradients = false;
    for (int i = 0; i < replicas.copy_count && !rk_failed(ctx); i++)
        replicas.copies[i] = steps->replicate(ctx, module, ctx->devices[i + 1]);
    ctx->records_gradients = recorded;
    return RK_COPY_OF(ctx, replicas);
}

void rk_replicas_set_training(rk_replicas *replicas, bool training) {
    replicas->steps.set_training(replicas, training);
}

// For the length of the call, the copy's slots hold tensors that lead back to the originals. They
// share the memory of its lasting ones.
static rk_tensor *call_lasting_copy(rk_context *ctx, rk_module *original, rk_module *copy,
                                    rk_tensor *x) {
    rk_slot_list sources = rk_slots(ctx, original);
    rk_slot_list slots = rk_slots(ctx, copy);
    rk_tensor **lasting = RK_NEW(ctx, rk_tensor *, slots.count);
    if (!lasting)
        return NULL;
    for (int i = 0; i < slots.count; i++) {
        lasting[i] = slots.items[i]->tensor;
        slots.items[i]->tensor = rk_transfer_into(ctx, sources.items[i]->tensor, lasting[i]);
    }
    rk_tensor *y = rk_call(ctx, copy, x);
    for (int i = 0; i < slots.count; i++)
        slots.items[i]->tensor = lasting[i];
    return y;
}

static rk_tensor *call_on_device(rk_context *ctx, rk_replicas *replicas, int index, rk_tensor *x) {
    if (replicas->copy_count == 0)
        return rk_call(ctx, replicas->steps.replicate(ctx, replicas->module, ctx->devices[index]),
                       x);
    return index == 0 ? rk_call(ctx, replicas->module, x)
                      : call_lasting_copy(ctx, replicas->module, replicas->copies[index - 1], x);
}

rk_tensor *rk_replicas_call(rk_context *ctx, rk_replicas *replicas, rk_tensor *x) {
    if (rk_failed(ctx))
        return NULL;
    rk_range rows = {.count = rk_extent(x, 0)};
    if (ctx->device_count == 1 || rows.count == 0)
        return rk_call(ctx, replicas->module, x);

    rk_scope scope = rk_scope_open(ctx);
    int count = replicas->steps.count(rows.count, ctx->device_count);
    int64_t first_sample = ctx->first_sample;
    rk_tensor *outputs[RK_MAX_DEVICES];
    for (int i = 0; i < count && !rk_failed(ctx); i++) {
        rk_range piece = rk_cut(rows, count, i);
        ctx->first_sample = first_sample + piece.first;
        rk_scope replica_scope = rk_scope_open(ctx);
        rk_tensor *input =
            rk_to(ctx, rk_slice(ctx, x, 0, piece.first, piece.count), ctx->devices[i]);
        rk_tensor *output = rk_to(ctx, call_on_device(ctx, replicas, i, input), ctx->device);
        outputs[i] = rk_scope_return(ctx, replica_scope, output);
        if (!outputs[i])
            rk_error_prefix(&ctx->error, "replica %d on %s", i,
                            rk_device_label(ctx->devices[i]).text);
    }
    ctx->first_sample = first_sample;
    return rk_scope_return(ctx, scope, rk_concat(ctx, outputs, count, 0));
}
