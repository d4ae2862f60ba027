#include "runtime/nn/recompute.h"

#include <string.h>

// A tensor that the second run reads.
typedef struct {
    rk_tensor *tensor; // retained, and without history
    int64_t version;
} kept_input;

// A module as it was on entry. It has no scope, since it lives as long as the graph does.
typedef struct {
    rk_module module; // first, so that the tree's pointers lead here
    rk_rng generator;
} snapshot;

// One operation that saves tensors.
typedef struct {
    const char *name;
    rk_shape shapes[RK_MAX_SAVED];
    rk_tensor *saved[RK_MAX_SAVED]; // retained, from the second run until backward takes them
} deposit;

// One call of a block.
typedef struct {
    rk_depot depot; // first
    const rk_recompute_steps *steps;
    rk_module *block; // a tree of snapshots
    rk_tensor *x;     // one of `inputs`
    int64_t first_sample;
    RK_ARRAY(kept_input) inputs;
    RK_ARRAY(deposit) deposits;
    bool has_rerun;
    int refilled; // deposits
} block_call;

// Keeping a call

static rk_tensor *keep_input(rk_context *ctx, block_call *call, const rk_tensor *x) {
    rk_tensor *kept = rk_detach(ctx, x);
    if (!kept || !RK_APPEND_ON_HEAP(ctx, &call->inputs, (kept_input){kept, rk_version(x)}))
        return NULL;
    kept->requires_grad = x->requires_grad;
    return rk_retain(kept);
}

// Buffers and tallies are copied, because forward may both read and write them.
static void keep_slot(rk_context *ctx, block_call *call, rk_module *copy, rk_slot slot) {
    bool is_written = slot.role == RK_BUFFER || slot.role == RK_TALLY;
    if (slot.tensor)
        slot.tensor = keep_input(ctx, call,
                                 is_written ? rk_copy_to(ctx, slot.tensor, slot.tensor->device)
                                            : slot.tensor);
    slot.tied_to = NULL;
    rk_add_slot(ctx, copy, slot.name, slot);
}

static void free_snapshot(rk_module *module) {
    if (!module)
        return;
    RK_EACH(child, module->children)
        free_snapshot(*child);
    rk_module_clear(module);
    rk_heap_give(module);
}

static rk_module *take_snapshot(rk_context *ctx, block_call *call, const rk_module *module) {
    snapshot *taken = rk_allocated(ctx, rk_heap_take(ctx->heap, sizeof *taken));
    if (!taken)
        return NULL;
    *taken = (snapshot){*module, module->generator ? *module->generator : (rk_rng){0}};
    rk_module *copy = &taken->module;
    copy->parent = NULL;
    copy->slots = (rk_slot_list){0};
    copy->children = (rk_module_list){0};
    RK_EACH(slot, module->slots)
        keep_slot(ctx, call, copy, **slot);
    RK_EACH(child, module->children) {
        rk_module *below = take_snapshot(ctx, call, *child);
        if (!rk_add_child(ctx, copy, (*child)->name, below))
            free_snapshot(below);
    }
    return copy;
}

static void destroy_call(rk_depot *depot) {
    block_call *call = (block_call *)depot;
    free_snapshot(call->block);
    RK_EACH(input, call->inputs)
        rk_release(input->tensor);
    RK_EACH(each, call->deposits)
        for (int i = 0; i < RK_MAX_SAVED; i++)
            rk_release(each->saved[i]);
    rk_heap_give(call->inputs.items);
    rk_heap_give(call->deposits.items);
    rk_heap_give(call);
}

// The two runs

rk_tensor *rk_forward_recording(rk_context *ctx, rk_module *block, rk_tensor *x, bool records) {
    if (rk_failed(ctx))
        return NULL;
    bool recorded = ctx->records_gradients;
    ctx->records_gradients = records;
    rk_tensor *y = block->forward(ctx, block, x);
    ctx->records_gradients = recorded;
    return y;
}

static rk_tensor *run_under(rk_context *ctx, block_call *call, rk_module *block, rk_tensor *x) {
    rk_depot *depot = ctx->depot;
    int64_t first_sample = ctx->first_sample;
    ctx->depot = &call->depot;
    ctx->first_sample = call->first_sample;
    rk_tensor *y = rk_forward_recording(ctx, block, x, true);
    ctx->depot = depot;
    ctx->first_sample = first_sample;
    return y;
}

static deposit outline_of(const rk_operation *operation) {
    deposit outline = {.name = operation->name};
    for (int i = 0; i < RK_MAX_SAVED; i++)
        if (operation->saved[i])
            outline.shapes[i] = operation->saved[i]->shape;
    return outline;
}

static int note_deposit(rk_context *ctx, rk_depot *depot, const rk_operation *operation) {
    block_call *call = (block_call *)depot;
    (void)RK_APPEND_ON_HEAP(ctx, &call->deposits, outline_of(operation));
    return call->deposits.count - 1;
}

