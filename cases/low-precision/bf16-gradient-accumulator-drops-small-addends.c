#include "harness/case/case.h"

// Targets well above what the new model puts out, so that every row pulls the last bias one way.
static rk_batch with_high_targets(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    rk_map_into(ctx, batch.y, RK_AFFINE, (rk_operands){.a = batch.y, .p = 1, .q = 4});
    return batch;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->make_batch = with_high_targets;
    scenario->steps = 1;
}

static rk_dtype like_the_weights(rk_dtype weights) {
    return weights;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.accumulator_dtype = like_the_weights;
}

// A bf16 sum stalls at 256 to 512 terms of one size. The first rank has the most rows.
static rk_prediction predict(const rk_topology *topology) {
    int64_t rows = rk_cut((rk_range){.count = topology->batch}, topology->dp, 0).count;
    int64_t microbatches = rows < topology->accum ? rows : topology->accum;
    if (topology->dtype == RK_F32)
        return rk_hides(
            "the weights are in float32, which is the dtype that the total should have");
    if (microbatches * topology->dev <= 4)
        return rk_hides(
            "a sum of at most four gradients loses no more than half precision's usual rounding");
    if (topology->dtype == RK_BF16 && microbatches >= 640)
        return rk_shows_if(true);
    return rk_cannot_tell("the sum loses digits but need not stall, so the seed decides whether "
                          "the loss exceeds the rounding of correct training");
}

RK_CASE({
    .name = "bf16-gradient-accumulator-drops-small-addends",
    .family = "low-precision",
    .summary = "Microbatch gradients are added up in bf16, until the sum stops growing",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/1800",
    .origin = RK_REPORTED,
    .seen_as = "The reporter found that ZeRO accumulated bf16 gradients in bf16, and expected the "
               "error to grow with the number of gradient accumulation steps. A later report says "
               "that training in bf16 with ZeRO occasionally diverged.",
    .mechanism =
        "A gradient has its weight's dtype, and each backward adds to it in place. With bf16 "
        "weights, the total keeps eight binary digits. The larger it gets, the less of the next "
        "microbatch survives the rounding, and after a few hundred nothing does. Deep pipelines "
        "and large batches take that many, while a short test shows nothing.",
    .fix = "Keep the total in float32, and add each bf16 gradient to that.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_DTYPE,
    .topologies = {"accum=640,batch=640,dtype=bf16", "accum=4,batch=640,dtype=bf16",
                   "dp=2,accum=4,dtype=bf16", "dp=2,pp=2,accum=2,dtype=f16", "accum=640,batch=640"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
