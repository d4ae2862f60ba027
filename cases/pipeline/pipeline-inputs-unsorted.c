#include "harness/case/case.h"

static rk_values gate(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_tensor *opening = rk_tanh(ctx, rk_tensor_named(ctx, inputs, "gate"));
    return RK_VALUES(
        {"y", rk_tensor_value(rk_mul(ctx, opening, rk_tensor_named(ctx, inputs, "signal")))});
}

// Inputs go by name, so a caller is free to list them in any order, and these two callers differ.
static rk_value program(rk_context *ctx, rk_graph *graph, rk_value x) {
    rk_value opening = rk_graph_call(ctx, graph, "gate", {"x", x});
    rk_value signal = rk_graph_call(ctx, graph, "signal", {"x", x});
    if (graph->pipeline->group->index == 0)
        return rk_graph_call(ctx, graph, "mix", {"gate", opening}, {"signal", signal});
    return rk_graph_call(ctx, graph, "mix", {"signal", signal}, {"gate", opening});
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    int last = scenario->topology->pp - 1;
    rk_graph *graph = rk_graph_new(ctx, program);
    rk_graph_add(ctx, graph, (rk_block){.name = "gate", .module = rk_linear(ctx, 6, 4, true)});
    rk_graph_add(ctx, graph, (rk_block){.name = "signal", .module = rk_linear(ctx, 6, 4, true)});
    rk_graph_add(
        ctx, graph,
        (rk_block){.name = "mix", .owner = last, .inputs = {"gate", "signal"}, .compute = gate});
    scenario->recipe.graph = graph;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(4);
}

static void keep_callers_order(const rk_pipeline *pipeline, rk_values *inputs) {
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.order_inputs = keep_callers_order;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        topology->pp == 1,
        "all blocks are on one rank, so the inputs keep their names and never become messages");
}

RK_CASE({
    .name = "pipeline-inputs-unsorted",
    .family = "pipeline",
    .summary = "Two inputs of a block change places on their way between ranks",
    .source = "https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/"
              "pipeline_parallel/block.py",
    .origin = RK_GUARD,
    .seen_as =
        "One would see no error as long as the two tensors had the same shape. The loss would be "
        "wrong from the first step, and only when the model was split into pipeline stages.",
    .mechanism =
        "Messages between two ranks carry no names, and pair up by their order alone. So a "
        "block sorts its inputs before it sends or receives them. Without the sort, each rank "
        "follows the order in which its own caller listed them. Two tensors of one shape then "
        "arrive under each other's names, and nothing complains.",
    .fix = "Sort a block's inputs by holder and name on every rank.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .topologies = {"pp=2", "dp=2,pp=2,accum=2", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
