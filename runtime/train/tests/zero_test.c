// ZeRO changes no result, and does shard.
#include <string.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

static void matches_in_every_stage(rk_test_trial trial) {
    static const rk_topology layouts[] = {
        {.batch = 3},
        {.dp = 3, .accum = 2, .batch = 7},
        {.dp = 7, .batch = 5}, // some own nothing of a parameter, and some have no rows
        {.dp = 2, .pp = 3, .accum = 4, .batch = 9},
        {.dp = 3, .pp = 2, .accum = 3, .schedule = RK_INTERLEAVED, .batch = 9},
    };
    trial.steps = 3;
    for (int i = 0; i < 3 * RK_LENGTH(layouts); i++) {
        trial.topology = layouts[i / 3];
        trial.topology.zero = 1 + i % 3;
        trial.seed = i;
        trial.user = &(int64_t){i % 2 ? 40 : 1 << 20};
        rk_test_matches(trial);
    }
}

static void tied_and_clipped(rk_context *ctx, rk_recipe *recipe, const void *bucket_bytes) {
    rk_module *embedding = rk_embedding(ctx, 5, 4);
    rk_module *head = rk_linear(ctx, 4, 5, true);
    rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(embedding, "weight"));
    recipe->model =
        RK_SEQUENTIAL(ctx, embedding, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_layernorm(ctx, 4, 1e-2),
                      rk_attention(ctx, 4, 2, true), rk_skip_layer(ctx, RK_ADD_SKIP), head);
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->clip_norm = 0.1;
    recipe->ddp.bucket_bytes = *(const int64_t *)bucket_bytes;
}

static void tied_weights_and_the_global_norm(void **state) {
    (void)state;
    matches_in_every_stage(
        (rk_test_trial){.describe = tied_and_clipped, .data = rk_test_masked_tokens});
}

static void frozen_and_normalized(rk_context *ctx, rk_recipe *recipe, const void *bucket_bytes) {
    rk_batchnorm_options norm = RK_BATCHNORM_OPTIONS(3, true);
    norm.epsilon = 0.25;
    recipe->model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 5, true), rk_batchnorm(ctx, norm),
                      rk_linear(ctx, 5, 4, true), rk_tanh_layer(ctx), rk_linear(ctx, 4, 3, false));
    rk_freeze(ctx, rk_child(ctx, recipe->model, "2"));
    recipe->optimizer.weight_decay = 0.1;
    recipe->ddp.bucket_bytes = *(const int64_t *)bucket_bytes;
}

static void frozen_layers_and_sync_batchnorm(void **state) {
    (void)state;
    matches_in_every_stage(
        (rk_test_trial){.describe = frozen_and_normalized, .data = rk_test_square_rows});
}

static rk_tensor *first_child_alone(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_call(ctx, rk_child(ctx, self, "used"), x);
}

static void with_a_spare_layer(rk_context *ctx, rk_recipe *recipe, const void *finds_unused) {
    recipe->model = rk_module_new(ctx, "model", first_child_alone, NULL);
    rk_add_child(ctx, recipe->model, "used", rk_linear(ctx, 3, 3, true));
    rk_add_child(ctx, recipe->model, "spare", rk_linear(ctx, 3, 3, true));
    recipe->optimizer.weight_decay = 0.1;
    recipe->ddp.find_unused = finds_unused != NULL;
}

static void an_unused_parameter_is_left_alone_or_named(void **state) {
    (void)state;
    rk_test_trial trial = {.topology = {.dp = 2, .dev = 2, .zero = 1, .batch = 4},
                           .steps = 2,
                           .describe = with_a_spare_layer,
                           .data = rk_test_square_rows,
                           .user = "find_unused"};
    rk_test_matches(trial);
    trial.topology.zero = 2;
    assert_int_equal(rk_test_try(trial).status, RK_UNSUPPORTED);
    trial.user = NULL;
    assert_non_null(strstr(rk_test_try(trial).message, "spare.bias got no gradient"));
}

static bool always(int microbatch, int microbatches) {
    (void)microbatch, (void)microbatches;
    return true;
}

static void syncing_every_microbatch(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    recipe->model = rk_linear(ctx, 3, 3, true);
    recipe->steps.accumulation.is_final = always;
}

static void finishing_twice_in_a_step_is_refused(void **state) {
    (void)state;
    rk_test_trial trial = {.topology = {.dp = 2, .accum = 2, .batch = 4},
                           .describe = syncing_every_microbatch,
                           .data = rk_test_square_rows};
    rk_test_matches(trial);
    for (trial.topology.zero = 1; trial.topology.zero <= 3; trial.topology.zero++)
        assert_non_null(strstr(rk_test_try(trial).message, "finish once a step"));
}

typedef struct {
    rk_topology topology;
    int frozen; // layers, from the second on
    int64_t peak_bytes;
} measurement;

static void train_a_wide_model(rk_context *ctx, void *user) {
    enum { LAYERS = 12, WIDTH = 48 };
    measurement *run = user;
    rk_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = rk_linear(ctx, WIDTH, WIDTH, true);
    for (int i = 1; i <= run->frozen; i++)
        rk_freeze(ctx, layers[i]);
    rk_recipe recipe = rk_default_recipe();
    recipe.model = rk_sequential(ctx, layers, LAYERS);
    recipe.optimizer = rk_adamw(0.01);
    recipe.ddp.bucket_bytes = 1024;
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &run->topology, 0);
    if (run->frozen) // the model is made whole before it is sharded
        ctx->device->peak_bytes = 0;
    rk_tensor *x = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(1, WIDTH), 1);
    for (int step = 0; step < 2; step++)
        rk_trainer_step(ctx, trainer, (rk_batch){x, x, 0});
    if (ctx->device->peak_bytes > run->peak_bytes)
        run->peak_bytes = ctx->device->peak_bytes;
}

static int64_t peak_on(rk_topology topology, int frozen) {
    measurement run = {.topology = rk_test_topology(topology), .frozen = frozen};
    rk_job job = rk_job_for(&run.topology);
    job.main = train_a_wide_model;
    job.user = &run;
    rk_test_passes(job);
    return run.peak_bytes;
}

static void each_stage_needs_less_memory_than_the_last(void **state) {
    (void)state;
    int64_t alone = peak_on((rk_topology){0}, 0);
    int64_t before = alone;
    for (int stage = 1; stage <= 3; stage++) {
        int64_t peak = peak_on((rk_topology){.dp = 4, .zero = stage}, 0);
        assert_in_range(peak, 1, before - 1);
        before = peak;
    }
    assert_in_range(before, 1, alone * 2 / 5);
}

static void stage_3_shards_frozen_weights_too(void **state) {
    (void)state;
    const int64_t frozen_bytes = (int64_t)11 * 48 * 49 * 4;
    assert_in_range(peak_on((rk_topology){.dp = 8, .zero = 3}, 11), 1, frozen_bytes / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tied_weights_and_the_global_norm),
        cmocka_unit_test(frozen_layers_and_sync_batchnorm),
        cmocka_unit_test(an_unused_parameter_is_left_alone_or_named),
        cmocka_unit_test(finishing_twice_in_a_step_is_refused),
        cmocka_unit_test(stage_3_shards_frozen_weights_too),
        cmocka_unit_test(each_stage_needs_less_memory_than_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
