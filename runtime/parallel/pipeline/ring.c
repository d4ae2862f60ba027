#include "runtime/parallel/pipeline/ring.h"

static int fill_as_far_as_possible(int depth, int forwards) {
    return depth < forwards ? depth : forwards;
}

static bool always(int64_t earlier_transfers) {
    (void)earlier_transfers;
    return true;
}

static bool is_last(const rk_table *table, int index) {
    return index == table->tasks.count - 1;
}

const rk_ring_steps rk_default_ring_steps = {
    .warm_up = fill_as_far_as_possible,
    .exchange = {.needs_header = always, .post = rk_post_lanes},
    .is_final = is_last,
};

rk_batch rk_trim_padding(rk_context *ctx, rk_batch microbatch) {
    const rk_tensor *y = microbatch.y;
    int64_t *targets = RK_NEW(ctx, int64_t, rk_count(y));
    if (!rk_require(ctx, y && y->dtype == RK_I64 && y->shape.axes == 2, RK_BAD_SHAPE,
                    "trim_padding: the targets must be i64 [rows, length]") ||
        rk_read(ctx, y, targets) != RK_OK)
        return (rk_batch){0};
    int64_t length = 1; // some layers cannot do with less
    for (int64_t i = 0; i < rk_count(y); i++)
        if (targets[i] != RK_IGNORED_INDEX && i % y->shape.extent[1] >= length)
            length = i % y->shape.extent[1] + 1;
    microbatch.x = rk_slice(ctx, microbatch.x, 1, 0, length);
    microbatch.y = rk_slice(ctx, microbatch.y, 1, 0, length);
    return microbatch;
}

rk_status rk_free_once_sent(rk_context *ctx, rk_tensor *output, rk_ticket send) {
    rk_wait(ctx, send);
    return rk_free_storage(ctx, output);
}

// What a stage keeps of a microbatch from its forward to its backward. Both are retained.
typedef struct {
    rk_tensor *input;
    rk_tensor *output; // on the last stage, the loss
} forward_record;

typedef struct {
    const rk_ring *ring;
    const rk_graph *graph;
    int *stage_of; // [blocks]
    int stages;
    rk_table table;
    forward_record *records; // [stages, microbatches]
    rk_exchange outgoing;    // the latest tick's results, retained
    rk_ticket last_exchange;
} ring_run;

static void find_stages(rk_context *ctx, ring_run *run) {
    const rk_block *blocks = run->graph->blocks.items;
    run->stage_of = RK_NEW(ctx, int, run->graph->blocks.count);
    for (int i = 0; i < run->graph->blocks.count && !rk_failed(ctx); i++) {
        run->stages += i == 0 || blocks[i].owner != blocks[i - 1].owner;
        run->stage_of[i] = run->stages - 1;
        if (blocks[i].owner != run->stage_of[i] % run->graph->pipeline->group->size)
            rk_fail(ctx, RK_INVALID, "pipeline: the chain was cut for another number of ranks");
    }
}

static forward_record *record_of(const ring_run *run, const rk_task *task) {
    return &run->records[task->stage * run->ring->microbatches + task->microbatch];
}

static void forget(forward_record *record) {
    rk_hold(&record->input, NULL);
    rk_hold(&record->output, NULL);
}

static void send_later(ring_run *run, rk_lane lane, rk_tensor *tensor) {
    run->outgoing.due[lane] = true;
    rk_hold(&run->outgoing.tensors[lane], tensor);
}

static void clear_outgoing(ring_run *run) {
    for (rk_lane lane = 0; lane < RK_LANES; lane++)
        rk_release(run->outgoing.tensors[lane]);
    run->outgoing = (rk_exchange){0};
}

static void run_forward(rk_context *ctx, ring_run *run, const rk_task *task, rk_tensor *received) {
    const rk_ring *ring = run->ring;
    rk_batch piece = rk_batch_piece(ctx, ring->batch, ring->microbatches, task->microbatch);
    if (ring->steps.collate)
        piece = ring->steps.collate(ctx, piece);
    ctx->first_sample = piece.first_sample;
    rk_tensor *x = task->stage == 0 ? rk_to(ctx, piece.x, ctx->device) : received;
    if (task->stage > 0 && rk_given(ctx, x, "pipeline")) {
        x->requires_grad = rk_dtype_is_floating(x->dtype);
        rk_hold(&record_of(run, task)->input, x);
    }
    for (int i = 0; i < run->graph->blocks.count; i++)
        if (run->stage_of[i] == task->stage) {
            rk_values inputs = RK_VALUES({"x", rk_tensor_value(x)});
            x = rk_block_compute(ctx, &run->graph->blocks.items[i], &inputs).items[0].value.tensor;
        }
    if (task->stage == run->stages - 1)
        x = ring->loss(ctx, x, piece.y, ring->user);
    else
        send_later(run, RK_SEND_NEXT, rk_detach(ctx, x));
    rk_hold(&record_of(run, task)->output, x);
}

