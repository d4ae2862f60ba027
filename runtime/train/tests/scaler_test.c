// Dynamic loss scaling, as the trainer uses it in float16.
#include <math.h>

#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/masters.h"
#include "runtime/train/tests/trials.h"

enum { ROWS = 6, SCALE = 1024 };

// The head's weight starts at zero, so an outlier among the inputs that it reads overflows
// one element of its gradient and nothing else. One rank of a pipeline or of ZeRO has that element.
static rk_recipe wide_and_deep(rk_context *ctx) {
    rk_module *head = rk_linear(ctx, 6, 1, false);
    rk_recipe recipe = rk_default_recipe();
    if (head)
        rk_find_slot(head, "weight")->spread = 0;
    recipe.model = RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, 3, 3, true),
                                 rk_tanh_layer(ctx), rk_skip_layer(ctx, RK_CONCAT_SKIP), head);
    recipe.optimizer = rk_adamw(0.01);
    recipe.rate = (rk_rate_schedule){.kind = RK_LINEAR_DECAY, .updates = 4};
    recipe.scaling = (rk_scaling){.initial_scale = SCALE, .growth_interval = 3};
    return recipe;
}

static rk_trainer *in_float16(rk_context *ctx, rk_recipe recipe, rk_topology topology) {
    topology = rk_test_topology(topology);
    topology.dtype = RK_F16;
    return rk_trainer_new(ctx, &recipe, RK_COPY_OF(ctx, topology), 0);
}

static void step(rk_context *ctx, rk_trainer *trainer, double first_input) {
    rk_rng rng = rk_rng_for(0, "inputs");
    rk_batch batch = {.x = rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(ROWS, 3), &rng, -1, 1),
                      .y = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(ROWS, 1), 1)};
    rk_fill(ctx, rk_alias(ctx, batch.x, 0, RK_SCALAR), first_input);
    rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch));
}

static void good_step(rk_context *ctx, rk_trainer *trainer) {
    step(ctx, trainer, 0.5);
}

static void overflowing_step(rk_context *ctx, rk_trainer *trainer) {
    step(ctx, trainer, 30000);
}

RANK_TEST(the_scale_halves_at_an_overflow_and_doubles_after_a_run_without, .world_size = 1) {
    rk_trainer *trainer = in_float16(ctx, wide_and_deep(ctx), (rk_topology){0});
    static const struct {
        bool overflows;
        double then;
    } steps[] = {{true, 512},  {true, 256},  {false, 256}, {false, 256},
                 {true, 128}, // which starts the count again
                 {false, 128}, {false, 128}, {false, 256}, {false, 256}};
    for (int i = 0; trainer && i < RK_LENGTH(steps); i++) {
        (steps[i].overflows ? overflowing_step : good_step)(ctx, trainer);
        expect_true(ctx, trainer->scaler.scale == steps[i].then);
    }
}

static void on_every_layout(void (*main)(rk_context *ctx, void *topology)) {
    static const rk_topology layouts[] = {
        {.dp = 2},
        {.dp = 16},
        {.accum = 4},
        {.dp = 2, .accum = 1, .auto_accum = true},
        {.dp = 3, .tp = 2},
        {.pp = 2, .accum = 2},
        {.dp = 3, .zero = 1},
        {.dp = 3, .accum = 2, .zero = 2},
        {.dp = 3, .zero = 3},
        {.dp = 2, .pp = 2, .zero = 3},
    };
    for (int i = 0; i < RK_LENGTH(layouts); i++) {
        rk_topology topology = rk_test_topology(layouts[i]);
        rk_job job = rk_job_for(&topology);
        job.main = main;
        job.user = &topology;
        job.seed = i;
        rk_test_passes(job);
    }
}

static void skip_the_first_step(rk_context *ctx, void *topology) {
    rk_trainer *trainer = in_float16(ctx, wide_and_deep(ctx), *(rk_topology *)topology);
    if (!trainer)
        return;
    overflowing_step(ctx, trainer);
    expect_true(ctx, trainer->scaler.scale == SCALE / 2.0 && trainer->rate_position == 0);
    RK_EACH(master, trainer->masters)
        expect_true(ctx, !(*master)->tensor->grad);
    good_step(ctx, trainer);
    expect_true(ctx, trainer->scaler.scale == SCALE / 2.0 && trainer->rate_position == 1);
}

static void all_ranks_skip_together(void **state) {
    (void)state;
    on_every_layout(skip_the_first_step);
}

