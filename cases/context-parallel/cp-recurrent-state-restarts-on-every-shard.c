#include "cases/context-parallel/sequence_model.h"

// The simplest linear attention: a state that decays, and takes in each position in turn.
static rk_tensor *decaying_sum(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *inputs = rk_call(ctx, rk_child(ctx, self, "in_proj"), x);
    rk_tensor *states[RK_SEQUENCE_LENGTH] = {0};
    int length = (int)rk_extent(x, 1);
    for (int t = 0; t < length; t++) {
        rk_tensor *input = rk_slice(ctx, inputs, 1, t, 1);
        states[t] = t == 0 ? input : rk_add(ctx, input, rk_scale(ctx, states[t - 1], 0.5));
    }
    return rk_concat(ctx, states, length, 1);
}

static rk_sequence_need gather_for_the_recurrence(const rk_module *layer) {
    return layer->forward == decaying_sum ? RK_NEEDS_GATHERED : rk_default_cp_steps.need_of(layer);
}

// A hybrid model: the recurrent layer, and then softmax attention.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *recurrent = rk_module_new(ctx, "linear_attention", decaying_sum, NULL);
    rk_add_child(ctx, recurrent, "in_proj", rk_sequence_linear(ctx));
    rk_set_up_sequences(ctx, scenario, recurrent);
    scenario->recipe.cp_method = RK_CP_ALL_TO_ALL;
    scenario->recipe.steps.cp.need_of = gather_for_the_recurrence;
}

// Attention has been taken care of, and no other layer is thought to mix positions.
static rk_sequence_need always_a_piece(const rk_module *layer) {
    return RK_NEEDS_PIECE;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.cp.need_of = always_a_piece;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so the state runs through them unbroken");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "cp-recurrent-state-restarts-on-every-shard",
    .family = "context-parallel",
    .summary = "A linear-attention layer starts its state from zero on every piece of a sequence",
    .source = "https://github.com/huggingface/accelerate/pull/4177",
    .origin = RK_REPORTED,
    .seen_as = "A model with linear-attention layers ran under Ulysses without an error, and its "
               "loss curve gave nothing away. Against an unsharded run in float32, even the first "
               "shard had wrong gradients, though its output was right.",
    .mechanism = "Context parallelism is added by wrapping the attention function, on the "
                 "assumption that nothing else mixes positions. A hybrid model also has "
                 "linear-attention layers, which carry a state along the sequence and do not go "
                 "through that function. Each rank starts the state from zero. The later pieces "
                 "get wrong outputs, and the first has right outputs but wrong gradients.",
    .fix = "Do not run such a layer on a piece by itself. Upstream refuses these models. Here the "
           "layer's input is gathered, and its output is cut again.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"cp=2", "dp=2,cp=4,zero=3", "pp=2,accum=2,cp=3", "cp=5", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
