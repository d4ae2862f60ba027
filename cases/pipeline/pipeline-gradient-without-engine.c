#include "harness/case/case.h"

static rk_value program(rk_context *ctx, rk_graph *graph, rk_value x) {
    return rk_graph_call(ctx, graph, "head", {"x", rk_graph_call(ctx, graph, "body", {"x", x})});
}

// The user writes the ordinary loop first. If it is refused, they do as the message says.
static rk_status try_without_an_engine(rk_context *ctx, rk_passes *passes) {
    rk_run_in_turn(ctx, passes);
    bool refused = rk_recover(ctx, RK_REFUSED);
    if (rk_any(ctx, ctx->world, refused))
        rk_run_pipelined(ctx, passes);
    return rk_status_of(ctx);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    int last = scenario->topology->pp - 1;
    rk_module *body = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx));
    rk_graph *graph = rk_graph_new(ctx, program);
    rk_graph_add(ctx, graph, (rk_block){.name = "body", .module = body});
    rk_graph_add(ctx, graph,
                 (rk_block){.name = "head", .owner = last, .module = rk_linear(ctx, 8, 3, true)});
    scenario->recipe.graph = graph;
    scenario->recipe.steps.run_passes = try_without_an_engine;
    scenario->recipe.ddp.find_unused = true; // or DDP would be a second guard
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static rk_status let_it_pass(rk_context *ctx, const char *input) {
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.on_severed_gradient = let_it_pass;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        topology->pp == 1,
        "both blocks are on one rank, so autograd reaches the first without an engine");
}

RK_CASE({
    .name = "pipeline-gradient-without-engine",
    .family = "pipeline",
    .summary = "Without an engine no gradient returns, and the first stage never trains",
    .source = "https://github.com/huggingface/nanotron/blob/2411b02/src/nanotron/parallel/"
              "pipeline_parallel/block.py",
    .origin = RK_GUARD,
    .seen_as = "One would see no error, and the right loss in the first step. The first stage's "
               "parameters would have a grad of None and would never change, while the last stage "
               "went on learning.",
    .mechanism =
        "Only an engine carries gradients from one rank to another, so a block refuses to pass "
        "a differentiable tensor between ranks without one. Take the refusal away, and an "
        "ordinary training loop runs through with the right loss. But backward stops at the "
        "border, and the earlier stage gets no gradient.",
    .fix = "Refuse the transfer at both ends, and tell the user to run under an engine.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "is absent",
    .predict = predict,
    .topologies = {"pp=2", "dp=2,pp=2,accum=2", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
