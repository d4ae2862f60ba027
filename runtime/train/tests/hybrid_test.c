// Hybrid sharding changes no result, and divides the state by `shard`.
#include <string.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/masters.h"
#include "runtime/train/tests/trials.h"

static void passes_on(rk_topology topology, void (*on_rank)(rk_context *, void *)) {
    topology = rk_test_topology(topology);
    rk_job job = rk_job_for(&topology);
    job.main = on_rank;
    job.user = &topology;
    rk_test_passes(job);
}

// The first weight is tied to the last, across any pipeline, and one layer is frozen.
static void tied_frozen_and_clipped(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    rk_module *layers[] = {rk_linear(ctx, 3, 3, true), rk_gated_mlp(ctx, 3, 4, true),
                           rk_layernorm(ctx, 3, 0.1), rk_linear(ctx, 3, 3, true),
                           rk_linear(ctx, 3, 3, true)};
    rk_freeze(ctx, layers[3]);
    rk_tie(ctx, rk_find_slot(layers[4], "weight"), rk_find_slot(layers[0], "weight"));
    recipe->model = rk_sequential(ctx, layers, RK_LENGTH(layers));
    recipe->clip_norm = 0.1;
    recipe->ddp.bucket_bytes = 64;
}

static void every_stage_matches_the_plain_loop(void **state) {
    (void)state;
    static const rk_topology layouts[] = {
        {.dp = 3, .shard = 1, .batch = 5},
        {.dp = 3, .shard = 3, .batch = 5},
        {.dp = 6, .shard = 2, .accum = 2, .batch = 13},
        {.dp = 6, .shard = 3, .batch = 2}, // a whole replica has no rows
        {.dp = 4, .shard = 2, .tp = 2, .batch = 6},
        {.dp = 4, .shard = 2, .pp = 2, .accum = 3, .schedule = RK_INTERLEAVED, .batch = 12},
        {.dp = 4, .shard = 2, .pp = 2, .tp = 2, .accum = 2, .batch = 9},
    };
    rk_test_trial trial = {
        .steps = 3, .describe = tied_frozen_and_clipped, .data = rk_test_square_rows};
    for (int layout = 0; layout < RK_LENGTH(layouts); layout++)
        for (int stage = 1; stage <= 3; stage++, trial.seed++) {
            trial.topology = layouts[layout];
            trial.topology.zero = stage;
            rk_test_matches(trial);
        }
}

static rk_trainer *trainer_on(rk_context *ctx, const rk_topology *topology, uint64_t seed) {
    rk_recipe recipe = rk_default_recipe();
    tied_frozen_and_clipped(ctx, &recipe, NULL);
    return rk_trainer_new(ctx, &recipe, topology, seed);
}

static void train(rk_context *ctx, rk_trainer *trainer, int first_step, int steps) {
    for (int step = first_step; step < first_step + steps; step++) {
        rk_rng rng = rk_rng_for(step, "data");
        rk_batch batch = rk_test_square_rows(ctx, 12, &rng);
        rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch));
    }
}

static void expect_first_members_bits(rk_context *ctx, rk_group *group, const rk_tensor *x) {
    rk_tensor *first = rk_copy_to(ctx, x, ctx->device);
    rk_broadcast(ctx, group, first, 0);
    expect_close(ctx, x, first, 0);
}

static void compare_replicas(rk_context *ctx, void *topology) {
    rk_trainer *trainer = trainer_on(ctx, topology, 0);
    for (int step = 0; step < 8 && !rk_failed(ctx); step++) {
        train(ctx, trainer, step, 1);
        expect_first_members_bits(ctx, ctx->world, rk_trainer_norm_squared(ctx, trainer));
        RK_EACH(master, trainer->masters)
            expect_first_members_bits(ctx, trainer->grid.zero.replicas, (*master)->tensor);
    }
}

// Groups of three or more may add in different orders.
static void replicas_keep_the_same_bits(void **state) {
    (void)state;
    passes_on((rk_topology){.dp = 6, .shard = 3, .zero = 2}, compare_replicas);
    passes_on((rk_topology){.dp = 9, .shard = 3, .tp = 2, .zero = 3, .dtype = RK_F16},
              compare_replicas);
}

