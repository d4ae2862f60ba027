#include "runtime/parallel/pipeline/engine.h"

#include <string.h>

#include "runtime/parallel/pipeline/schedule.h"
#include "runtime/parallel/pipeline/stage_transfer.h"

typedef struct {
    int first_call, call_count; // within a microbatch
    int *waiting;               // microbatches between forward and backward, oldest first
    int waiting_count;
} stage_state;

typedef struct {
    const rk_engine *engine;
    rk_pipeline *pipeline;
    rk_trace *trace;
    rk_value *results; // [microbatches]
    stage_state *stages;
    int *owners; // [stage_count]
    int stage_count;
    int backwards_left; // on this rank
} engine_run;

static rk_traced_call *calls_of(const engine_run *run, int microbatch, int stage) {
    return &run->trace->calls
                .items[microbatch * run->trace->calls_each + run->stages[stage].first_call];
}

static void find_stages(rk_context *ctx, engine_run *run) {
    const rk_trace *trace = run->trace;
    run->stage_count = trace->calls.items[trace->calls_each - 1].stage + 1;
    run->stages = RK_NEW(ctx, stage_state, run->stage_count);
    run->owners = RK_NEW(ctx, int, run->stage_count);
    for (int i = 0; i < trace->calls_each && !rk_failed(ctx); i++) {
        const rk_traced_call *call = &trace->calls.items[i];
        stage_state *stage = &run->stages[call->stage];
        if (stage->call_count++ > 0)
            continue;
        stage->first_call = i;
        run->owners[call->stage] = call->block.owner;
        if (call->block.owner == run->pipeline->group->index) {
            stage->waiting = RK_NEW(ctx, int, run->engine->microbatches);
            run->backwards_left += run->engine->microbatches;
        }
    }
}

static void compute(rk_context *ctx, const engine_run *run, rk_traced_call *call) {
    rk_values inputs = call->inputs;
    for (int i = 0; i < rk_values_count(&inputs); i++) {
        rk_value *value = &inputs.items[i].value;
        if (rk_crosses_stages(run->trace, call, i))
            *value = rk_tensor_value(call->arrived[i]);
        else if (value->kind == RK_POINTER)
            *value = rk_tensor_value(rk_trace_producer(run->trace, *value)->outputs[value->output]);
    }
    rk_scope scope = rk_scope_open(ctx);
    ctx->first_sample = call->first_sample;
    rk_values outputs = rk_block_compute(ctx, &call->block, &inputs);
    for (int i = 0; i < rk_values_count(&outputs); i++)
        rk_hold(&call->outputs[i], outputs.items[i].value.tensor);
    rk_scope_close(ctx, scope);
}

static void take_result(rk_context *ctx, const engine_run *run, int microbatch) {
    rk_value value = run->results[microbatch];
    rk_traced_call *call = rk_trace_producer(run->trace, value);
    rk_tensor *result = call->outputs[value.output];
    if (!run->engine->forward_only &&
        rk_require(ctx, result->requires_grad && rk_count(result) == 1, RK_INVALID,
                   "pipeline: the loss, from block '%s', must be one differentiable number",
                   call->block.name))
        rk_hold(&call->output_gradients[value.output],
                rk_full(ctx, result->device, result->dtype, result->shape, 1));
    if (run->engine->on_result && !rk_failed(ctx))
        run->engine->on_result(ctx, microbatch, result, run->engine->user);
}

static void run_forward(rk_context *ctx, engine_run *run, const rk_task *task) {
    stage_state *stage = &run->stages[task->stage];
    rk_traced_call *calls = calls_of(run, task->microbatch, task->stage);
    for (int i = 0; i < stage->call_count; i++)
        compute(ctx, run, &calls[i]);
    if (rk_trace_producer(run->trace, run->results[task->microbatch])->stage == task->stage)
        take_result(ctx, run, task->microbatch);
    stage->waiting[stage->waiting_count++] = task->microbatch;

    // The graph keeps what backward needs. Hold on only to the stage's ends.
    for (rk_traced_call *call = calls; call < calls + stage->call_count; call++)
        for (int port = 0; port < RK_MAX_PORTS; port++) {
            if (!call->exported[port])
                rk_hold(&call->outputs[port], NULL);
            if (!run->engine->forward_only)
                rk_hold(&call->roots[port], call->outputs[port]);
            if (!call->gradient_due[port])
                rk_hold(&call->arrived[port], NULL);
        }
}

// Takes a microbatch off the stage's waiting list. -1 after a failure.
static int take_waiting(rk_context *ctx, const engine_run *run, stage_state *stage) {
    int place = run->pipeline->steps.next_backward(stage->waiting_count);
    if (!rk_require(ctx, place >= 0 && place < stage->waiting_count, RK_INVALID,
                    "pipeline: backward wants microbatch %d of the %d that are waiting", place,
                    stage->waiting_count))
        return -1;
    int microbatch = stage->waiting[place];
    stage->waiting_count--;
    memmove(&stage->waiting[place], &stage->waiting[place + 1],
            (stage->waiting_count - place) * sizeof(int));
    return microbatch;
}

