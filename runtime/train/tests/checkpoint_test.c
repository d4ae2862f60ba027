// Saving and resuming in memory, held against an unbroken run.
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/masters.h"
#include "runtime/train/tests/trials.h"

enum { SEED = 3, SAMPLES = 18, BATCH = 6, SAVED_AFTER = 4, STEPS = 7 };

typedef struct {
    rk_topology saving, resuming;
    bool is_layout_bound; // with batch statistics, and a generator for each rank
} journey;

typedef struct {
    rk_trainer *trainer;
    rk_sampler *sampler;
} run;

// A frozen layer, a tie from the first stage to the last, a schedule, and a scale that soon grows.
static rk_recipe recipe_of(rk_context *ctx, bool is_layout_bound) {
    rk_module *frozen = rk_linear(ctx, 3, 3, true);
    rk_module *first = rk_linear(ctx, 3, 3, true);
    rk_module *last = rk_linear(ctx, 3, 3, true);
    rk_module *dropout = rk_dropout(ctx, 0.25);
    rk_freeze(ctx, frozen);
    rk_tie(ctx, rk_find_slot(last, "weight"), rk_find_slot(first, "weight"));
    rk_rng generator = rk_rng_for(ctx->rank, "dropout");
    if (dropout && is_layout_bound)
        dropout->generator = RK_COPY_OF(ctx, generator);
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, first, frozen,
                                 is_layout_bound ? rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, false))
                                                 : rk_tanh_layer(ctx),
                                 rk_gated_mlp(ctx, 3, 4, true), dropout, last);
    recipe.optimizer = rk_adamw(0.01);
    recipe.optimizer.epsilon = 1e-3;
    recipe.rate = (rk_rate_schedule){.kind = RK_COSINE_DECAY, .warm_up = 2, .updates = 10};
    recipe.scaling.growth_interval = 3;
    recipe.ddp.bucket_bytes = 64;
    return recipe;
}

static run begin(rk_context *ctx, rk_recipe recipe, const rk_topology *topology) {
    run begun = {rk_trainer_new(ctx, &recipe, topology, SEED), NULL};
    rk_rng rng = rk_rng_for(SEED, "data");
    if (begun.trainer)
        begun.sampler = rk_sampler_new(ctx, rk_test_square_rows(ctx, SAMPLES, &rng),
                                       (rk_sampling){.batch = BATCH, .shuffles = true},
                                       begun.trainer->grid.dp, &rk_default_sampler_steps);
    return begun;
}

static rk_checkpoint *train_and_save(rk_context *ctx, run on, int steps) {
    for (int step = 0; step < steps; step++)
        rk_trainer_step(ctx, on.trainer, rk_sampler_next(ctx, on.sampler).rows);
    return rk_save(ctx, on.trainer, on.sampler);
}

static rk_tensor *tensor_of(rk_context *ctx, const rk_stored_tensor *stored) {
    return stored ? rk_tensor_from(ctx, ctx->host, stored->dtype, stored->shape, stored->values)
                  : NULL;
}

static void expect_alike(rk_context *ctx, const rk_checkpoint *actual,
                         const rk_checkpoint *expected, double tolerance) {
    if (!expect_true(ctx, actual->tensors.count == expected->tensors.count))
        return;
    RK_EACH(stored, expected->tensors)
        if (!expect_close(ctx, tensor_of(ctx, rk_safetensors_find(actual, stored->name)),
                          tensor_of(ctx, stored), tolerance)) {
            rk_error_prefix(&ctx->error, "%s", stored->name);
            return;
        }
}

static void compare_with_an_unbroken_run(rk_context *ctx, void *user) {
    const journey *way = user;
    run unbroken = begin(ctx, recipe_of(ctx, way->is_layout_bound), &way->saving);
    const rk_checkpoint *midway = train_and_save(ctx, unbroken, SAVED_AFTER);
    run resumed = begin(ctx, recipe_of(ctx, way->is_layout_bound), &way->resuming);
    rk_resume(ctx, resumed.trainer, resumed.sampler, midway);
    expect_alike(ctx, train_and_save(ctx, resumed, 0), midway, 0);
    const rk_checkpoint *expected = train_and_save(ctx, unbroken, STEPS - SAVED_AFTER);
    expect_alike(ctx, train_and_save(ctx, resumed, STEPS - SAVED_AFTER), expected,
                 way->is_layout_bound ? 0 : ROUNDING);
    if (way->is_layout_bound && !rk_failed(ctx))
        expect_close(ctx, resumed.trainer->loss, unbroken.trainer->loss, 0);
}

