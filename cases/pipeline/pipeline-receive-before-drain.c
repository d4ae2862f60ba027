#include "harness/case/case.h"

static rk_values multiply(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_tensor *y =
        rk_mul(ctx, rk_tensor_named(ctx, inputs, "a"), rk_tensor_named(ctx, inputs, "b"));
    return RK_VALUES({"y", rk_tensor_value(y)});
}

// Two tensors cross. nanotron sends one queued tensor in any case, which hides the bug for one.
static rk_value program(rk_context *ctx, rk_graph *graph, rk_value x) {
    rk_value a = rk_graph_call(ctx, graph, "left", {"x", x});
    rk_value b = rk_graph_call(ctx, graph, "right", {"x", x});
    rk_value product = rk_graph_call(ctx, graph, "mix", {"a", a}, {"b", b});
    return rk_graph_call(ctx, graph, "head", {"x", product});
}

// The stages are placed 0, 1, 0: the first rank sends, and then needs an answer.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    int away = scenario->topology->pp > 1 ? 1 : 0;
    rk_graph *graph = rk_graph_new(ctx, program);
    rk_graph_add(ctx, graph, (rk_block){.name = "left", .module = rk_linear(ctx, 6, 8, true)});
    rk_graph_add(ctx, graph, (rk_block){.name = "right", .module = rk_linear(ctx, 6, 8, true)});
    rk_graph_add(
        ctx, graph,
        (rk_block){.name = "mix", .owner = away, .inputs = {"a", "b"}, .compute = multiply});
    rk_graph_add(ctx, graph, (rk_block){.name = "head", .module = rk_linear(ctx, 8, 3, true)});
    scenario->recipe.graph = graph;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static rk_status leave_sends_queued(rk_context *ctx, rk_wire *wire) {
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.before_receive = leave_sends_queued;
}

// Buffering cannot help: the send is never posted.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->pp == 1,
                           "all blocks are on one rank, so nothing is queued or received");
}

RK_CASE({
    .name = "pipeline-receive-before-drain",
    .family = "pipeline",
    .summary = "A rank waits for an answer to activations that it has not sent yet",
    .source = "https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/"
              "pipeline_parallel/block.py",
    .origin = RK_GUARD,
    .seen_as = "One would see a hang in the first forward pass, with two pipeline ranks each "
               "waiting in a recv from the other, until the timeout.",
    .mechanism = "Under an engine, sending an activation only puts it in a queue, so a block "
                 "empties that queue before it receives. With blocks placed 0, 1, 0 and no such "
                 "drain, rank 0 waits for the middle block's output while that block's inputs are "
                 "still in its queue, and rank 1 waits for those inputs.",
    .fix = "Post every queued send before each receive.",
    .finding = RK_DEADLOCK,
    .mentions = "in receive",
    .predict = predict,
    .topologies = {"pp=2", "pp=2,accum=3,schedule=afab", "pp=2,eager=1M", "dp=1"},
    .batch = 6,
    .setup = setup,
    .mistake = mistake,
});
