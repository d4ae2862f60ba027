// The ring engine, and layouts of equal chunks, held against the plain loop.
#include <string.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

// Five layers, so that deep pipelines have uneven stages and idle ranks.
static void language_model(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    recipe->model =
        RK_SEQUENTIAL(ctx, rk_embedding(ctx, 5, 4), rk_attention(ctx, 4, 2, true),
                      rk_linear(ctx, 4, 6, true), rk_gelu_layer(ctx), rk_linear(ctx, 6, 5, true));
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->ddp.bucket_bytes = 64;
    recipe->steps.run_passes = rk_run_on_ring;
    recipe->steps.ring.collate = rk_trim_padding;
}

static void microbatches_of_any_length_train_like_the_plain_loop(void **state) {
    (void)state;
    int seed = 0;
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++)
        for (int pp = 1; pp <= 6; pp++)
            for (int accum = 1; accum <= 7; accum++, seed++)
                rk_test_matches((rk_test_trial){
                    .topology = {.dp = 1 + seed % 2,
                                 .pp = pp,
                                 .dev = 1 + (seed % 5 == 0),
                                 .accum = accum,
                                 .schedule = schedule,
                                 .batch = 9,
                                 .eager = seed % 3 ? 0 : 128},
                    .steps = 2,
                    .describe = language_model,
                    .data = rk_test_masked_tokens,
                    .seed = seed,
                });
}

RANK_TEST(trimming_keeps_the_longest_row, .world_size = 1) {
    rk_rng rng = rk_rng_for(0, "data");
    rk_batch batch = rk_test_masked_tokens(ctx, 4, &rng); // rows of 0, 1, 2 and 3 targets
    rk_batch whole = rk_trim_padding(ctx, batch);
    rk_batch first = rk_trim_padding(ctx, rk_batch_piece(ctx, batch, 4, 0));
    expect_true(ctx, rk_extent(whole.x, 1) == 3 && rk_extent(whole.y, 1) == 3);
    expect_true(ctx, rk_extent(first.x, 1) == 1);
    rk_trim_padding(ctx, rk_test_square_rows(ctx, 2, &rng));
    expect_failure(ctx, RK_BAD_SHAPE, "targets must be i64");
}

// The first stage needs no gradient, and the second communicates across replicas.
static void frozen_then_normalized(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    rk_module *frozen = rk_linear(ctx, 3, 3, true);
    rk_freeze(ctx, frozen);
    recipe->model = RK_SEQUENTIAL(ctx, frozen, rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true)),
                                  rk_tanh_layer(ctx), rk_linear(ctx, 3, 3, true));
    recipe->steps.run_passes = rk_run_on_ring;
}

static void stages_may_be_frozen_or_communicate(void **state) {
    (void)state;
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++)
        rk_test_matches((rk_test_trial){
            .topology = {.dp = 2, .pp = 2, .accum = 3, .schedule = schedule, .batch = 12},
            .describe = frozen_then_normalized,
            .data = rk_test_square_rows,
        });
}

// Under pp=2, the second layer's output is the one that travels.
static void freeing_outputs(rk_context *ctx, rk_recipe *recipe, const void *user) {
    const bool *ends_in_tanh = user;
    recipe->model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 3, true),
                                  *ends_in_tanh ? rk_tanh_layer(ctx) : rk_linear(ctx, 3, 3, true),
                                  rk_gelu_layer(ctx), rk_linear(ctx, 3, 3, true));
    recipe->steps.run_passes = rk_run_on_ring;
    recipe->steps.ring.release_output = rk_free_once_sent;
}

static void an_output_may_be_freed_unless_backward_needs_it(void **state) {
    (void)state;
    rk_test_trial trial = {.topology = {.pp = 2, .accum = 3, .batch = 5},
                           .describe = freeing_outputs,
                           .data = rk_test_square_rows,
                           .user = &(bool){false}};
    rk_test_matches(trial);
    trial.user = &(bool){true};
    assert_non_null(strstr(rk_test_try(trial).message, "freed"));
}

static void residual(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    recipe->model = RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, 3, 3, true),
                                  rk_skip_layer(ctx, RK_ADD_SKIP));
    recipe->steps.run_passes = rk_run_on_ring;
}

static void a_skip_between_blocks_is_unsupported(void **state) {
    (void)state;
    rk_error error = rk_test_try((rk_test_trial){
        .topology = {.pp = 2, .batch = 2}, .describe = residual, .data = rk_test_square_rows});
    assert_int_equal(error.status, RK_UNSUPPORTED);
    assert_non_null(strstr(error.message, "without skips"));
}

static rk_module *twelve_layers(rk_context *ctx) {
    rk_module *layers[12];
    for (int i = 0; i < RK_LENGTH(layers); i++)
        layers[i] = i % 2 ? rk_tanh_layer(ctx) : rk_linear(ctx, 3, 3, true);
    return rk_sequential(ctx, layers, RK_LENGTH(layers));
}

static void three_chunks_a_rank(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    recipe->graph =
        rk_graph_of_equal_chunks(ctx, twelve_layers(ctx), 2, 2, &rk_default_pipeline_steps);
    recipe->steps.run_passes = rk_run_on_ring;
}

static void equal_chunks_train_like_the_plain_loop(void **state) {
    (void)state;
    rk_test_matches((rk_test_trial){
        .topology = {.pp = 2, .accum = 5, .schedule = RK_INTERLEAVED, .batch = 7},
        .describe = three_chunks_a_rank,
        .data = rk_test_square_rows,
    });
}

RANK_TEST(equal_chunks_leave_no_layer_over, .world_size = 1) {
    const rk_pipeline_steps *steps = &rk_default_pipeline_steps;
    const rk_graph *graph = rk_graph_of_equal_chunks(ctx, twelve_layers(ctx), 3, 2, steps);
    for (int i = 0; i < 12; i++)
        expect_true(ctx, graph->blocks.count == 12 && graph->blocks.items[i].owner == i / 2 % 3);
    rk_graph_of_equal_chunks(ctx, twelve_layers(ctx), 4, 2, steps);
    expect_failure(ctx, RK_REFUSED, "12 layers cannot go to 4 ranks in chunks of 2");
    rk_graph_of_equal_chunks(ctx, twelve_layers(ctx), 4, 0, steps);
    expect_failure(ctx, RK_INVALID, "a layer each");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(microbatches_of_any_length_train_like_the_plain_loop),
        cmocka_unit_test(trimming_keeps_the_longest_row),
        cmocka_unit_test(stages_may_be_frozen_or_communicate),
        cmocka_unit_test(an_output_may_be_freed_unless_backward_needs_it),
        cmocka_unit_test(a_skip_between_blocks_is_unsupported),
        cmocka_unit_test(equal_chunks_train_like_the_plain_loop),
        cmocka_unit_test(equal_chunks_leave_no_layer_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