// Gradients carry no label. The Nth that a stage is given are those of its Nth backward, and they
// meet the activations of whichever microbatch it takes then.
static void run_backward(rk_context *ctx, engine_run *run, const rk_task *task) {
    stage_state *stage = &run->stages[task->stage];
    int ports = stage->call_count * RK_MAX_PORTS;
    rk_tensor **roots = RK_NEW(ctx, rk_tensor *, ports);
    rk_tensor **gradients = RK_NEW(ctx, rk_tensor *, ports);
    int microbatch = take_waiting(ctx, run, stage);
    if (rk_failed(ctx))
        return;
    rk_traced_call *taken = calls_of(run, microbatch, task->stage);
    rk_traced_call *turn = calls_of(run, task->microbatch, task->stage);
    for (int i = 0; i < ports; i++) {
        roots[i] = taken[i / RK_MAX_PORTS].roots[i % RK_MAX_PORTS];
        gradients[i] = turn[i / RK_MAX_PORTS].output_gradients[i % RK_MAX_PORTS];
        if (roots[i] && gradients[i])
            gradients[i] = rk_to(ctx, gradients[i], roots[i]->device);
    }
    if (--run->backwards_left == 0 && run->engine->before_last_backward)
        run->engine->before_last_backward(run->engine->user);
    rk_backward_from(ctx, roots, gradients, ports);

    for (int i = 0; i < stage->call_count; i++) {
        for (int port = 0; port < RK_MAX_PORTS; port++)
            if (taken[i].arrived[port])
                rk_hold(&turn[i].input_gradients[port], taken[i].arrived[port]->grad);
        rk_release_ports(taken[i].arrived);
        rk_release_ports(taken[i].roots);
        rk_release_ports(turn[i].outputs);
        rk_release_ports(turn[i].output_gradients);
    }
}

static void hand_over(rk_context *ctx, const engine_run *run, const rk_task *task) {
    rk_traced_call *calls = calls_of(run, task->microbatch, task->stage);
    for (int i = 0; i < run->stages[task->stage].call_count; i++)
        (task->backward ? rk_transfer_stage_gradients
                        : rk_transfer_stage_inputs)(ctx, run->pipeline, &calls[i]);
}

// In evaluation no backward will come to free a finished microbatch.
static void forget_if_finished(const engine_run *run, const rk_task *task) {
    if (!run->engine->forward_only || task->stage < run->stage_count - 1)
        return;
    for (int i = 0; i < run->trace->calls_each; i++)
        rk_release_ports(calls_of(run, task->microbatch, 0)[i].outputs);
}

// A tick has three phases: inputs travel to its forwards, every rank computes, and gradients
// travel from its backwards.
static void run_tick(rk_context *ctx, engine_run *run, const rk_task *first, const rk_task *end) {
    rk_scope scope = rk_scope_open(ctx);
    for (const rk_task *task = first; task < end; task++)
        if (!task->backward)
            hand_over(ctx, run, task);
    for (const rk_task *task = first; task < end && !rk_failed(ctx); task++) {
        if (run->owners[task->stage] == run->pipeline->group->index) {
            rk_wire_drain(ctx, &run->pipeline->wire); // so that the sends overlap the work
            (task->backward ? run_backward : run_forward)(ctx, run, task);
        }
        forget_if_finished(run, task);
    }
    for (const rk_task *task = first; task < end; task++)
        if (task->backward)
            hand_over(ctx, run, task);
    rk_scope_close(ctx, scope);
}

static void run_schedule(rk_context *ctx, engine_run *run) {
    rk_task_list tasks = rk_schedule_tasks(ctx, (rk_schedule_request){
                                                    .schedule = run->engine->schedule,
                                                    .owners = run->owners,
                                                    .stages = run->stage_count,
                                                    .ranks = run->pipeline->group->size,
                                                    .microbatches = run->engine->microbatches,
                                                    .forward_only = run->engine->forward_only,
                                                });
    for (int first = 0, end = 0; first < tasks.count && !rk_failed(ctx); first = end) {
        while (end < tasks.count && tasks.items[end].tick == tasks.items[first].tick)
            end++;
        run_tick(ctx, run, &tasks.items[first], &tasks.items[end]);
    }
    rk_wire_flush(ctx, &run->pipeline->wire);
}

rk_status rk_run_engine(rk_context *ctx, rk_pipeline *pipeline, const rk_engine *engine) {
    if (!rk_require(ctx, !pipeline->trace, RK_INVALID, "pipeline: an engine is already running") ||
        !rk_require(ctx, engine->microbatches > 0, RK_INVALID,
                    "pipeline: a step needs a microbatch"))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    bool recorded = ctx->records_gradients;
    ctx->records_gradients = recorded && !engine->forward_only;
    engine_run run = {.engine = engine, .pipeline = pipeline, .trace = rk_trace_new(ctx)};
    run.results = RK_NEW(ctx, rk_value, engine->microbatches);

    pipeline->trace = run.trace;
    for (int i = 0; i < engine->microbatches && !rk_failed(ctx); i++) {
        run.results[i] = engine->describe(ctx, pipeline, i, engine->user);
        rk_trace_end_microbatch(ctx, run.trace, run.results[i]);
    }
    if (!rk_failed(ctx))
        find_stages(ctx, &run);
    if (!rk_failed(ctx))
        run_schedule(ctx, &run);
    pipeline->trace = NULL;
    ctx->records_gradients = recorded;
    return rk_scope_close(ctx, scope);
}
