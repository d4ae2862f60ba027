#include "runtime/parallel/pipeline/trace.h"

void rk_release_ports(rk_tensor *ports[RK_MAX_PORTS]) {
    for (int i = 0; i < RK_MAX_PORTS; i++)
        rk_hold(&ports[i], NULL);
}

static void release_trace(void *object) {
    rk_trace *trace = object;
    RK_EACH(call, trace->calls) {
        for (int i = 0; i < rk_values_count(&call->inputs); i++)
            rk_release(call->inputs.items[i].value.tensor);
        rk_release_ports(call->arrived);
        rk_release_ports(call->outputs);
        rk_release_ports(call->roots);
        rk_release_ports(call->output_gradients);
        rk_release_ports(call->input_gradients);
    }
    rk_heap_give(trace->calls.items);
}

rk_trace *rk_trace_new(rk_context *ctx) {
    return RK_NEW_OBJECT(ctx, rk_trace, release_trace);
}

rk_traced_call *rk_trace_producer(const rk_trace *trace, rk_value value) {
    return value.kind == RK_POINTER && value.call > 0 ? &trace->calls.items[value.call - 1] : NULL;
}

bool rk_crosses_stages(const rk_trace *trace, const rk_traced_call *call, int index) {
    rk_value value = call->inputs.items[index].value;
    const rk_traced_call *producer = rk_trace_producer(trace, value);
    return producer ? producer->stage != call->stage : value.kind != RK_PLAIN;
}

static bool is_from_this_microbatch(const rk_trace *trace, rk_value value) {
    return value.call > trace->first_of_microbatch && value.call <= trace->calls.count;
}

int rk_trace_add(rk_context *ctx, rk_trace *trace, const rk_block *block, const rk_values *inputs,
                 rk_location where) {
    for (int i = 0; i < rk_values_count(inputs); i++) {
        const rk_named_value *input = &inputs->items[i];
        if (input->value.call && !is_from_this_microbatch(trace, input->value))
            rk_fail(ctx, RK_INVALID, "the input '%s' belongs to another microbatch", input->name);
        if (input->value.tensor && input->value.tensor->requires_grad && ctx->records_gradients)
            rk_fail(ctx, RK_INVALID, "the input '%s' needs a gradient, so a block must compute it",
                    input->name);
    }
    rk_traced_call call = {
        .block = *block, .inputs = *inputs, .where = where, .first_sample = ctx->first_sample};
    if (trace->calls.count > trace->first_of_microbatch) {
        const rk_traced_call *previous = &trace->calls.items[trace->calls.count - 1];
        call.stage = previous->stage + (previous->block.owner != block->owner);
    }
    if (rk_failed(ctx) || !RK_APPEND_ON_HEAP(ctx, &trace->calls, call))
        return 0;
    for (int i = 0; i < rk_values_count(inputs); i++) {
        rk_value value = inputs->items[i].value;
        rk_traced_call *producer = rk_trace_producer(trace, value);
        rk_retain(value.tensor);
        if (producer && producer->stage != call.stage)
            producer->exported[value.output] = true;
    }
    return trace->calls.count;
}

static bool repeats_the_first(const rk_trace *trace) {
    const rk_traced_call *latest = &trace->calls.items[trace->first_of_microbatch];
    if (trace->calls.count - trace->first_of_microbatch != trace->calls_each)
        return false;
    for (int i = 0; i < trace->calls_each; i++)
        if (latest[i].block.owner != trace->calls.items[i].block.owner)
            return false;
    return true;
}

rk_status rk_trace_end_microbatch(rk_context *ctx, rk_trace *trace, rk_value result) {
    if (trace->calls_each == 0)
        trace->calls_each = trace->calls.count;
    if (!rk_require(ctx, result.kind == RK_POINTER && is_from_this_microbatch(trace, result),
                    RK_INVALID,
                    "pipeline: a microbatch's result must be an output of one of its blocks") ||
        !rk_require(
            ctx, repeats_the_first(trace), RK_INVALID,
            "pipeline: every microbatch must make as many block calls, with the same owners"))
        return rk_status_of(ctx);
    trace->calls.items[result.call - 1].exported[result.output] = true;
    trace->first_of_microbatch = trace->calls.count;
    return RK_OK;
}
