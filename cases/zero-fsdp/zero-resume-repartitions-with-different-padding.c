#include "harness/case/case.h"

enum { IN = 6, HIDDEN = 7, ELEMENTS = IN * HIDDEN };

// Each of the two weights fills a bucket of its own.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, IN, HIDDEN, false),
                                           rk_tanh_layer(ctx), rk_linear(ctx, HIDDEN, IN, false));
    scenario->recipe.optimizer = rk_adamw(0.01);
    scenario->input = scenario->target = RK_SHAPE(IN);
    scenario->resume.after = 2;
}

static int64_t unaligned_shard_length(int64_t length, int ranks) {
    return (length + ranks - 1) / ranks;
}

static rk_tensor *cut_without_alignment(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                                        rk_tensor *whole) {
    const rk_zero_entry *entry = rk_zero_entry_of(trainer->zero, slot);
    rk_range taken = rk_zero_own_range(
        entry, unaligned_shard_length(entry->bucket->length, trainer->grid.dp->size));
    rk_shape fitting = RK_SHAPE(taken.count < entry->own.count ? taken.count : entry->own.count);
    rk_tensor *part = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(entry->own.count), 0);
    rk_copy_into(ctx, rk_alias(ctx, part, 0, fitting), rk_alias(ctx, whole, taken.first, fitting));
    return part;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.checkpoint.cut_state = cut_without_alignment;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!topology->zero)
        return rk_cannot_tell("the mistake is in the loader of ZeRO's shards, and there are none");
    return rk_shows_unless(
        unaligned_shard_length(ELEMENTS, topology->dp) ==
            rk_zero_shard_length(ELEMENTS, topology->dp),
        "on this many ranks a shard's length is even anyway, so both ways of cutting agree");
}

RK_CASE({
    .name = "zero-resume-repartitions-with-different-padding",
    .family = "zero-fsdp",
    .summary = "A resume cuts Adam's moments at other places than training cuts the weights",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/5105",
    .origin = RK_REPORTED,
    .seen_as =
        "After loading an elastic checkpoint under ZeRO stage 1 or 2, the optimizer states were "
        "not those that had been saved. Loading raised no error, and the existing test passed.",
    .mechanism = "Training gives each rank an even number of a bucket's elements, for NCCL's sake: "
                 "42 on two ranks are 22 and 20. The loader divides the joined state without that "
                 "rule, into 21 and 21. Each weight on the second rank then has its neighbour's "
                 "moments. The weights themselves load well, and they were all that upstream's "
                 "test compared.",
    .fix = "Align the shards on loading as in training.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".weight",
    .predict = predict,
    .covers = RK_KEY_ZERO,
    .topologies = {"dp=2,zero=1", "dp=4,accum=2,zero=2", "dp=2,pp=2,zero=3", "dp=3,zero=1",
                   "zero=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
