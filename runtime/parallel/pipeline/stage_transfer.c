#include "runtime/parallel/pipeline/stage_transfer.h"

// The tensor behind a value that this rank holds.
static rk_tensor *held_tensor(const rk_pipeline *pipeline, rk_value value) {
    const rk_traced_call *producer = rk_trace_producer(pipeline->trace, value);
    return producer ? producer->outputs[value.output] : value.tensor;
}

static void arrive(rk_traced_call *call, int input, rk_tensor *leaf, bool differentiable) {
    if (!leaf)
        return;
    leaf->requires_grad = differentiable;
    call->gradient_due[input] = differentiable;
    rk_hold(&call->arrived[input], leaf);
}

void rk_transfer_stage_inputs(rk_context *ctx, rk_pipeline *pipeline, rk_traced_call *call) {
    int self = pipeline->group->index;
    bool owning = call->block.owner == self;
    rk_scope scope = rk_scope_open(ctx);
    rk_parcel parcel = {.where = call->where};
    int inputs[RK_MAX_PORTS] = {0}; // of the parcel's items
    for (int i = 0; i < rk_values_count(&call->inputs) && !rk_failed(ctx); i++) {
        rk_value value = call->inputs.items[i].value;
        int holder = rk_holder_of(pipeline, value);
        if (!rk_crosses_stages(pipeline->trace, call, i) || (holder != self && !owning))
            continue;
        rk_tensor *tensor = holder == self ? held_tensor(pipeline, value) : NULL;
        call->gradient_due[i] = tensor && tensor->requires_grad && ctx->records_gradients;
        if (holder == self && owning) {
            arrive(call, i, rk_to(ctx, rk_detach(ctx, tensor), ctx->device), call->gradient_due[i]);
        } else {
            inputs[parcel.count] = i;
            parcel.items[parcel.count++] = (rk_parcel_item){owning ? holder : call->block.owner,
                                                            tensor, call->gradient_due[i]};
        }
    }
    if (!owning) {
        rk_wire_queue(ctx, &pipeline->wire, &parcel);
    } else if (parcel.count > 0) {
        pipeline->steps.before_receive(ctx, &pipeline->wire);
        rk_wire_receive(ctx, &pipeline->wire, &parcel);
        for (int i = 0; i < parcel.count; i++)
            arrive(call, inputs[i], parcel.items[i].tensor, parcel.items[i].differentiable);
    }
    rk_scope_close(ctx, scope);
}

static void add_to_producer(rk_context *ctx, const rk_pipeline *pipeline, rk_value value,
                            rk_tensor *gradient) {
    rk_traced_call *producer = rk_trace_producer(pipeline->trace, value);
    if (!producer || !gradient)
        return;
    rk_tensor **total = &producer->output_gradients[value.output];
    rk_hold(total, *total ? rk_add(ctx, *total, gradient) : gradient);
}

void rk_transfer_stage_gradients(rk_context *ctx, rk_pipeline *pipeline, rk_traced_call *call) {
    int self = pipeline->group->index;
    bool owning = call->block.owner == self;
    rk_scope scope = rk_scope_open(ctx);
    rk_parcel parcel = {.where = call->where};
    rk_value values[RK_MAX_PORTS] = {0}; // of the parcel's items
    for (int i = 0; i < rk_values_count(&call->inputs); i++) {
        rk_value value = call->inputs.items[i].value;
        int holder = rk_holder_of(pipeline, value);
        if (!call->gradient_due[i])
            continue;
        if (holder == self && owning) {
            add_to_producer(ctx, pipeline, value, call->input_gradients[i]);
        } else {
            values[parcel.count] = value;
            parcel.items[parcel.count++] = (rk_parcel_item){
                .peer = owning ? holder : call->block.owner, .tensor = call->input_gradients[i]};
        }
    }
    // Gradients leave at once, and whatever is queued leaves before a wait for them.
    if (parcel.count > 0 && owning) {
        rk_wire_queue(ctx, &pipeline->wire, &parcel);
        rk_wire_drain(ctx, &pipeline->wire);
    } else if (parcel.count > 0) {
        rk_wire_drain(ctx, &pipeline->wire);
        rk_wire_receive(ctx, &pipeline->wire, &parcel);
        for (int i = 0; i < parcel.count; i++)
            add_to_producer(ctx, pipeline, values[i], parcel.items[i].tensor);
    }
    rk_release_ports(call->input_gradients);
    rk_scope_close(ctx, scope);
}
