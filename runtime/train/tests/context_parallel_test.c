// Context parallelism, held against the plain loop.
#include <math.h>
#include <string.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

enum { TOKENS = 8, DIM = 4, HEADS = 4, LENGTH = 12 };

#define PUSH rk_skip_layer(ctx, RK_PUSH_SKIP)
#define ADD rk_skip_layer(ctx, RK_ADD_SKIP)
#define NORM rk_layernorm(ctx, DIM, 1e-2)
#define DROPOUT rk_dropout(ctx, 0.25)
#define LINEAR rk_linear(ctx, DIM, DIM, true)
#define EMBEDDING rk_embedding(ctx, TOKENS, DIM)
#define HEAD rk_linear(ctx, DIM, TOKENS, true)
#define ATTENTION rk_attention(ctx, DIM, 2, true)

static const rk_cp_method methods[] = {RK_CP_ZIGZAG_RING, RK_CP_CONTIGUOUS_RING, RK_CP_ALL_TO_ALL};

// Row r has no targets for its last 5r % LENGTH positions, so some pieces have none.
static rk_batch tokens(rk_context *ctx, int64_t rows, rk_rng *rng) {
    int64_t *targets = RK_NEW(ctx, int64_t, rows * LENGTH);
    for (int64_t i = 0; targets && i < rows * LENGTH; i++)
        targets[i] = i % LENGTH < LENGTH - 5 * (i / LENGTH) % LENGTH ? rk_rng_below(rng, TOKENS)
                                                                     : RK_IGNORED_INDEX;
    rk_shape shape = RK_SHAPE(rows, LENGTH);
    return (rk_batch){.x = rk_uniform(ctx, ctx->host, RK_I64, shape, rng, 0, TOKENS),
                      .y = rk_tensor_from(ctx, ctx->host, RK_I64, shape, targets)};
}

static void predict_tokens(rk_recipe *recipe, rk_module *model, const void *method) {
    recipe->model = model;
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->label_smoothing = 0.2;
    recipe->clip_norm = 0.3;
    recipe->cp_method = *(const rk_cp_method *)method;
}

static void transformer(rk_context *ctx, rk_recipe *recipe, const void *method) {
    rk_module *embedding = EMBEDDING;
    rk_module *head = HEAD;
    rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(embedding, "weight"));
    rk_module *block = RK_SEQUENTIAL(ctx, PUSH, NORM, rk_attention(ctx, DIM, HEADS, false), DROPOUT,
                                     rk_gated_mlp(ctx, DIM, 4, true), ADD);
    predict_tokens(recipe,
                   RK_SEQUENTIAL(ctx, embedding, rk_axial_position(ctx, 4, 4, DIM), PUSH, NORM,
                                 ATTENTION, DROPOUT, ADD, rk_recomputed(block), NORM, head),
                   method);
}

static void chain_on_a_ring(rk_context *ctx, rk_recipe *recipe, const void *method) {
    predict_tokens(recipe, RK_SEQUENTIAL(ctx, EMBEDDING, ATTENTION, NORM, ATTENTION, HEAD), method);
    recipe->steps.run_passes = rk_run_on_ring;
}

static void trimmed_chain(rk_context *ctx, rk_recipe *recipe, const void *method) {
    chain_on_a_ring(ctx, recipe, method);
    recipe->steps.ring.collate = rk_trim_padding;
}

static rk_tensor *subtract_the_mean_position(rk_context *ctx, rk_module *self, rk_tensor *x) {
    (void)self;
    return rk_sub(ctx, x, rk_mean_to(ctx, x, RK_SHAPE(rk_extent(x, 0), 1, DIM)));
}

#define MIXER rk_module_new(ctx, "mixer", subtract_the_mean_position, NULL)

static void mixer_within_a_skip(rk_context *ctx, rk_recipe *recipe, const void *method) {
    predict_tokens(recipe,
                   RK_SEQUENTIAL(ctx, EMBEDDING, ATTENTION, NORM, rk_axial_position(ctx, 3, 4, DIM),
                                 PUSH, LINEAR, MIXER, DROPOUT, ADD, ATTENTION, HEAD),
                   method);
}

static rk_sequence_need gather_for_the_mixer(const rk_module *layer) {
    return layer->forward == subtract_the_mean_position ? RK_NEEDS_GATHERED
                                                        : rk_default_cp_steps.need_of(layer);
}

static void gathered_mixer(rk_context *ctx, rk_recipe *recipe, const void *method) {
    mixer_within_a_skip(ctx, recipe, method);
    recipe->steps.cp.need_of = gather_for_the_mixer;
}

// Its channels are the positions.
static void with_sync_batchnorm(rk_context *ctx, rk_recipe *recipe, const void *method) {
    rk_module *norm = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(LENGTH, true));
    predict_tokens(recipe, RK_SEQUENTIAL(ctx, EMBEDDING, ATTENTION, norm, HEAD), method);
}

typedef void (*description)(rk_context *ctx, rk_recipe *recipe, const void *method);

