// Tensor and sequence parallelism, held against the plain loop.
#include <math.h>
#include <string.h>

#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/masters.h"
#include "runtime/train/tests/trials.h"

enum { TOKENS = 8, DIM = 4, LENGTH = 4 };

#define PUSH rk_skip_layer(ctx, RK_PUSH_SKIP)
#define ADD rk_skip_layer(ctx, RK_ADD_SKIP)
#define NORM rk_layernorm(ctx, DIM, 1e-2)
#define DROPOUT rk_dropout(ctx, 0.25)

static void tie(rk_context *ctx, rk_module *layer, rk_module *source, const char *name) {
    rk_tie(ctx, rk_find_slot(layer, name), rk_find_slot(source, name));
}

static void predict_tokens(rk_recipe *recipe, rk_module *model) {
    recipe->model = model;
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->label_smoothing = 0.2;
    recipe->clip_norm = 0.3;
}

static void transformer(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    rk_module *embedding = rk_embedding(ctx, TOKENS, DIM);
    rk_module *head = rk_linear(ctx, DIM, TOKENS, true);
    tie(ctx, head, embedding, "weight");
    rk_module *block = RK_SEQUENTIAL(ctx, PUSH, NORM, rk_gated_mlp(ctx, DIM, 8, true), ADD);
    predict_tokens(recipe,
                   RK_SEQUENTIAL(ctx, embedding, rk_axial_position(ctx, 2, 2, DIM), PUSH, NORM,
                                 rk_attention(ctx, DIM, 2, true), DROPOUT, ADD, PUSH, NORM,
                                 rk_linear(ctx, DIM, 12, true), rk_gelu_layer(ctx), DROPOUT,
                                 rk_linear(ctx, 12, DIM, true), ADD, block, NORM, head));
}

static void chain_on_a_ring(rk_context *ctx, rk_recipe *recipe, const void *trims) {
    predict_tokens(recipe, RK_SEQUENTIAL(ctx, rk_embedding(ctx, TOKENS, DIM), NORM,
                                         rk_linear(ctx, DIM, 8, true), rk_tanh_layer(ctx),
                                         rk_linear(ctx, 8, DIM, true), NORM,
                                         rk_linear(ctx, DIM, TOKENS, false)));
    recipe->steps.run_passes = rk_run_on_ring;
    recipe->steps.ring.collate = trims ? rk_trim_padding : NULL;
}

// A skip from the input, a shared norm, a shared bias, a frozen layer, and layers that move axis 1.
static void oddities(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    rk_module *norms[] = {rk_layernorm(ctx, 3, 1e-2), rk_layernorm(ctx, 3, 1e-2)};
    rk_module *linears[] = {rk_linear(ctx, 3, 3, true), rk_linear(ctx, 3, 3, true)};
    rk_module *frozen = rk_linear(ctx, 3, 3, true);
    tie(ctx, norms[1], norms[0], "weight");
    tie(ctx, linears[1], linears[0], "bias");
    rk_freeze(ctx, frozen);
    recipe->clip_norm = 0.3;
    recipe->model =
        RK_SEQUENTIAL(ctx, PUSH, rk_layernorm(ctx, 3, 1e-2), norms[0], linears[0], ADD, frozen,
                      linears[1], norms[1], rk_linear(ctx, 3, 3, true), PUSH,
                      rk_linear(ctx, 3, 3, true), DROPOUT, rk_skip_layer(ctx, RK_CONCAT_SKIP),
                      rk_linear(ctx, 3, 1, true), rk_flatten(ctx), rk_linear(ctx, 6, TOKENS, true));
    recipe->loss = RK_CROSS_ENTROPY;
}

static rk_batch tokens(rk_context *ctx, int64_t rows, rk_rng *rng) {
    rk_batch batch = rk_test_masked_tokens(ctx, rows, rng);
    batch.x = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(rows, LENGTH), rng, 0, TOKENS);
    return batch;
}

static rk_batch labelled_squares(rk_context *ctx, int64_t rows, rk_rng *rng) {
    rk_batch batch = rk_test_square_rows(ctx, rows, rng);
    batch.y = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(rows), rng, 0, TOKENS);
    return batch;
}

// The seed picks everything but `tp`. Some microbatches are empty.
static rk_topology any_topology(uint64_t seed, int tp) {
    rk_rng rng = rk_rng_for(seed, "topology");
    rk_topology topology = {.tp = tp, .sp = seed % 3 > 0, .batch = 5};
    topology.dp = 1 + rk_rng_below(&rng, 2);
    topology.pp = 1 + rk_rng_below(&rng, 3);
    topology.accum = 1 + rk_rng_below(&rng, 3);
    topology.schedule = rk_rng_below(&rng, 3);
    topology.zero = rk_rng_below(&rng, topology.pp > 1 ? 2 : 4);
    return topology;
}

static void matches_everywhere(rk_test_trial trial) {
    trial.steps = 2;
    for (trial.seed = 0; trial.seed < 27; trial.seed++) {
        trial.topology = any_topology(trial.seed, 2 + (int)trial.seed / 9);
        rk_test_matches(trial);
    }
}

