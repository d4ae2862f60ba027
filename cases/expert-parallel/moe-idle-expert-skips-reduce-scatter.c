#include "cases/expert-parallel/routed_model.h"

// A block like Mixtral's: each expert is a module of its own, and one without tokens is not run.
// Here feature e of a token says whether it goes to expert e.
static rk_tensor *run_chosen_experts(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *y = x;
    for (int expert = 0; expert < self->children.count; expert++) {
        rk_operands feature = {.a = rk_slice(ctx, x, -1, expert, 1), .p = 1, .q = 1};
        rk_tensor *chosen = rk_map(ctx, RK_AT_LEAST, feature);
        if (rk_item(ctx, rk_reduce_to(ctx, RK_SUM, chosen, RK_SCALAR)) > 0.5)
            y = rk_mul_add(ctx, rk_call(ctx, self->children.items[expert], x), chosen, y);
    }
    return y;
}

static rk_tensor *zeros_for_the_weights(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                        int input) {
    return input == 0
               ? gradient
               : rk_full(ctx, gradient->device, gradient->dtype, node->inputs[input].shape, 0);
}

// The block's first operation takes all its weights. So their hooks fire as backward leaves the
// block, in a fixed order, whichever experts this rank has run.
static rk_tensor *reduce_all_on_leaving(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *first = rk_tensor_of(ctx, rk_child(ctx, self, "0"), "weight");
    rk_tensor *second = rk_tensor_of(ctx, rk_child(ctx, self, "1"), "weight");
    rk_operation entry = {
        .name = "enter_block", .derivative = zeros_for_the_weights, RK_INPUTS(x, first, second)};
    return run_chosen_experts(ctx, self, rk_record(ctx, rk_detach(ctx, x), entry));
}

// Only every fourth row has a token for the second expert.
static int rarely_the_second(int64_t row, int64_t position) {
    return row % 4 == 0 && position == 0;
}

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    return rk_routed_batch(ctx, scenario, step, rarely_the_second);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *block = rk_module_new(ctx, "sparse_block", reduce_all_on_leaving, NULL);
    rk_add_child(ctx, block, "0", rk_linear(ctx, RK_ROUTED_DIM, RK_ROUTED_DIM, false));
    rk_add_child(ctx, block, "1", rk_linear(ctx, RK_ROUTED_DIM, RK_ROUTED_DIM, false));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_layernorm(ctx, RK_ROUTED_DIM, 1e-5), block);
    scenario->recipe.optimizer = rk_sgd(0.02, 0);
    scenario->recipe.ddp.find_unused = scenario->topology->zero < 2;
    scenario->input = scenario->target = RK_SHAPE(RK_ROUTED_LENGTH, RK_ROUTED_DIM);
    scenario->make_batch = make_batch;
}

// A weight's hook fires only on the ranks that have run its expert.
static rk_tensor *reduce_what_was_used(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return run_chosen_experts(ctx, self, x);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "1")->forward = reduce_what_was_used;
}

static bool some_rank_has_an_idle_expert(const rk_topology *topology, int microbatch) {
    for (int index = 0; index < topology->dp; index++) {
        rk_range rows = rk_microbatch_rows(topology, index, microbatch);
        if ((rows.first + 3) / 4 * 4 >= rows.first + rows.count)
            return true;
    }
    return false;
}

// The first rank's first microbatch runs both experts.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank has no peer to wait for");
    if (topology->zero < 2)
        return rk_hides(
            "without sharded gradients, the ranks reduce once and agree on what was unused");
    bool is_ever_idle = false;
    for (int microbatch = 0; microbatch < topology->accum; microbatch++)
        is_ever_idle = is_ever_idle || some_rank_has_an_idle_expert(topology, microbatch);
    if (!is_ever_idle)
        return rk_hides("every microbatch of every rank has a token for each expert, so all hooks "
                        "fire everywhere");
    if (topology->zero == 2 || topology->pp > 1)
        return rk_cannot_tell("no gather follows the block's backward, so it may end in an error");
    if (!some_rank_has_an_idle_expert(topology, 0))
        return rk_cannot_tell("in a later microbatch, all ranks may skip the same expert");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "moe-idle-expert-skips-reduce-scatter",
    .family = "expert-parallel",
    .summary = "Under ZeRO-3, only the ranks that ran an expert reduce its gradient",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/5008",
    .origin = RK_REPORTED,
    .seen_as = "Training Mixtral under ZeRO-3 hung, with only some of the ranks in a "
               "reduce-scatter. One user got around it by running every expert on every token.",
    .mechanism =
        "With sharded parameters and no expert parallelism, every rank gathers the whole block, "
        "and runs the experts that its own tokens chose. A hook on each parameter starts the "
        "reduction. An expert that got no tokens on one rank fires no hook there, so the others "
        "enter a reduce-scatter while that rank goes on to gather the next layer.",
    .fix = "When backward leaves the block, reduce all its parameters in a fixed order, whether or "
           "not this rank used them.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "reduce_scatter",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2,zero=3", "dp=3,accum=2,batch=6,zero=3", "dp=2,batch=8,zero=3",
                   "dp=2,zero=1", "dp=2", "zero=3"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
