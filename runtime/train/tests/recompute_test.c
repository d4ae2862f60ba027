// Recomputation changes memory, and no bit of anything else.
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/nn/spectral.h"
#include "runtime/train/masters.h"
#include "runtime/train/tests/trials.h"

typedef struct {
    rk_topology topology;
    bool synchronized, lasting_copies, find_unused;
} setting;

static rk_module *noisy_block(rk_context *ctx, rk_rng *generator, bool synchronized) {
    rk_module *drawing = rk_dropout(ctx, 0.25);
    drawing->generator = generator;
    return RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_spectral_linear(ctx, 3, 3),
                         rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, synchronized)), drawing,
                         rk_gelu_layer(ctx), rk_dropout(ctx, 0.25), rk_linear(ctx, 3, 3, true),
                         rk_skip_layer(ctx, RK_ADD_SKIP));
}

// The first block's input is frozen, both draw from one generator, and they share a weight.
static rk_trainer *train(rk_context *ctx, const setting *how, bool recomputes) {
    rk_rng *generator = RK_NEW(ctx, rk_rng, 1);
    rk_module *frozen = rk_linear(ctx, 3, 3, true);
    rk_freeze(ctx, frozen);
    rk_module *blocks[] = {noisy_block(ctx, generator, how->synchronized),
                           noisy_block(ctx, generator, how->synchronized)};
    rk_tie(ctx, rk_find_slot(rk_child(ctx, blocks[1], "6"), "weight"),
           rk_find_slot(rk_child(ctx, blocks[0], "6"), "weight"));
    blocks[0]->recomputed = blocks[1]->recomputed = recomputes;
    rk_child(ctx, blocks[1], "2")->recomputed = recomputes;

    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, frozen, blocks[0], blocks[1]);
    recipe.lasting_copies = how->lasting_copies;
    recipe.ddp = (rk_ddp_options){.bucket_bytes = 32, .find_unused = how->find_unused};
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &how->topology, 1);
    rk_rng data = rk_rng_for(1, "data");
    for (int step = 0; step < 3; step++)
        rk_trainer_step(ctx, trainer,
                        rk_trainer_shard(ctx, trainer, rk_test_square_rows(ctx, 12, &data)));
    return trainer;
}

static void compare_both_ways(rk_context *ctx, void *user) {
    const rk_trainer *plain = train(ctx, user, false);
    const rk_trainer *recomputing = train(ctx, user, true);
    if (rk_failed(ctx))
        return;
    expect_close(ctx, recomputing->loss, plain->loss, 0);
    rk_slot_list expected = rk_slots(ctx, plain->recipe.model);
    rk_slot_list actual = rk_slots(ctx, recomputing->recipe.model);
    for (int i = 0; i < actual.count; i++)
        if (expected.items[i]->tensor)
            expect_close(ctx, rk_master_of(recomputing, actual.items[i])->tensor,
                         rk_master_of(plain, expected.items[i])->tensor, 0);
}

static void training_has_the_same_bits_on_any_topology(void **state) {
    (void)state;
    const setting settings[] = {
        {.topology = {.accum = 2}},
        {.topology = {.dp = 2, .accum = 2}},
        {.topology = {.dp = 3}, .synchronized = true},
        {.topology = {.dp = 2}, .find_unused = true},
        {.topology = {.dp = 2, .auto_accum = true}},
        {.topology = {.dp = 2, .accum = 2, .zero = 2}},
        {.topology = {.dp = 3, .accum = 2, .zero = 3}, .synchronized = true},
        {.topology = {.dp = 2, .pp = 2, .accum = 3, .zero = 3}},
        {.topology = {.dp = 2, .accum = 2, .zero = 3, .dtype = RK_BF16}},
        {.topology = {.tp = 3, .sp = true, .accum = 2}},
        {.topology = {.tp = 3, .pp = 2, .accum = 2, .dtype = RK_F16}},
        {.topology = {.dev = 3}},
        {.topology = {.dp = 2, .dev = 2, .accum = 2}, .lasting_copies = true},
        {.topology = {.pp = 3, .accum = 3, .schedule = RK_AFAB}},
        {.topology = {.dp = 2, .pp = 2, .accum = 3}, .synchronized = true},
        {.topology = {.pp = 2, .dev = 2, .accum = 2}, .lasting_copies = true},
    };
    for (int i = 0; i < RK_LENGTH(settings); i++) {
        setting how = settings[i];
        how.topology = rk_test_topology(how.topology);
        rk_job job = rk_job_for(&how.topology);
        job.main = compare_both_ways;
        job.user = &how;
        rk_error error = rk_test_job(job);
        if (error.status != RK_OK)
            fail_msg("setting %d: %s", i, error.message);
    }
}