static void a_transformer_matches_the_plain_loop(void **state) {
    (void)state;
    matches_everywhere((rk_test_trial){.describe = transformer, .data = tokens});
}

static void a_chain_matches_on_the_ring_whether_or_not_its_length_varies(void **state) {
    (void)state;
    rk_test_trial trial = {.describe = chain_on_a_ring, .data = tokens};
    matches_everywhere(trial);
    trial.user = "trims";
    matches_everywhere(trial);
}

static void what_cannot_be_divided_still_matches(void **state) {
    (void)state;
    matches_everywhere((rk_test_trial){.describe = oddities, .data = labelled_squares});
}

static void mixes_that_cannot_work_are_refused(void **state) {
    (void)state;
    const rk_topology mixes[] = {{.tp = 2, .dev = 2, .batch = 4},
                                 {.tp = 2, .auto_accum = true, .batch = 4}};
    for (int i = 0; i < RK_LENGTH(mixes); i++) {
        rk_test_trial trial = {.topology = mixes[i], .describe = transformer, .data = tokens};
        assert_int_equal(rk_test_try(trial).status, RK_UNSUPPORTED);
    }
}

static const rk_topology two_ranks = {.dp = 1, .pp = 1, .tp = 2, .dev = 1, .accum = 1, .sp = true};

static rk_recipe transformer_recipe(rk_context *ctx) {
    rk_recipe recipe = rk_default_recipe();
    transformer(ctx, &recipe, NULL);
    return recipe;
}

static rk_slot *slot_named(rk_context *ctx, const rk_trainer *trainer, const char *path) {
    rk_slot_list slots = rk_slots(ctx, trainer->recipe.model);
    RK_EACH(slot, slots)
        if (strcmp(rk_slot_path(*slot).text, path) == 0)
            return *slot;
    rk_fail(ctx, RK_ASSERTION, "there is no %s", path);
    return NULL;
}

RANK_TEST(layers_are_cut_as_megatron_cuts_them, .world_size = 2) {
    rk_recipe recipe = transformer_recipe(ctx);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &two_ranks, 0);
    if (!trainer)
        return;
    rk_rng rng = {0};
    rk_trainer_step(ctx, trainer, tokens(ctx, 3, &rng));
    const struct {
        const char *path;
        int axis, blocks;
        bool partial;
    } expected[] = {
        {"0.weight", 0, 1, false},
        {"1.weights.0", 0, 0, false},
        {"3.weight", 0, 0, true},
        {"4.in_proj_weight", 0, 3, false},
        {"4.out_proj.weight", 1, 1, false},
        {"4.out_proj.bias", 0, 0, true},
        {"9.bias", 0, 1, false},
        {"12.weight", 1, 1, false},
        {"14.2.gate_up.weight", 0, 2, false},
        {"16.weight", 0, 1, false},
    };
    for (int i = 0; i < RK_LENGTH(expected); i++) {
        const rk_slot *slot = slot_named(ctx, trainer, expected[i].path);
        (void)rk_require(ctx,
                         slot->cut.axis == expected[i].axis &&
                             slot->cut.blocks == expected[i].blocks &&
                             slot->partial_gradient == expected[i].partial,
                         RK_ASSERTION, "%s is divided otherwise", expected[i].path);
    }
}

RANK_TEST(evaluation_is_whole_at_any_length_and_counts_each_target_once, .world_size = 2) {
    rk_recipe recipe = transformer_recipe(ctx);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &two_ranks, 0);
    rk_module *plain = transformer_recipe(ctx).model;
    rk_materialize(ctx, plain, 0);
    rk_set_training(plain, false);
    rk_rng rng = {0};
    rk_batch data = tokens(ctx, 5, &rng);
    rk_tensor *logits = rk_call(ctx, plain, rk_to(ctx, data.x, ctx->device));
    for (int length = 1; length <= LENGTH; length++)
        expect_close(ctx, rk_trainer_evaluate(ctx, trainer, rk_slice(ctx, data.x, 1, 0, length)),
                     rk_slice(ctx, logits, 1, 0, length), ROUNDING);
    double sum = rk_item(ctx, rk_smoothed_loss_sum(ctx, recipe.loss, recipe.label_smoothing, logits,
                                                   rk_to(ctx, data.y, ctx->device)));
    rk_score score = rk_trainer_score(ctx, trainer, data, 2);
    (void)expect_true(ctx, score.targets == 10 && fabs(score.loss - sum / 10) < ROUNDING);
}

RANK_TEST(every_rank_refuses_a_token_outside_the_vocabulary, .world_size = 2) {
    rk_recipe recipe = transformer_recipe(ctx);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &two_ranks, 0);
    rk_trainer_evaluate(ctx, trainer, TENSOR(ctx, RK_I64, RK_SHAPE(1, 2), 0, TOKENS));
    expect_failure(ctx, RK_INVALID, "index 8");
}

