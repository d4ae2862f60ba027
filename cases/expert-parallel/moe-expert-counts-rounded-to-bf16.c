#include "cases/expert-parallel/routed_model.h"

enum { LENGTH = 64 };

// Two experts share the tokens evenly, but for one token. So a batch of 10 gives 321 and 319.
static int in_turn_but_once(int64_t row, int64_t position) {
    return row == 0 && position == 1 ? 0 : (int)(position % 2);
}

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    return rk_routed_batch(ctx, scenario, step, in_turn_but_once);
}

static rk_status train_with_counts_in(rk_context *ctx, const rk_scenario *scenario,
                                      rk_dtype dtype) {
    rk_slot *counter = rk_find_slot(rk_child(ctx, scenario->recipe.model, "1"), "expert_tokens");
    if (counter)
        counter->dtype = dtype;
    return rk_train_scenario(ctx, scenario);
}

// A cast of the model leaves a buffer of integers alone.
static rk_status count_in_integers(rk_context *ctx, const rk_scenario *scenario) {
    return train_with_counts_in(ctx, scenario, RK_I64);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){.experts = 2, .bias_rate = 0.001});
    scenario->input.extent[0] = scenario->target.extent[0] = LENGTH;
    scenario->make_batch = make_batch;
    scenario->steps = 1;
    scenario->run = count_in_integers;
}

// The counter is a floating-point buffer, so it takes the dtype that the model is cast to.
static rk_status count_in_the_models_dtype(rk_context *ctx, const rk_scenario *scenario) {
    return train_with_counts_in(ctx, scenario, scenario->topology->dtype);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = count_in_the_models_dtype;
}

// Once the mean is beyond the dtype's run of exact integers, both counts round to it.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->batch >= 256)
        return rk_cannot_tell("such large counts may round in other ways");
    if (topology->dtype == RK_F32)
        return rk_hides("the counter is cast to float32, which holds every count up to 16 million");
    bool are_exact = topology->batch * (LENGTH / 2.0) <= 2 / rk_dtype_epsilon(topology->dtype);
    return rk_shows_unless(
        are_exact, topology->dtype == RK_F16
                       ? "f16 is exact up to 2,048, so the smaller count still lies below the mean"
                       : "bf16 is exact up to 256, so the smaller count still lies below the mean");
}

RK_CASE({
    .name = "moe-expert-counts-rounded-to-bf16",
    .family = "expert-parallel",
    .summary = "Token counts kept in bfloat16 lose the differences that move the routing bias",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/7081",
    .origin = RK_REPORTED,
    .seen_as = "Two runs in bf16 on 64 ranks, with identical tokens_per_expert on each rank, moved "
               "an expert's bias in opposite directions and then trained differently. The true "
               "count was 40,840, and their all-reduces gave 41,216 and 40,704.",
    .mechanism =
        "The counter of each expert's tokens is a floating-point buffer, so casting the model to "
        "bfloat16 casts it too. Counts are then added up and all-reduced with 8 bits of precision. "
        "The bias update uses only the sign of the mean minus the count, so for an expert near the "
        "mean, rounding decides which way its bias moves, or whether it moves at all.",
    .fix = "Keep and reduce the counts as integers, which a cast of the model leaves alone.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "1.expert_bias",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"dp=2,dtype=bf16", "dp=2,accum=2,dtype=bf16,ep=2", "dp=2", "dp=2,dtype=f16",
                   "dp=2,batch=8,dtype=bf16"},
    .batch = 10,
    .setup = setup,
    .mistake = mistake,
});