static void run_backward(rk_context *ctx, ring_run *run, const rk_task *task, rk_tensor *received) {
    const rk_ring *ring = run->ring;
    forward_record *record = record_of(run, task);
    if (ring->before_final_backward &&
        ring->steps.is_final(&run->table, (int)(task - run->table.tasks.items)))
        ring->before_final_backward(ring->user);
    if (task->stage == run->stages - 1)
        rk_backward(ctx, record->output);
    else if (record->output->requires_grad)
        rk_backward_from(ctx, &record->output, &received, 1);
    if (task->stage > 0)
        send_later(run, RK_SEND_PREVIOUS, record->input->grad);
    forget(record);
}

// Sends the latest results, and receives what the tasks from `first` to `end` need. Sends that go
// alone are not waited for, and so overlap the work that follows.
static rk_exchange exchange_for(rk_context *ctx, ring_run *run, const rk_task *first,
                                const rk_task *end) {
    const rk_ring_steps *steps = &run->ring->steps;
    rk_pipeline *pipeline = run->graph->pipeline;
    rk_exchange exchange = run->outgoing;
    for (const rk_task *task = first; task < end; task++)
        if (task->backward ? task->stage < run->stages - 1 : task->stage > 0)
            exchange.due[task->backward ? RK_RECEIVE_NEXT : RK_RECEIVE_PREVIOUS] = true;
    rk_ticket ticket =
        rk_start_exchange(ctx, pipeline->group, pipeline->lanes, &steps->exchange, &exchange);
    if (ticket)
        run->last_exchange = ticket;
    if (exchange.due[RK_SEND_NEXT] && steps->release_output && !rk_failed(ctx))
        steps->release_output(ctx, exchange.tensors[RK_SEND_NEXT], ticket);
    if (exchange.due[RK_RECEIVE_PREVIOUS] || exchange.due[RK_RECEIVE_NEXT])
        rk_wait(ctx, ticket);
    clear_outgoing(run);
    return exchange;
}

// Each backward must come after a forward of its own.
static void check_table(rk_context *ctx, const ring_run *run) {
    int microbatches = run->ring->microbatches;
    bool *waiting = RK_NEW(ctx, bool, (int64_t)microbatches * run->stages);
    RK_EACH(task, run->table.tasks) {
        int index = task->stage * microbatches + task->microbatch;
        if (rk_require(ctx, task->microbatch >= 0 && waiting[index] == task->backward, RK_INVALID,
                       "pipeline: stage %d has a backward for microbatch %d, but no forward",
                       task->stage, task->microbatch))
            waiting[index] = !task->backward;
    }
}

static void run_table(rk_context *ctx, ring_run *run) {
    const rk_task *tasks = run->table.tasks.items;
    int count = run->table.tasks.count;
    for (int first = 0, end = 0; first < count && !rk_failed(ctx); first = end) {
        while (end < count && tasks[end].tick == tasks[first].tick)
            end++;
        rk_scope scope = rk_scope_open(ctx);
        rk_exchange received = exchange_for(ctx, run, &tasks[first], &tasks[end]);
        for (int i = first; i < end && !rk_failed(ctx); i++)
            if (tasks[i].backward)
                run_backward(ctx, run, &tasks[i], received.tensors[RK_RECEIVE_NEXT]);
            else
                run_forward(ctx, run, &tasks[i], received.tensors[RK_RECEIVE_PREVIOUS]);
        if (end == count || tasks[end].tick > tasks[first].tick + 1) // the next tick is idle
            exchange_for(ctx, run, &tasks[end], &tasks[end]);
        rk_scope_close(ctx, scope);
    }
    rk_wait(ctx, run->last_exchange);
}

rk_status rk_run_ring(rk_context *ctx, const rk_graph *graph, const rk_ring *ring) {
    if (!rk_require(ctx, graph->pipeline && rk_graph_is_chain(graph), RK_UNSUPPORTED,
                    "pipeline: the ring engine takes a placed sequence of layers, without skips") ||
        !rk_require(ctx, ring->microbatches > 0, RK_INVALID, "pipeline: a step needs a microbatch"))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    ring_run run = {.ring = ring, .graph = graph};
    find_stages(ctx, &run);
    const rk_group *group = graph->pipeline->group;
    rk_table_request request = {ring->schedule, run.stages, group->size, group->index,
                                ring->microbatches};
    if (rk_require(ctx, run.stages > 0, RK_INVALID, "pipeline: the chain has no layers"))
        run.table = rk_table_for(ctx, request, ring->steps.warm_up);
    check_table(ctx, &run);

    int records = run.stages * ring->microbatches;
    run.records = RK_NEW(ctx, forward_record, records);
    run_table(ctx, &run);
    clear_outgoing(&run);
    for (int i = 0; run.records && i < records; i++)
        forget(&run.records[i]);
    return rk_scope_close(ctx, scope);
}
