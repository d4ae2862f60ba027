#include "harness/case/case.h"

enum { VOCABULARY = 8, WIDTH = 4, LENGTH = 3 };

static rk_batch random_tokens(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    rk_rng rng = rk_rng_for(scenario->seed, rk_label_of("tokens %d", step).text);
    batch.x = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(scenario->topology->batch, LENGTH), &rng,
                         0, VOCABULARY);
    return batch;
}

// Two unequal halves for a pipeline to part, so the tied weight has another offset in each.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *embedding = rk_embedding(ctx, VOCABULARY, WIDTH);
    rk_module *head = rk_linear(ctx, WIDTH, VOCABULARY, false);
    if (rk_failed(ctx))
        return;
    rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(embedding, "weight"));
    scenario->recipe.model = RK_SEQUENTIAL(
        ctx, RK_SEQUENTIAL(ctx, embedding, rk_linear(ctx, WIDTH, WIDTH, true), rk_tanh_layer(ctx)),
        RK_SEQUENTIAL(ctx, rk_linear(ctx, WIDTH, WIDTH, true), rk_tanh_layer(ctx),
                      rk_linear(ctx, WIDTH, WIDTH, true), head));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->recipe.ddp.bucket_bytes = 1 << 20; // one flat buffer a stage
    scenario->target = RK_SHAPE(LENGTH);
    scenario->classes = VOCABULARY;
    scenario->make_batch = random_tokens;
}

static bool never(const rk_slot *parameter, bool is_on_other_stages) {
    return false;
}

// A parameter's gradient is a view of the flat buffer, which is reduced only in this rank's shard.
static rk_status sum_whole_gradients(rk_context *ctx, rk_trainer *trainer) {
    return rk_sum_tied_gradients(ctx, trainer->ties, trainer->parameters);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.zero.stands_alone = never;
    scenario->recipe.steps.sum_ties = sum_whole_gradients;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1)
        return rk_hides("one stage has both uses of the weight, so there is no sum across stages");
    if (topology->zero > 1)
        return rk_cannot_tell("zero=2 and zero=3 keep no whole gradient for the stages to sum");
    if (topology->zero == 0)
        return rk_hides("without ZeRO, an all-reduce gives every rank the whole averaged gradient");
    return rk_shows_unless(
        topology->dp == 1,
        "a single data-parallel rank owns the whole buffer, so both stages have every element");
}

RK_CASE({
    .name = "pp-tied-embedding-summed-after-reduce-scatter",
    .family = "pipeline",
    .summary = "Two stages sum a tied gradient that each has reduced to a different rank",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/844",
    .origin = RK_REPORTED,
    .seen_as =
        "With use_distributed_optimizer and an embedding that was shared with the output layer, as "
        "in GPT-2, the embedding's gradients were wrong on the first and the last pipeline stage. "
        "There was no error, and the report works the values out from the code.",
    .mechanism = "A reduce-scatter leaves a stage's buffer averaged in one shard, and local "
                 "everywhere else. The embedding and the head lie at different places in their "
                 "stages' buffers, so one element falls to different data-parallel ranks. When "
                 "the stages then sum the two, each owner receives one rank's share where it "
                 "needs the average, and the copies of the weight come apart.",
    .fix = "Put the tied weight in a bucket by itself, so that both stages shard it alike.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "0.0.weight.grad",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2,pp=2,zero=1", "dp=3,pp=2,accum=2,zero=1", "dp=2,pp=2", "pp=2,zero=1",
                   "dp=2,zero=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