static void expect_same_weights(rk_context *ctx, const rk_trainer *actual,
                                const rk_trainer *expected, double tolerance) {
    if (rk_failed(ctx))
        return;
    rk_slot_list slots = rk_held_slots(ctx, actual->recipe.model, RK_PARAMETER);
    rk_slot_list twins = rk_held_slots(ctx, expected->recipe.model, RK_PARAMETER);
    for (int i = 0; i < slots.count && i < twins.count; i++) {
        rk_slot *slot = slots.items[i];
        rk_slot *twin = twins.items[i];
        rk_tensor *whole = rk_whole_of(ctx, actual, slot, rk_master_of(actual, slot)->tensor);
        expect_close(ctx, whole,
                     rk_whole_of(ctx, expected, twin, rk_master_of(expected, twin)->tensor),
                     tolerance);
    }
}

static void resume_under_each_shard(rk_context *ctx, void *user) {
    const rk_topology *saving = user;
    rk_trainer *unbroken = trainer_on(ctx, saving, 0);
    train(ctx, unbroken, 0, 2);
    const rk_checkpoint *checkpoint = rk_save(ctx, unbroken, NULL);
    train(ctx, unbroken, 2, 2);
    for (int shard = 0; shard <= 3; shard++) {
        rk_topology resuming = *saving;
        resuming.shard = shard;
        rk_scope scope = rk_scope_open(ctx);
        rk_trainer *resumed = trainer_on(ctx, &resuming, 0);
        rk_resume(ctx, resumed, NULL, checkpoint);
        train(ctx, resumed, 2, 2);
        expect_same_weights(ctx, resumed, unbroken, shard == saving->shard ? 0 : ROUNDING);
        rk_scope_close(ctx, scope);
    }
}

static void a_checkpoint_resumes_under_any_shard(void **state) {
    (void)state;
    for (int stage = 1; stage <= 3; stage++)
        passes_on((rk_topology){.dp = 6, .shard = stage, .zero = stage}, resume_under_each_shard);
}

static void start_from_seeds_of_their_own(rk_context *ctx, void *topology) {
    rk_trainer *from_own_seed = trainer_on(ctx, topology, ctx->rank);
    expect_same_weights(ctx, from_own_seed, trainer_on(ctx, topology, 0), 0);

    rk_recipe recipe = rk_default_recipe();
    recipe.model = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, false));
    if (rk_failed(ctx))
        return;
    rk_slot *mean = rk_find_slot(recipe.model, "running_mean");
    mean->center = 7 + ctx->rank;
    rk_trainer_new(ctx, &recipe, topology, 0);
    expect_close(ctx, mean->tensor, TENSOR(ctx, RK_F32, RK_SHAPE(3), 7, 7, 7), 0);
}

static void every_rank_starts_from_the_first_ones_state(void **state) {
    (void)state;
    for (int stage = 0; stage <= 3; stage++)
        for (int shard = 0; shard <= 3; shard++)
            passes_on((rk_topology){.dp = 6, .zero = stage, .shard = shard},
                      start_from_seeds_of_their_own);
}

// Only the last rank's row overflows, and it lies in the second replica.
static void overflow_on_the_last_rank(rk_context *ctx, void *topology) {
    rk_trainer *trainer = trainer_on(ctx, topology, 0);
    rk_tensor *x = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(1, 3), 1);
    rk_tensor *y = rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(1, 3), ctx->rank == 3 ? 6e4 : 0);
    if (rk_trainer_step(ctx, trainer, (rk_batch){x, y, 0}) != RK_OK)
        return;
    expect_true(ctx, trainer->scaler.scale == trainer->recipe.scaling.initial_scale / 2);
    expect_same_weights(ctx, trainer, trainer_on(ctx, topology, 0), 0);
}

static void an_overflow_in_one_replica_skips_the_step_in_all(void **state) {
    (void)state;
    for (int stage = 1; stage <= 3; stage++)
        passes_on((rk_topology){.dp = 4, .shard = 2, .zero = stage, .dtype = RK_F16},
                  overflow_on_the_last_rank);
}