// A trace in the masters, Adam's moments and count, or the rate would show in the later updates.
// The second trainer is given each scale that the first falls to.
static void train_with_and_without_overflows(rk_context *ctx, void *topology) {
    rk_trainer *skipping = in_float16(ctx, wide_and_deep(ctx), *(rk_topology *)topology);
    rk_trainer *unbroken = in_float16(ctx, wide_and_deep(ctx), *(rk_topology *)topology);
    for (int i = 0; i < 3 && !rk_failed(ctx); i++) {
        overflowing_step(ctx, skipping);
        unbroken->scaler = skipping->scaler;
        good_step(ctx, skipping);
        good_step(ctx, unbroken);
    }
    for (int i = 0; !rk_failed(ctx) && i < skipping->masters.count; i++)
        expect_close(ctx, skipping->masters.items[i]->tensor, unbroken->masters.items[i]->tensor,
                     0);
    expect_true(ctx, skipping->rate_position == 3);
}

static void a_skipped_step_leaves_no_trace(void **state) {
    (void)state;
    on_every_layout(train_with_and_without_overflows);
}

// From a zero weight, the loss (w x - y)^2 has the gradient -2 x y.
static double gradient_at_scale(rk_context *ctx, double scale, double x, double y) {
    rk_recipe recipe = rk_default_recipe();
    recipe.model = rk_linear(ctx, 1, 1, false);
    if (recipe.model)
        rk_find_slot(recipe.model, "weight")->spread = 0;
    recipe.scaling.initial_scale = scale;
    rk_trainer *trainer = in_float16(ctx, recipe, (rk_topology){0});
    rk_trainer_step(ctx, trainer,
                    (rk_batch){.x = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(1, 1), x),
                               .y = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(1, 1), y)});
    return rk_failed(ctx) ? 0 : rk_item(ctx, trainer->masters.items[0]->tensor->grad);
}

// Nothing in float16 lies between 0 and 2^-24.
RANK_TEST(scaling_saves_a_gradient_that_would_round_to_zero, .world_size = 1) {
    expect_true(ctx, gradient_at_scale(ctx, 1, 0x1p-14, 0x1p-14) == 0);
    expect_true(ctx, gradient_at_scale(ctx, SCALE, 0x1p-14, 0x1p-14) == -0x1p-27);
}

// Every row has x = 1 and the same target, so the mean gradient of a zero weight is -2 y. At SCALE,
// float16 holds it while y is below 32.
static void step_toward(rk_context *ctx, const rk_topology *topology, int rows, double y) {
    rk_recipe recipe = rk_default_recipe();
    rk_module *layer = rk_linear(ctx, 1, 1, false);
    if (layer)
        rk_find_slot(layer, "weight")->spread = 0;
    recipe.model = RK_SEQUENTIAL(ctx, rk_tanh_layer(ctx), layer);
    rk_trainer *trainer = in_float16(ctx, recipe, *topology);
    if (!trainer)
        return;
    rk_batch batch = {.x = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(rows, 1), 100), // tanh gives 1
                      .y = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(rows, 1), y)};
    rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch));
    bool fits = fabs(y) < 32;
    double norm = sqrt(rk_item(ctx, rk_trainer_norm_squared(ctx, trainer)));
    expect_true(ctx, fabs(norm - (fits ? 2 * fabs(y) : 0)) < 1e-4);
    expect_true(ctx, fabs(rk_item(ctx, trainer->loss) - y * y) < 1e-3);
    expect_true(ctx, trainer->scaler.scale == (fits ? SCALE : SCALE / 2.0));
    expect_true(ctx, trainer->rate_position == fits);
}

static void step_on_both_sides_of_the_limit(rk_context *ctx, void *topology) {
    for (int rows = 1; rows <= 4; rows *= 2)
        for (int sign = -1; sign <= 1; sign += 2) {
            step_toward(ctx, topology, rows, sign * 31);
            step_toward(ctx, topology, rows, sign * 33);
        }
}

static void cutting_the_batch_does_not_change_which_steps_overflow(void **state) {
    (void)state;
    on_every_layout(step_on_both_sides_of_the_limit);
}

// Each of the three elements fits, though their norm does not.
RANK_TEST(overflow_is_judged_by_element, .world_size = 1) {
    rk_module *layer = rk_linear(ctx, 3, 1, false);
    rk_materialize(ctx, layer, 0);
    rk_slot_list parameters = rk_trainable_slots(ctx, layer);
    rk_scaler scaler = {.scale = SCALE};
    RK_EACH(slot, parameters)
        rk_hold(&(*slot)->tensor->grad, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(1, 3), 65504));
    expect_true(ctx, rk_unscale(ctx, &scaler, parameters, ctx->world, rk_default_recipe().scaling,
                                &rk_default_scaler_steps));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scale_halves_at_an_overflow_and_doubles_after_a_run_without),
        cmocka_unit_test(all_ranks_skip_together),
        cmocka_unit_test(a_skipped_step_leaves_no_trace),
        cmocka_unit_test(scaling_saves_a_gradient_that_would_round_to_zero),
        cmocka_unit_test(cutting_the_batch_does_not_change_which_steps_overflow),
        cmocka_unit_test(overflow_is_judged_by_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