static void travel(rk_topology saving, rk_topology resuming, bool is_layout_bound, int number) {
    journey way = {rk_test_topology(saving), rk_test_topology(resuming), is_layout_bound};
    rk_job job = rk_job_for(&way.saving);
    job.main = compare_with_an_unbroken_run;
    job.user = &way;
    rk_error error = rk_test_job(job);
    if (error.status != RK_OK)
        fail_msg("journey %d: %s", number, error.message);
}

static void the_same_topology_resumes_with_the_same_bits(void **state) {
    (void)state;
    const rk_topology topologies[] = {
        {.dev = 2},
        {.dp = 3, .accum = 2},
        {.dp = 2, .auto_accum = true},
        {.dp = 2, .pp = 2, .accum = 2, .schedule = RK_INTERLEAVED, .zero = 1},
        {.dp = 3, .zero = 3, .dtype = RK_BF16},
        {.dp = 2, .tp = 2, .zero = 2, .dtype = RK_F16},
    };
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        travel(topologies[i], topologies[i], true, i);
}

static void any_layout_resumes_on_any_other(void **state) {
    (void)state;
    const rk_topology layouts[] = {
        {.dp = 4},
        {.dp = 4, .zero = 3},
        {.pp = 4, .accum = 2},
        {.dp = 2, .tp = 2, .zero = 2},
        {.pp = 2, .tp = 2, .sp = true},
    };
    for (int from = 0; from < RK_LENGTH(layouts); from++)
        for (int to = 0; to < RK_LENGTH(layouts); to++)
            travel(layouts[from], layouts[to], false, 10 * from + to);
}

RANK_TEST(the_count_of_automatic_accumulation_is_kept, .world_size = 1) {
    const rk_topology topology = rk_test_topology((rk_topology){.auto_accum = true});
    run before = begin(ctx, recipe_of(ctx, false), &topology);
    run after = begin(ctx, recipe_of(ctx, false), &topology);
    rk_retry_set_microbatches(before.trainer->retry, 4);
    rk_resume(ctx, after.trainer, after.sampler, train_and_save(ctx, before, 1));
    expect_true(ctx, rk_retry_microbatches(after.trainer->retry) == 4);
}

RANK_TEST(on_another_layout_a_generator_repeats_no_draw, .world_size = 2) {
    const rk_topology replicas = rk_test_topology((rk_topology){.dp = 2});
    const rk_topology stages = rk_test_topology((rk_topology){.pp = 2});
    run before = begin(ctx, recipe_of(ctx, true), &replicas);
    run after = begin(ctx, recipe_of(ctx, true), &stages);
    rk_resume(ctx, after.trainer, after.sampler, train_and_save(ctx, before, 2));
    if (!rk_failed(ctx) && ctx->rank == 1) {
        const rk_rng *generator = rk_child(ctx, after.trainer->recipe.model, "4")->generator;
        expect_true(ctx, generator->counter == (uint64_t)BATCH * 9); // 2 steps of half the rows
    }
}

static void expect_refusal(rk_context *ctx, const rk_checkpoint *checkpoint, rk_recipe recipe,
                           const char *text) {
    run other = begin(ctx, recipe, &RK_ONE_RANK);
    rk_resume(ctx, other.trainer, other.sampler, checkpoint);
    expect_failure(ctx, RK_INVALID, text);
}

RANK_TEST(another_model_or_optimizer_is_refused, .world_size = 1) {
    const rk_checkpoint *checkpoint =
        train_and_save(ctx, begin(ctx, recipe_of(ctx, false), &RK_ONE_RANK), 1);
    expect_refusal(ctx, checkpoint, recipe_of(ctx, true), "has no '2.weight'");
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 4, true));
    expect_refusal(ctx, checkpoint, recipe, "'0.weight' is f32[3,3], but f32[4,3] is needed");
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 3, true));
    expect_refusal(ctx, checkpoint, recipe, "'1.weight' belongs to no layer");
    recipe.model = recipe_of(ctx, false).model;
    expect_refusal(ctx, checkpoint, recipe, "another optimizer");
    recipe = recipe_of(ctx, false);
    recipe.rate.updates++;
    expect_refusal(ctx, checkpoint, recipe, "'rate/updates' is 10, but this run's is 11");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_topology_resumes_with_the_same_bits),
        cmocka_unit_test(any_layout_resumes_on_any_other),
        cmocka_unit_test(the_count_of_automatic_accumulation_is_kept),
        cmocka_unit_test(on_another_layout_a_generator_repeats_no_draw),
        cmocka_unit_test(another_model_or_optimizer_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