static rk_tensor *branch_on_the_last_rank(rk_context *ctx, rk_module *self, rk_tensor *x) {
    bool is_last = ctx->rank == ctx->world->size - 1;
    return rk_call(ctx, rk_child(ctx, self, is_last ? "rare" : "common"), x);
}

static rk_trainer *trained_with_branches(rk_context *ctx, const rk_topology *topology) {
    rk_recipe recipe = rk_default_recipe();
    recipe.model = rk_module_new(ctx, "model", branch_on_the_last_rank, NULL);
    rk_add_child(ctx, recipe.model, "common", rk_linear(ctx, 3, 3, true));
    rk_add_child(ctx, recipe.model, "rare", rk_linear(ctx, 3, 3, true));
    rk_add_child(ctx, recipe.model, "unused", rk_linear(ctx, 3, 3, true));
    recipe.optimizer.weight_decay = 0.1; // which tells an absent gradient from a zero one
    recipe.ddp.find_unused = true;
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, topology, 0);
    train(ctx, trainer, 0, 2);
    return trainer;
}

RANK_TEST(a_parameter_that_one_replica_uses_is_updated_in_all, .world_size = 4) {
    const rk_topology hybrid = rk_test_topology((rk_topology){.dp = 4, .shard = 2, .zero = 1});
    const rk_topology plain = rk_test_topology((rk_topology){.dp = 4});
    rk_trainer *actual = trained_with_branches(ctx, &hybrid);
    expect_same_weights(ctx, actual, trained_with_branches(ctx, &plain), ROUNDING);
}

// By a new trainer, on this rank.
static int64_t bytes_kept(rk_context *ctx, rk_topology topology) {
    rk_scope scope = rk_scope_open(ctx);
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 24, 24, false), rk_linear(ctx, 24, 24, false));
    recipe.optimizer = rk_adamw(0.01);
    rk_trainer_new(ctx, &recipe, &topology, 0);
    int64_t bytes = rk_memory_in_use(ctx).live_bytes;
    rk_scope_close(ctx, scope);
    return bytes;
}

// Stage 3 keeps four numbers for each weight: the master, its gradient, and Adam's two moments.
RANK_TEST(the_state_is_divided_by_shard_and_no_further, .world_size = 6) {
    const int64_t whole = (int64_t)sizeof(float) * 4 * 2 * 24 * 24;
    const int shards[] = {1, 2, 3, 6};
    for (int i = 0; i < RK_LENGTH(shards); i++) {
        rk_topology topology =
            rk_test_topology((rk_topology){.dp = 6, .zero = 3, .shard = shards[i]});
        int64_t scalars = bytes_kept(ctx, topology) - whole / shards[i];
        expect_true(ctx, scalars >= 0 && scalars <= 64);
    }
}

static void a_shard_that_does_not_divide_dp_is_refused(void **state) {
    (void)state;
    rk_test_trial trial = {.topology = {.dp = 4, .shard = 3, .zero = 2, .batch = 4},
                           .describe = tied_frozen_and_clipped,
                           .data = rk_test_square_rows};
    rk_error error = rk_test_try(trial);
    assert_int_equal(error.status, RK_UNSUPPORTED);
    assert_non_null(strstr(error.message, "shard=3 must divide dp=4"));
    trial.topology.shard = 8;
    assert_int_equal(rk_test_try(trial).status, RK_UNSUPPORTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_stage_matches_the_plain_loop),
        cmocka_unit_test(replicas_keep_the_same_bits),
        cmocka_unit_test(a_checkpoint_resumes_under_any_shard),
        cmocka_unit_test(every_rank_starts_from_the_first_ones_state),
        cmocka_unit_test(an_overflow_in_one_replica_skips_the_step_in_all),
        cmocka_unit_test(a_parameter_that_one_replica_uses_is_updated_in_all),
        cmocka_unit_test(the_state_is_divided_by_shard_and_no_further),
        cmocka_unit_test(a_shard_that_does_not_divide_dp_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
