#include "runtime/parallel/pipeline/pipeline.h"

#include <string.h>

#include "runtime/parallel/pipeline/trace.h"

rk_value rk_held_by(const rk_pipeline *pipeline, int holder, rk_tensor *tensor) {
    if (!pipeline)
        return (rk_value){0};
    return holder == pipeline->group->index ? rk_tensor_value(tensor) : rk_pointer_value(holder);
}

int rk_holder_of(const rk_pipeline *pipeline, rk_value value) {
    return value.kind == RK_POINTER ? value.holder : pipeline->group->index;
}

static bool travels_before(const rk_pipeline *pipeline, const rk_named_value *a,
                           const rk_named_value *b) {
    int by_holder = rk_holder_of(pipeline, a->value) - rk_holder_of(pipeline, b->value);
    return by_holder ? by_holder < 0 : strcmp(a->name, b->name) < 0;
}

// Both ends can work this order out, in whatever order their callers listed the inputs.
static void sort_by_holder_and_name(const rk_pipeline *pipeline, rk_values *inputs) {
    for (int sorted = 1; sorted < rk_values_count(inputs); sorted++) {
        rk_named_value next = inputs->items[sorted];
        int place = sorted;
        for (; place > 0 && travels_before(pipeline, &next, &inputs->items[place - 1]); place--)
            inputs->items[place] = inputs->items[place - 1];
        inputs->items[place] = next;
    }
}

// Gradients arrive in the order in which the activations left.
static int oldest(int waiting) {
    (void)waiting;
    return 0;
}

static rk_status refuse(rk_context *ctx, const char *input) {
    return rk_fail(ctx, RK_REFUSED,
                   "the input '%s' needs a gradient, which cannot cross ranks without an engine: "
                   "run the step under a pipeline engine",
                   input);
}

static bool fills_whole_rounds(int layers, int ranks, int chunk_layers) {
    return layers % (ranks * chunk_layers) == 0;
}

const rk_pipeline_steps rk_default_pipeline_steps = {
    .order_inputs = sort_by_holder_and_name,
    .before_receive = rk_wire_drain, // the peer may need what is queued in order to answer
    .next_backward = oldest,
    .on_severed_gradient = refuse,
    .chunks_fit = fills_whole_rounds,
};

static void release_pipeline(void *object) {
    rk_wire_close(&((rk_pipeline *)object)->wire);
}

rk_pipeline *rk_pipeline_new(rk_context *ctx, rk_group *group, const rk_pipeline_steps *steps) {
    rk_pipeline *pipeline = RK_NEW_OBJECT(ctx, rk_pipeline, release_pipeline);
    if (pipeline)
        *pipeline = (rk_pipeline){.group = group, .steps = *steps, .wire = {.group = group}};
    return pipeline;
}

static bool is_valid_call(rk_context *ctx, const rk_pipeline *pipeline, const rk_block *block,
                          const rk_values *inputs) {
    const rk_group *group = pipeline->group;
    if (!rk_require(ctx, block->owner >= 0 && block->owner < group->size, RK_INVALID,
                    "its owner is rank %d, but the pipeline has %s", block->owner,
                    rk_count_label(group->size, "rank").text) ||
        !rk_block_accepts(ctx, block, inputs))
        return false;
    for (int i = 0; i < rk_values_count(inputs); i++) {
        rk_value value = inputs->items[i].value;
        bool promised = pipeline->trace && value.call > 0;
        bool elsewhere =
            value.holder >= 0 && value.holder < group->size && value.holder != group->index;
        if (value.kind == RK_POINTER && !promised && !elsewhere)
            rk_fail(ctx, RK_INVALID,
                    "the input '%s' points at pipeline rank %d, which has no such tensor",
                    inputs->items[i].name, value.holder);
    }
    return !rk_failed(ctx);
}

// The transfer is finished before either end may refuse it, so that the two stay in step.
static void exchange_now(rk_context *ctx, rk_pipeline *pipeline, int owner, rk_values *inputs,
                         rk_location where) {
    bool receiving = owner == pipeline->group->index;
    int ports[RK_MAX_PORTS] = {0}; // of the parcel's items
    rk_parcel parcel = {.where = where};
    for (int i = 0; i < rk_values_count(inputs); i++) {
        rk_value *value = &inputs->items[i].value;
        if (value->kind == (receiving ? RK_POINTER : RK_TENSOR)) {
            ports[parcel.count] = i;
            parcel.items[parcel.count++] =
                receiving
                    ? (rk_parcel_item){.peer = value->holder}
                    : (rk_parcel_item){owner, value->tensor,
                                       value->tensor->requires_grad && ctx->records_gradients};
        } else if (value->kind == RK_TENSOR && value->tensor->device == ctx->host) {
            *value = rk_tensor_value(rk_to(ctx, value->tensor, ctx->device));
        }
    }
    if (receiving) {
        rk_wire_receive(ctx, &pipeline->wire, &parcel);
    } else {
        rk_wire_queue(ctx, &pipeline->wire, &parcel);
        rk_wire_flush(ctx, &pipeline->wire);
    }
    for (int i = 0; i < parcel.count && !rk_failed(ctx); i++) {
        rk_named_value *input = &inputs->items[ports[i]];
        input->value = rk_tensor_value(parcel.items[i].tensor);
        if (parcel.items[i].differentiable)
            pipeline->steps.on_severed_gradient(ctx, input->name);
    }
}

rk_values rk_call_block_at(rk_context *ctx, rk_pipeline *pipeline, const rk_block *block,
                           rk_values inputs, rk_location where) {
    rk_values outputs = {0};
    if (!rk_require(ctx, block, RK_INVALID, "there is no block to call"))
        return outputs;
    int call = 0;
    if (is_valid_call(ctx, pipeline, block, &inputs)) {
        pipeline->steps.order_inputs(pipeline, &inputs);
        if (pipeline->trace)
            call = rk_trace_add(ctx, pipeline->trace, block, &inputs, where);
        else
            exchange_now(ctx, pipeline, block->owner, &inputs, where);
    }
    if (rk_failed(ctx)) {
        rk_error_prefix(&ctx->error, "calling block '%s'", block->name);
        return outputs;
    }
    if (!pipeline->trace && block->owner == pipeline->group->index)
        return rk_block_compute(ctx, block, &inputs);
    for (int i = 0; i < rk_block_output_count(block); i++)
        outputs.items[i] = (rk_named_value){
            block->outputs[i],
            {.kind = RK_POINTER, .holder = block->owner, .call = call, .output = i}};
    return outputs;
}