static rk_module *ready(rk_context *ctx, rk_module *model) {
    rk_materialize(ctx, model, 0);
    rk_recompute_attach(ctx, model, &rk_default_recompute_steps);
    return model;
}

static rk_tensor *ones(rk_context *ctx, int64_t rows) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(rows, 4), 1);
}

static int64_t peak_after_a_pass(rk_context *ctx, bool recomputes) {
    rk_scope scope = rk_scope_open(ctx);
    rk_module *blocks[8];
    for (int i = 0; i < RK_LENGTH(blocks); i++) {
        blocks[i] = RK_SEQUENTIAL(ctx, rk_linear(ctx, 4, 16, true), rk_gelu_layer(ctx),
                                  rk_linear(ctx, 16, 4, true));
        blocks[i]->recomputed = recomputes;
    }
    rk_module *model = ready(ctx, rk_sequential(ctx, blocks, RK_LENGTH(blocks)));
    rk_backward(ctx, rk_sum_to(ctx, rk_call(ctx, model, ones(ctx, 256)), RK_SCALAR));
    rk_scope_close(ctx, scope);
    return ctx->device->peak_bytes;
}

RANK_TEST(peak_memory_falls, .world_size = 1) {
    int64_t recomputing = peak_after_a_pass(ctx, true);
    expect_true(ctx, 2 * recomputing < peak_after_a_pass(ctx, false));
}

RANK_TEST(a_forward_without_a_backward_leaves_nothing, .world_size = 1) {
    rk_module *block = ready(ctx, rk_recomputed(rk_spectral_linear(ctx, 4, 4)));
    int64_t before = ctx->device->live_bytes;
    rk_scope scope = rk_scope_open(ctx);
    rk_call(ctx, block, ones(ctx, 2));
    rk_scope_close(ctx, scope);
    expect_true(ctx, ctx->device->live_bytes == before);
}

RANK_TEST(an_input_that_was_overwritten_is_refused, .world_size = 1) {
    rk_tensor *x = ones(ctx, 2);
    rk_tensor *y = rk_call(ctx, ready(ctx, rk_recomputed(rk_linear(ctx, 4, 4, true))), x);
    rk_fill(ctx, x, 2);
    rk_backward(ctx, rk_sum_to(ctx, y, RK_SCALAR));
    expect_failure(ctx, RK_INVALID, "the f32[2,4] that it read has been modified in place");
}

static rk_tensor *square_as_often_as_told(rk_context *ctx, rk_module *self, rk_tensor *x) {
    for (int i = 0; i < *(const int *)self->state; i++)
        x = rk_mul(ctx, x, x);
    return x;
}

RANK_TEST(a_second_run_that_differs_is_refused, .world_size = 1) {
    for (int second = 1; second <= 3; second += 2) {
        int times = 2;
        rk_module *block = rk_module_new(ctx, "power", square_as_often_as_told, &times);
        rk_tensor *x = ones(ctx, 2);
        x->requires_grad = true;
        rk_tensor *y = rk_call(ctx, ready(ctx, rk_recomputed(block)), x);
        times = second;
        rk_backward(ctx, rk_sum_to(ctx, y, RK_SCALAR));
        expect_failure(ctx, RK_INVALID, second == 1 ? "ends before" : "departs from the first");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_has_the_same_bits_on_any_topology),
        cmocka_unit_test(peak_memory_falls),
        cmocka_unit_test(a_forward_without_a_backward_leaves_nothing),
        cmocka_unit_test(an_input_that_was_overwritten_is_refused),
        cmocka_unit_test(a_second_run_that_differs_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
