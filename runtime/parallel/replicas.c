#include "runtime/parallel/replicas.h"

#include "runtime/parallel/topology.h"

rk_module *rk_replicate(rk_context *ctx, rk_module *original, rk_device *device) {
    if (!rk_require(ctx, original, RK_INVALID, "there is no module to replicate"))
        return NULL;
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

// A device that would get no rows gets no part.
static int scatter_evenly(rk_context *ctx, rk_arguments whole, rk_arguments *parts) {
    rk_range rows = {.count = rk_extent(whole.x, 0)};
    int count = rows.count < ctx->device_count ? (int)rows.count : ctx->device_count;
    for (int i = 0; i < count; i++) {
        rk_range piece = rk_cut(rows, count, i);
        parts[i] = (rk_arguments){rk_slice(ctx, whole.x, 0, piece.first, piece.count),
                                  whole.first_sample + piece.first};
    }
    return count;
}

static void set_training_everywhere(rk_replicas *replicas, bool training) {
    rk_set_training(replicas->module, training);
    for (int i = 0; i < replicas->copy_count; i++)
        rk_set_training(replicas->copies[i], training);
}

const rk_replica_steps rk_default_replica_steps = {
    .scatter = scatter_evenly,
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
    if (replicas)
        replicas->steps.set_training(replicas, training);
}

typedef struct {
    rk_slot *slot;
    rk_tensor *lasting;
} slot_loan;

static void end_loan(void *object) {
    const slot_loan *loan = object;
    if (loan->slot)
        loan->slot->tensor = loan->lasting;
}

// Until the scope closes, the copy's slots hold tensors that lead back to the originals. They share
// the memory of its lasting ones.
static rk_module *refresh(rk_context *ctx, rk_module *original, rk_module *copy) {
    rk_slot_list sources = rk_slots(ctx, original);
    rk_slot_list slots = rk_slots(ctx, copy);
    for (int i = 0; i < slots.count; i++) {
        rk_slot *slot = slots.items[i];
        slot_loan *loan = RK_NEW_OBJECT(ctx, slot_loan, end_loan);
        if (!loan)
            return NULL;
        *loan = (slot_loan){slot, slot->tensor};
        // An earlier microbatch may have saved it, and within a step the weights stay the same.
        rk_scope scope = rk_scope_open(ctx);
        rk_preserve_version(ctx, loan->lasting);
        slot->tensor = rk_scope_return(
            ctx, scope, rk_transfer_into(ctx, sources.items[i]->tensor, loan->lasting));
    }
    return copy;
}

static rk_module *module_for_device(rk_context *ctx, const rk_replicas *replicas, int index) {
    if (replicas->copy_count == 0)
        return replicas->steps.replicate(ctx, replicas->module, ctx->devices[index]);
    return index == 0 ? replicas->module
                      : refresh(ctx, replicas->module, replicas->copies[index - 1]);
}

static void label_any_failure(rk_context *ctx, int index) {
    if (rk_failed(ctx))
        rk_error_prefix(&ctx->error, "replica %d on %s", index,
                        rk_device_label(ctx->devices[index]).text);
}

// The output comes back to the first device.
static rk_tensor *apply(rk_context *ctx, rk_module *replica, rk_arguments part, rk_device *device) {
    if (!rk_require(ctx, part.x, RK_INVALID, "its arguments lack the input tensor"))
        return NULL;
    ctx->first_sample = part.first_sample;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *output = rk_call(ctx, replica, rk_to(ctx, part.x, device));
    return rk_scope_return(ctx, scope, rk_to(ctx, output, ctx->device));
}

rk_tensor *rk_replicas_call(rk_context *ctx, rk_replicas *replicas, rk_tensor *x) {
    if (rk_failed(ctx))
        return NULL;
    if (ctx->device_count == 1 || rk_extent(x, 0) == 0)
        return rk_call(ctx, replicas->module, x);

    rk_scope scope = rk_scope_open(ctx);
    rk_arguments whole = {x, ctx->first_sample};
    rk_arguments parts[RK_MAX_DEVICES] = {0};
    int count = replicas->steps.scatter(ctx, whole, parts);
    // All are copied before any runs, because the first changes the original's buffers.
    rk_module *modules[RK_MAX_DEVICES] = {0};
    for (int i = 0; i < count && !rk_failed(ctx); i++) {
        modules[i] = module_for_device(ctx, replicas, i);
        label_any_failure(ctx, i);
    }
    rk_tensor *outputs[RK_MAX_DEVICES];
    for (int i = 0; i < count && !rk_failed(ctx); i++) {
        outputs[i] = apply(ctx, modules[i], parts[i], ctx->devices[i]);
        label_any_failure(ctx, i);
    }
    ctx->first_sample = whole.first_sample;
    return rk_scope_return(ctx, scope, rk_concat(ctx, outputs, count, 0));
}
