#include "cases/context-parallel/sequence_model.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_sequences(ctx, scenario, rk_sequence_linear(ctx));
    scenario->recipe.cp_method = RK_CP_ALL_TO_ALL;
}

// From [sender, piece, batch, its heads, head_dim]. The sender ends up before the batch, and the
// reshape takes it to be after.
static rk_tensor *swap_sender_and_piece(rk_context *ctx, rk_tensor *received) {
    const int64_t *extent = received->shape.extent;
    return rk_reshape(ctx, rk_permute(ctx, received, (const int[]){1, 0, 2, 3, 4}),
                      RK_SHAPE(extent[1], extent[2], extent[0] * extent[3], extent[4]));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.cp.join_heads = swap_sender_and_piece;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so attention exchanges nothing");
    if (RK_SEQUENCE_HEADS % topology->cp != 0)
        return rk_hides(
            "cp does not divide the 4 heads, so attention uses the ring and no all-to-all");
    return rk_shows_unless(
        rk_largest_microbatch(topology) <= topology->dev,
        "attention gets one row at a time, and an axis of length one can stand anywhere");
}

RK_CASE({
    .name = "ulysses-return-exchange-mixes-batch-and-heads",
    .family = "context-parallel",
    .summary = "After attention's second all-to-all, the rows of a batch get each other's heads",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/5664",
    .origin = RK_REPORTED,
    .seen_as = "DeepSpeed's sequence-parallel all-to-all returned its values in the wrong order "
               "for a batch size above 1, and raised no error. A first fix had been tried only on "
               "a batch of 1, so the bug was reported again.",
    .mechanism = "The all-to-all that turns a cut by heads back into a cut by positions leaves its "
                 "result ordered by sender, position, row and head. The sender's axis must move "
                 "next to the heads before the two are merged, but it moves only past the "
                 "positions. Every shape is right, and so are the values if there is one row, as "
                 "there often is with long sequences.",
    .fix = "Permute to position, row, sender and head before the reshape.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_ZERO,
    .topologies = {"cp=2", "dp=2,batch=4,cp=4,zero=2", "cp=2,batch=1", "pp=2,accum=2,cp=2", "cp=3",
                   "dp=1"},
    .batch = 2,
    .setup = setup,
    .mistake = mistake,
});