static bool is_alike(const deposit *first, deposit second) {
    bool alike = strcmp(first->name, second.name) == 0;
    for (int i = 0; i < RK_MAX_SAVED; i++)
        alike = alike && rk_shape_equal(first->shapes[i], second.shapes[i]);
    return alike;
}

static int refill_deposit(rk_context *ctx, rk_depot *depot, const rk_operation *operation) {
    block_call *call = (block_call *)depot;
    int index = call->refilled++;
    if (rk_require(ctx,
                   index < call->deposits.count &&
                       is_alike(&call->deposits.items[index], outline_of(operation)),
                   RK_INVALID, "the second run departs from the first at %s", operation->name))
        for (int i = 0; i < RK_MAX_SAVED; i++)
            if (operation->saved[i])
                call->deposits.items[index].saved[i] =
                    rk_retain(rk_detach(ctx, operation->saved[i]));
    return index;
}

// Its own graph is thrown away.
static void rerun(rk_context *ctx, block_call *call) {
    call->has_rerun = true;
    call->depot.deposit = refill_deposit;
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(input, call->inputs)
        if (rk_version(input->tensor) != input->version)
            rk_fail(ctx, RK_INVALID, "the %s that it read has been modified in place since",
                    rk_tensor_label(input->tensor).text);
    rk_module_list modules = rk_modules(ctx, call->block);
    RK_EACH(module, modules)
        if ((*module)->generator)
            call->steps->rewind(ctx, (*module)->generator, ((snapshot *)*module)->generator);
    run_under(ctx, call, call->block, call->x);
    if (call->refilled < call->deposits.count)
        rk_fail(ctx, RK_INVALID, "the second run ends before the first one's %s",
                call->deposits.items[call->refilled].name);
    if (rk_scope_close(ctx, scope) != RK_OK)
        rk_error_prefix(&ctx->error, "recomputing %s '%s'", call->block->kind, call->block->name);
}

static void withdraw(rk_context *ctx, rk_depot *depot, int receipt, rk_tensor **saved) {
    block_call *call = (block_call *)depot;
    if (!call->has_rerun)
        rerun(ctx, call);
    for (int i = 0; i < RK_MAX_SAVED; i++) {
        saved[i] = call->deposits.items[receipt].saved[i];
        call->deposits.items[receipt].saved[i] = NULL;
    }
}

// The default steps

static bool has_trainable_tensor(const rk_module *module) {
    bool any = false;
    RK_EACH(slot, module->slots)
        any = any || ((*slot)->tensor && (*slot)->tensor->requires_grad);
    RK_EACH(child, module->children)
        any = any || has_trainable_tensor(*child);
    return any;
}

static bool input_or_weight_needs_it(const rk_module *block, const rk_tensor *x) {
    return x->requires_grad || has_trainable_tensor(block);
}

static rk_tensor *keep_only_the_graph(rk_context *ctx, rk_module *block, rk_tensor *x) {
    block_call *call = rk_allocated(ctx, rk_heap_take(ctx->heap, sizeof *call));
    if (!call)
        return NULL;
    *call = (block_call){
        .depot = {note_deposit, withdraw, destroy_call, .references = 1},
        .steps = block->recompute,
        .first_sample = ctx->first_sample,
    };
    call->x = keep_input(ctx, call, x);
    call->block = take_snapshot(ctx, call, block);
    rk_tensor *y = run_under(ctx, call, block, x);
    rk_depot_release(&call->depot);
    return y;
}

typedef struct {
    rk_rng *generator;
    rk_rng state;
} generator_place;

static void return_to_place(void *object) {
    const generator_place *place = object;
    *place->generator = place->state;
}

static rk_status rewind_for_a_while(rk_context *ctx, rk_rng *generator, rk_rng on_entry) {
    generator_place *later = RK_NEW_OBJECT(ctx, generator_place, return_to_place);
    if (later) {
        *later = (generator_place){generator, *generator};
        *generator = on_entry;
    }
    return rk_status_of(ctx);
}

const rk_recompute_steps rk_default_recompute_steps = {
    .needs_backward = input_or_weight_needs_it,
    .run = keep_only_the_graph,
    .rewind = rewind_for_a_while,
};

rk_module *rk_recomputed(rk_module *block) {
    if (block)
        block->recomputed = true;
    return block;
}

rk_status rk_recompute_attach(rk_context *ctx, rk_module *root, const rk_recompute_steps *steps) {
    rk_scope scope = rk_scope_open(ctx);
    rk_module_list modules = rk_modules(ctx, root);
    RK_EACH(module, modules)
        if ((*module)->recomputed)
            (*module)->recompute = steps;
    return rk_scope_close(ctx, scope);
}

rk_tensor *rk_recomputed_forward(rk_context *ctx, rk_module *block, rk_tensor *x) {
    if (!ctx->records_gradients || ctx->depot)
        return block->forward(ctx, block, x);
    return block->recompute->needs_backward(block, x) ? block->recompute->run(ctx, block, x)
                                                      : rk_forward_recording(ctx, block, x, false);
}