RANK_TEST(a_part_has_its_share_of_each_block, .world_size = 2) {
    rk_tensor_cut cut = {.axis = 1, .blocks = 2, .parts = 2, .index = ctx->rank};
    rk_tensor *whole = TENSOR(ctx, RK_F32, RK_SHAPE(2, 4), 0, 1, 2, 3, 4, 5, 6, 7);
    rk_tensor *part = rk_cut_part(ctx, cut, whole);
    double first = ctx->rank;
    expect_close(ctx, part,
                 TENSOR(ctx, RK_F32, RK_SHAPE(2, 2), first, first + 2, first + 4, first + 6), 0);
    expect_close(ctx, rk_gather_parts(ctx, ctx->world, cut, part), whole, 0);
    cut.axis = 0;
    rk_cut_part(ctx, cut, whole);
    expect_failure(ctx, RK_BAD_SHAPE, "is not 2 blocks of 2 equal parts");
}

typedef struct {
    rk_topology topology;
    rk_shape input;
    int64_t peak;
} memory_trial;

static void train_for_the_peak(rk_context *ctx, void *user) {
    memory_trial *trial = user;
    int64_t dim = trial->input.extent[trial->input.axes - 1];
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, dim, dim, true), rk_layernorm(ctx, dim, 1e-5),
                                 rk_layernorm(ctx, dim, 1e-5), rk_layernorm(ctx, dim, 1e-5),
                                 rk_layernorm(ctx, dim, 1e-5), rk_linear(ctx, dim, dim, true),
                                 rk_relu_layer(ctx), rk_linear(ctx, dim, dim, true));
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &trial->topology, 0);
    rk_tensor *x = rk_full(ctx, ctx->host, RK_F32, trial->input, 1);
    if (rk_trainer_step(ctx, trainer, (rk_batch){x, x, 0}) != RK_OK)
        return;
    rk_observe_wholes(ctx, trainer, RK_PARAMETER, false);
    trial->peak = ctx->device->peak_bytes;
}

static int64_t peak_of(rk_topology topology, rk_shape input) {
    memory_trial trial = {rk_test_topology(topology), input, 0};
    rk_job job = rk_job_for(&trial.topology);
    job.main = train_for_the_peak;
    job.user = &trial;
    rk_test_passes(job);
    return trial.peak;
}

static void four_ranks_halve_the_memory_of_weights(void **state) {
    (void)state;
    assert_true(2 * peak_of((rk_topology){.tp = 4}, RK_SHAPE(2, 128)) <=
                peak_of((rk_topology){.tp = 1}, RK_SHAPE(2, 128)));
}

static void sequence_parallelism_saves_the_memory_of_activations(void **state) {
    (void)state;
    assert_true(peak_of((rk_topology){.tp = 4, .sp = true}, RK_SHAPE(2, 256, 8)) <
                peak_of((rk_topology){.tp = 4}, RK_SHAPE(2, 256, 8)) * 4 / 5);
}

// By hand: the logits 0 and log 3 give the probabilities 1/4 and 3/4.
RANK_TEST(smoothing_spreads_its_share_over_all_classes, .world_size = 1) {
    rk_tensor *logits = TENSOR(ctx, RK_F32, RK_SHAPE(2, 2), 0, log(3), 5, 1);
    rk_tensor *targets = TENSOR(ctx, RK_I64, RK_SHAPE(2), 1, RK_IGNORED_INDEX);
    expect_close(ctx, rk_smoothed_loss_sum(ctx, RK_CROSS_ENTROPY, 0.2, logits, targets),
                 TENSOR(ctx, RK_F32, RK_SCALAR, -0.1 * log(0.25) - 0.9 * log(0.75)), ROUNDING);
}

RANK_TEST(the_gate_is_the_first_half_of_the_fused_weight, .world_size = 1) {
    rk_module *layer = rk_gated_mlp(ctx, 1, 1, false);
    rk_materialize(ctx, layer, 0);
    rk_write(ctx, rk_tensor_of(ctx, rk_child(ctx, layer, "gate_up"), "weight"), (float[]){1, -2});
    rk_fill(ctx, rk_tensor_of(ctx, rk_child(ctx, layer, "down"), "weight"), 3);
    double gelu_of_one = (1 + erf(M_SQRT1_2)) / 2;
    expect_close(ctx, rk_call(ctx, layer, TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), 1)),
                 TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), gelu_of_one * -2 * 3), ROUNDING);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transformer_matches_the_plain_loop),
        cmocka_unit_test(a_chain_matches_on_the_ring_whether_or_not_its_length_varies),
        cmocka_unit_test(what_cannot_be_divided_still_matches),
        cmocka_unit_test(mixes_that_cannot_work_are_refused),
        cmocka_unit_test(layers_are_cut_as_megatron_cuts_them),
        cmocka_unit_test(evaluation_is_whole_at_any_length_and_counts_each_target_once),
        cmocka_unit_test(every_rank_refuses_a_token_outside_the_vocabulary),
        cmocka_unit_test(a_part_has_its_share_of_each_block),
        cmocka_unit_test(four_ranks_halve_the_memory_of_weights),
        cmocka_unit_test(sequence_parallelism_saves_the_memory_of_activations),
        cmocka_unit_test(smoothing_spreads_its_share_over_all_classes),
        cmocka_unit_test(the_gate_is_the_first_half_of_the_fused_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