static rk_test_trial trial_of(description describe, rk_topology topology, int method) {
    topology.batch += topology.batch ? 0 : 5;
    return (rk_test_trial){.topology = topology,
                           .steps = 2,
                           .describe = describe,
                           .data = tokens,
                           .user = &methods[method]};
}

static void matches_by_every_method(description describe, rk_topology topology) {
    for (int method = 0; method < RK_LENGTH(methods); method++)
        rk_test_matches(trial_of(describe, topology, method));
}

// Four ranks cannot zigzag over 12 positions, three do not divide the heads, and five cannot cut.
static void any_number_of_ranks_trains_as_one_does(void **state) {
    (void)state;
    for (int cp = 2; cp <= 6; cp++)
        matches_by_every_method(transformer, (rk_topology){.cp = cp});
}

static void it_composes_with_the_other_axes(void **state) {
    (void)state;
    const rk_topology topologies[] = {
        {.cp = 2, .dp = 3, .accum = 2}, // with empty microbatches
        {.cp = 2, .dev = 2},
        {.cp = 2, .tp = 2},
        {.cp = 3, .tp = 2, .sp = true},
        {.cp = 2, .pp = 3, .accum = 3},
        {.cp = 2, .pp = 2, .tp = 2, .sp = true, .accum = 2, .schedule = RK_INTERLEAVED},
        {.cp = 2, .dp = 2, .zero = 1, .shard = 2},
        {.cp = 2, .dp = 2, .zero = 2, .accum = 2},
        {.cp = 2, .pp = 2, .zero = 3},
    };
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        matches_by_every_method(transformer, topologies[i]);
    matches_by_every_method(chain_on_a_ring, (rk_topology){.cp = 2, .pp = 3, .accum = 4});
    matches_by_every_method(chain_on_a_ring, (rk_topology){.cp = 2, .pp = 2, .tp = 2, .sp = true});
}

static void what_cannot_be_cut_stays_whole(void **state) {
    (void)state;
    const description models[] = {mixer_within_a_skip, gathered_mixer, with_sync_batchnorm};
    for (int i = 0; i < RK_LENGTH(models); i++) {
        rk_test_matches(trial_of(models[i], (rk_topology){.cp = 3, .dp = 2}, 0));
        rk_test_matches(
            trial_of(models[i], (rk_topology){.cp = 2, .pp = 2, .tp = 2, .sp = true}, 0));
    }
    rk_test_matches(trial_of(gathered_mixer, (rk_topology){.cp = 2, .dev = 2}, 0));
    rk_test_matches(trial_of(trimmed_chain, (rk_topology){.cp = 2, .pp = 2, .accum = 5}, 0));
}

static void automatic_accumulation_is_refused(void **state) {
    (void)state;
    rk_error error =
        rk_test_try(trial_of(transformer, (rk_topology){.cp = 2, .auto_accum = true}, 0));
    assert_int_equal(error.status, RK_UNSUPPORTED);
    assert_non_null(strstr(error.message, "under context parallelism"));
}

static const rk_topology two_ranks = {.dp = 1, .pp = 1, .tp = 1, .dev = 1, .accum = 1, .cp = 2};

static rk_recipe transformer_recipe(rk_context *ctx, int method) {
    rk_recipe recipe = rk_default_recipe();
    transformer(ctx, &recipe, &methods[method]);
    return recipe;
}

RANK_TEST(evaluation_is_whole_at_any_length_and_counts_each_target_once, .world_size = 2) {
    rk_recipe recipe = transformer_recipe(ctx, 0);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &two_ranks, 0);
    rk_module *plain = transformer_recipe(ctx, 0).model;
    rk_materialize(ctx, plain, 0);
    rk_set_training(plain, false);
    rk_batch data = tokens(ctx, 3, &(rk_rng){0});
    rk_tensor *logits = NULL;
    for (int length = 1; length <= LENGTH; length++) {
        rk_tensor *x = rk_slice(ctx, data.x, 1, 0, length);
        logits = rk_call(ctx, plain, rk_to(ctx, x, ctx->device));
        expect_close(ctx, rk_trainer_evaluate(ctx, trainer, x), logits, ROUNDING);
    }
    double sum = rk_item(ctx, rk_smoothed_loss_sum(ctx, recipe.loss, recipe.label_smoothing, logits,
                                                   rk_to(ctx, data.y, ctx->device)));
    rk_score score = rk_trainer_score(ctx, trainer, data, 2);
    (void)expect_true(ctx, score.targets == 21 && fabs(score.loss - sum / 21) < ROUNDING);
}

// Each of two attention layers runs forward and backward, and one of them is recomputed.
RANK_TEST(each_method_communicates_in_its_own_way, .world_size = 2) {
    for (int method = 0; method < RK_LENGTH(methods); method++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_recipe recipe = transformer_recipe(ctx, method);
        rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &two_ranks, 0);
        const rk_test_tap *tap = rk_test_tap_rank(ctx);
        rk_trainer_step(ctx, trainer, tokens(ctx, 1, &(rk_rng){0}));
        bool is_ring = methods[method] != RK_CP_ALL_TO_ALL;
        (void)expect_true(ctx, rk_test_count_posted(tap, RK_SEND, RK_F32) == (is_ring ? 9 : 0));
        (void)expect_true(ctx,
                          rk_test_count_posted(tap, RK_ALL_TO_ALL, RK_F32) == (is_ring ? 0 : 10));
        rk_scope_close(ctx, scope);
    }
}

