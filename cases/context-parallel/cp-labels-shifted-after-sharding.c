#include "cases/context-parallel/sequence_model.h"

static rk_tensor *no_targets(rk_context *ctx, const rk_tensor *labels) {
    if (!labels)
        return NULL;
    return rk_full(ctx, labels->device, RK_I64, RK_SHAPE(rk_extent(labels, 0), 1),
                   RK_IGNORED_INDEX);
}

static rk_tensor *after_the_first(rk_context *ctx, rk_tensor *tokens) {
    return rk_slice(ctx, tokens, 1, 1, rk_extent(tokens, 1) - 1);
}

// The labels are the tokens themselves, but for the first, which nothing predicts.
static rk_batch unshifted_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    rk_tensor *parts[] = {no_targets(ctx, batch.y), after_the_first(ctx, batch.y)};
    return (rk_batch){batch.y, rk_concat(ctx, parts, 2, 1), batch.first_sample};
}

// Each position's target is the next label, and the last has none.
static rk_tensor *shift(rk_context *ctx, rk_tensor *labels) {
    rk_tensor *parts[] = {after_the_first(ctx, labels), no_targets(ctx, labels)};
    return rk_concat(ctx, parts, 2, 1);
}

static rk_batch shifted_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = unshifted_batch(ctx, scenario, step);
    batch.y = shift(ctx, batch.y);
    return batch;
}

static rk_status train_on_shifted_labels(rk_context *ctx, const rk_scenario *scenario) {
    rk_scenario plain = *scenario;
    plain.make_batch = shifted_batch;
    return rk_train_plainly(ctx, &plain);
}

static rk_tensor *shift_then_cut(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *labels) {
    return rk_own_piece(ctx, cut, shift(ctx, labels));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_sequences(ctx, scenario, rk_embedding(ctx, RK_SEQUENCE_WIDTH, RK_SEQUENCE_WIDTH));
    scenario->make_batch = unshifted_batch;
    scenario->reference = train_on_shifted_labels;
    scenario->recipe.steps.cp.cut_targets = shift_then_cut;
}

static rk_tensor *cut_then_shift(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *labels) {
    return shift(ctx, rk_own_piece(ctx, cut, labels));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.cp.cut_targets = cut_then_shift;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so the only last position is the true one");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "cp-labels-shifted-after-sharding",
    .family = "context-parallel",
    .summary = "Each rank shifts its own piece of the labels, and loses the target at its end",
    .source = "https://github.com/huggingface/transformers/pull/36607",
    .origin = RK_REPORTED,
    .seen_as = "It was found while porting Ulysses sequence parallelism, and raises no error. The "
               "labels [1 2 3 4] and [5 6 7 8] of two ranks were shifted to [2 3 4 -100] and [6 7 "
               "8 -100], so the loss never saw label 5.",
    .mechanism = "The causal loss makes its targets by shifting the labels left by one, and gives "
                 "the last position none. When the sequence has been cut first, every piece has a "
                 "last position. Its target, the token that follows the piece, is never trained. "
                 "A zigzag piece also gets a wrong target where its two chunks meet.",
    .fix = "Shift the whole sequence's labels, then cut them, and tell the loss that they are "
           "already shifted.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"cp=2", "dp=2,cp=3,zero=1", "pp=2,tp=2,accum=2,cp=2", "cp=5", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