RANK_TEST(a_zigzag_piece_has_an_early_and_a_late_chunk, .world_size = 2) {
    rk_sequence_cut cut = {.parts = 2, .index = ctx->rank, .zigzag = true, .group = ctx->world};
    rk_tensor *whole = TENSOR(ctx, RK_I64, RK_SHAPE(1, 4), 0, 1, 2, 3);
    rk_tensor *piece = rk_own_piece(ctx, &cut, whole);
    expect_close(ctx, piece, TENSOR(ctx, RK_I64, RK_SHAPE(1, 2), ctx->rank, 3 - ctx->rank), 0);
    expect_close(ctx, rk_join_pieces(ctx, &cut, piece), whole, 0);
    rk_own_piece(ctx, &cut, piece);
    expect_failure(ctx, RK_BAD_SHAPE, "does not divide into 4 chunks");
}

RANK_TEST(dropout_draws_only_its_piece_of_the_mask, .world_size = 4) {
    rk_sequence_cut cut = {.parts = 4, .index = ctx->rank, .zigzag = true, .group = ctx->world};
    rk_rng of_piece = {.key = 1, .counter = 5};
    rk_rng of_whole = of_piece;
    rk_module *dropout = DROPOUT;
    dropout->generator = &of_piece;
    dropout->sequence_cut = &cut;
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 64, DIM), 1);
    rk_tensor *piece = rk_call(ctx, dropout, x);
    (void)expect_true(ctx, ctx->device->peak_bytes < 4 * (int64_t)rk_bytes(x));

    dropout->generator = &of_whole;
    dropout->sequence_cut = NULL;
    rk_tensor *ones = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 256, DIM), 1);
    expect_close(ctx, piece, rk_own_piece(ctx, &cut, rk_call(ctx, dropout, ones)), 0);
    (void)expect_true(ctx, of_piece.counter == of_whole.counter);
}

static void any_budget_gives_the_result_or_runs_out_cleanly(void **state) {
    (void)state;
    for (int method = 0; method < RK_LENGTH(methods); method += 2) {
        rk_test_trial trial = trial_of(gathered_mixer, (rk_topology){.cp = 2, .batch = 1}, method);
        trial.steps = 1;
        rk_error error = {.status = RK_OUT_OF_MEMORY};
        for (trial.topology.mem = 2048; error.status == RK_OUT_OF_MEMORY; trial.topology.mem += 48)
            error = rk_test_try(trial);
        assert_int_equal(error.status, RK_OK);
    }
}

typedef struct {
    rk_topology topology;
    rk_cp_method method;
    int64_t peak;
} memory_trial;

static void train_for_the_peak(rk_context *ctx, void *user) {
    memory_trial *trial = user;
    rk_recipe recipe = rk_default_recipe();
    predict_tokens(&recipe,
                   RK_SEQUENTIAL(ctx, EMBEDDING, rk_axial_position(ctx, 8, 16, DIM), PUSH, NORM,
                                 rk_attention(ctx, DIM, HEADS, true), DROPOUT, ADD, NORM, HEAD),
                   &trial->method);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &trial->topology, 0);
    rk_tensor *x = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(1, 128), &(rk_rng){0}, 0, TOKENS);
    rk_trainer_step(ctx, trainer, (rk_batch){x, x, 0});
    if (ctx->device->peak_bytes > trial->peak)
        trial->peak = ctx->device->peak_bytes;
}

static int64_t peak_on(int cp, rk_cp_method method) {
    memory_trial trial = {rk_test_topology((rk_topology){.cp = cp}), method, 0};
    rk_job job = rk_job_for(&trial.topology);
    job.main = train_for_the_peak;
    job.user = &trial;
    rk_test_passes(job);
    return trial.peak;
}

static void four_ranks_halve_the_memory_of_a_long_sequence(void **state) {
    (void)state;
    int64_t alone = peak_on(1, RK_CP_ZIGZAG_RING);
    for (int method = 0; method < RK_LENGTH(methods); method++)
        assert_in_range(peak_on(4, methods[method]), 1, alone / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_ranks_trains_as_one_does),
        cmocka_unit_test(it_composes_with_the_other_axes),
        cmocka_unit_test(what_cannot_be_cut_stays_whole),
        cmocka_unit_test(automatic_accumulation_is_refused),
        cmocka_unit_test(evaluation_is_whole_at_any_length_and_counts_each_target_once),
        cmocka_unit_test(each_method_communicates_in_its_own_way),
        cmocka_unit_test(a_zigzag_piece_has_an_early_and_a_late_chunk),
        cmocka_unit_test(dropout_draws_only_its_piece_of_the_mask),
        cmocka_unit_test(any_budget_gives_the_result_or_runs_out_cleanly),
        cmocka_unit_test(four_ranks_halve_the_memory_of_a_long_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
