// Accumulation with a fixed count of microbatches, and with one that is found by retrying.
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

static void token_model(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    recipe->model = RK_SEQUENTIAL(ctx, rk_embedding(ctx, 5, 4), rk_linear(ctx, 4, 5, true));
    recipe->loss = RK_CROSS_ENTROPY;
}

// A batch of 1 has no target that counts, and the others have rows without any.
static void uneven_empty_and_masked_microbatches_give_the_whole_batchs_step(void **state) {
    (void)state;
    const int batches[] = {0, 1, 2, 7, 12};
    for (int i = 0; i < RK_LENGTH(batches); i++)
        for (int dp = 1; dp <= 3; dp++)
            for (int accum = 1; accum <= 5; accum += 2)
                rk_test_matches((rk_test_trial){
                    .topology = {.dp = dp, .accum = accum, .batch = batches[i]},
                    .steps = 2,
                    .describe = token_model,
                    .data = rk_test_masked_tokens,
                });
}

static void step_on_rows(rk_context *ctx, rk_trainer *trainer, int rows) {
    rk_rng rng = rk_rng_for(rows, "data");
    rk_trainer_step(ctx, trainer,
                    rk_trainer_shard(ctx, trainer, rk_test_square_rows(ctx, rows, &rng)));
}

RANK_TEST(gradients_are_reduced_once_a_step, .world_size = 4) {
    for (int pp = 1; pp <= 2; pp++)
        for (int accum = 1; accum <= 5; accum++) {
            rk_topology topology = {.dp = 4 / pp, .pp = pp, .tp = 1, .dev = 1, .accum = accum};
            rk_recipe recipe = rk_default_recipe();
            recipe.model =
                RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 3, true), rk_linear(ctx, 3, 3, true));
            rk_scope scope = rk_scope_open(ctx);
            rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
            rk_test_tap *tap = rk_test_tap_rank(ctx);
            step_on_rows(ctx, trainer, 13);
            expect_true(ctx, rk_test_count_posted(tap, RK_ALL_REDUCE, RK_F32) == 1);
            rk_scope_close(ctx, scope);
        }
}

// Each half of the rows goes through the engine on its own, the first under no_sync.
static rk_status run_pipelined_twice(rk_context *ctx, rk_passes *passes) {
    rk_batch shard = passes->shard;
    for (int half = 0; half < 2; half++) {
        passes->shard = rk_batch_piece(ctx, shard, 2, half);
        passes->no_sync = half == 0;
        rk_run_pipelined(ctx, passes);
    }
    return rk_status_of(ctx);
}

static void model_run_twice(rk_context *ctx, rk_recipe *recipe, const void *user) {
    token_model(ctx, recipe, user);
    recipe->steps.run_passes = run_pipelined_twice;
}

static void a_pipeline_only_accumulates_under_no_sync(void **state) {
    (void)state;
    for (int zero = 0; zero <= 3; zero++)
        rk_test_matches((rk_test_trial){
            .topology = {.dp = 2, .pp = 2, .accum = 2, .batch = 12, .zero = zero},
            .steps = 2,
            .describe = model_run_twice,
            .data = rk_test_masked_tokens,
        });
}

// A hungry layer wants ROW_BYTES of scratch for each row, and the budget has room for two rows.
enum { ROW_BYTES = 1 << 16, BUDGET = 5 * ROW_BYTES / 2 };

typedef enum { NEVER, IN_FORWARD, IN_BACKWARD } hunger;

static rk_tensor *take_scratch(rk_context *ctx, rk_tensor *x, void *user) {
    (void)user;
    rk_scope scope = rk_scope_open(ctx);
    rk_empty(ctx, x->device, RK_F32, RK_SHAPE(rk_extent(x, 0), ROW_BYTES / sizeof(float)));
    return rk_scope_close(ctx, scope) == RK_OK ? x : NULL;
}

static rk_tensor *hungry_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    hunger when = *(const hunger *)self->state;
    if (when == IN_BACKWARD)
        return rk_filter_gradient(ctx, x, take_scratch, NULL);
    return when == IN_FORWARD ? take_scratch(ctx, x, NULL) : x;
}

typedef struct {
    rk_topology topology;
    rk_rng generator;
    rk_trainer *trainer;
} hungry_run;

enum { AUTO = 0 };

// When the hungry layer fails, the statistics and the generator have moved; in backward, the last
// layer has its gradients too.
static hungry_run *start(rk_context *ctx, int accum, hunger when, const rk_retry_steps *steps) {
    hungry_run *run = RK_NEW(ctx, hungry_run, 1);
    rk_module *dropout = rk_dropout(ctx, 0.25);
    if (!run || !dropout)
        return NULL;
    run->topology = rk_test_topology(
        (rk_topology){.dp = ctx->world->size, .accum = accum, .auto_accum = accum == AUTO});
    run->topology.bn = 1;
    run->generator = rk_rng_for(ctx->rank, "dropout");
    dropout->generator = &run->generator;

    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(
        ctx, rk_linear(ctx, 3, 3, true), rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true)), dropout,
        rk_module_new(ctx, "hungry", hungry_forward, RK_COPY_OF(ctx, when)),
        rk_linear(ctx, 3, 3, true));
    recipe.ddp.bucket_bytes = 0;
    recipe.steps.retry = steps ? *steps : rk_default_retry_steps;
    run->trainer = rk_trainer_new(ctx, &recipe, &run->topology, 0);
    return run->trainer ? run : NULL;
}

static void expect_same_bits(rk_context *ctx, const hungry_run *run, const hungry_run *twin) {
    expect_same_model(ctx, run->trainer->recipe.model, twin->trainer->recipe.model, 0);
    expect_close(ctx, run->trainer->loss, twin->trainer->loss, 0);
    expect_true(ctx, run->generator.counter == twin->generator.counter);
}

// Seven rows a rank fit in four microbatches.
static void retry_and_compare(rk_context *ctx, hunger when) {
    rk_scope scope = rk_scope_open(ctx);
    hungry_run *run = start(ctx, AUTO, when, NULL);
    hungry_run *twin = start(ctx, 4, NEVER, NULL);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    for (int step = 0; run && twin && tap && step < 2; step++) {
        step_on_rows(ctx, run->trainer, 7 * ctx->world->size);
        step_on_rows(ctx, twin->trainer, 7 * ctx->world->size);
        expect_same_bits(ctx, run, twin);
        expect_true(ctx, rk_retry_microbatches(run->trainer->retry) == 4);
        expect_true(ctx, tap->recoveries == (when == NEVER ? 0 : 2)); // all in the first step
        expect_true(ctx, rk_memory_in_use(ctx).activations == 0);
    }
    rk_scope_close(ctx, scope);
}

RANK_TEST(a_retried_step_equals_one_that_began_with_the_right_count, .budget = BUDGET) {
    retry_and_compare(ctx, IN_FORWARD);
    retry_and_compare(ctx, IN_BACKWARD);
}

RANK_TEST(ranks_agree_whichever_of_them_run_out_and_wherever, .world_size = 3, .budget = BUDGET) {
    const hunger by_rank[][3] = {
        {IN_FORWARD, IN_FORWARD, IN_FORWARD}, {IN_BACKWARD, IN_BACKWARD, IN_BACKWARD},
        {IN_FORWARD, NEVER, NEVER},           {NEVER, NEVER, IN_BACKWARD},
        {IN_BACKWARD, NEVER, IN_FORWARD},
    };
    for (int i = 0; i < RK_LENGTH(by_rank); i++)
        retry_and_compare(ctx, by_rank[i][ctx->rank]);
}

RANK_TEST(the_count_stays_one_with_room_and_stops_at_the_rows, .budget = BUDGET) {
    hungry_run *run = start(ctx, AUTO, IN_FORWARD, NULL);
    if (!run)
        return;
    step_on_rows(ctx, run->trainer, 2);
    expect_true(ctx, rk_retry_microbatches(run->trainer->retry) == 1);
    ctx->device->budget -= ROW_BYTES;
    step_on_rows(ctx, run->trainer, 3);
    expect_true(ctx, rk_retry_microbatches(run->trainer->retry) == 3);
    step_on_rows(ctx, run->trainer, 1);
    expect_true(ctx, rk_retry_microbatches(run->trainer->retry) == 3);
}

RANK_TEST(all_fail_if_one_row_is_too_much_for_any, .world_size = 2, .budget = ROW_BYTES) {
    hungry_run *run = start(ctx, AUTO, ctx->rank == 1 ? IN_BACKWARD : NEVER, NULL);
    hungry_run *untouched = start(ctx, 1, NEVER, NULL);
    if (!run || !untouched)
        return;
    step_on_rows(ctx, run->trainer, 9);
    expect_failure(ctx, RK_OUT_OF_MEMORY,
                   ctx->rank == 0 ? "even one row at a time does not fit: rank 1 ran out of memory"
                                  : "even one row at a time does not fit: out of memory on device");
    expect_same_model(ctx, run->trainer->recipe.model, untouched->trainer->recipe.model, 0);
}

RANK_TEST(other_failures_are_not_retried, .budget = BUDGET) {
    hungry_run *run = start(ctx, AUTO, NEVER, NULL);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_tensor *too_wide = rk_test_seeded_input(ctx, 0, RK_SHAPE(4, 3, 5));
    if (!run)
        return;
    rk_trainer_step(ctx, run->trainer, (rk_batch){.x = too_wide, .y = too_wide});
    expect_failure(ctx, RK_BAD_SHAPE, "in linear '0'");
    expect_true(ctx, tap->forwards == 1);
}

static void keep_everything(rk_context *ctx, rk_retry *retry) {
    (void)ctx, (void)retry;
}

static rk_tensor *last_gradient(rk_context *ctx, const hungry_run *run) {
    rk_tensor *bias = rk_tensor_of(ctx, rk_child(ctx, run->trainer->recipe.model, "4"), "bias");
    return bias ? bias->grad : NULL;
}

RANK_TEST(without_a_roll_back_failed_attempts_leave_their_marks, .budget = BUDGET) {
    rk_retry_steps steps = {rk_default_retry_steps.agree, keep_everything};
    hungry_run *run = start(ctx, AUTO, IN_BACKWARD, &steps);
    hungry_run *twin = start(ctx, 4, NEVER, NULL);
    if (!run || !twin)
        return;
    step_on_rows(ctx, run->trainer, 7);
    step_on_rows(ctx, twin->trainer, 7);
    rk_module *norm = rk_child(ctx, run->trainer->recipe.model, "1");
    expect_true(ctx, rk_item(ctx, rk_tensor_of(ctx, norm, "num_batches_tracked")) == 2 + 4);
    if (!expect_true(ctx, run->generator.counter > twin->generator.counter))
        return;
    expect_close(ctx, last_gradient(ctx, run), last_gradient(ctx, twin), 0.1);
    expect_failure(ctx, RK_ASSERTION, "element");
}

static rk_vote trust_own_vote(rk_context *ctx, rk_retry *retry, rk_vote own) {
    (void)ctx, (void)retry;
    return own;
}

RANK_TEST(without_a_vote_ranks_cut_their_rows_differently, .world_size = 2, .budget = BUDGET) {
    rk_retry_steps steps = {trust_own_vote, rk_default_retry_steps.roll_back};
    hungry_run *run = start(ctx, AUTO, ctx->rank == 1 ? IN_FORWARD : NEVER, &steps);
    if (!run)
        return;
    step_on_rows(ctx, run->trainer, 14);
    expect_true(ctx, rk_retry_microbatches(run->trainer->retry) == (ctx->rank == 1 ? 4 : 1));
}

static void reduce_during_attempts(rk_context *ctx, void *user) {
    (void)user;
    hungry_run *run = start(ctx, AUTO, ctx->rank == 1 ? IN_FORWARD : NEVER, NULL);
    if (!run)
        return;
    run->trainer->overlaps = true;
    step_on_rows(ctx, run->trainer, 14);
}

// The survivor waits in the reduction, while the other has gone on to the vote.
static void reducing_before_the_vote_hangs(void **state) {
    (void)state;
    rk_job job = {.main = reduce_during_attempts, .world_size = 2, .budget = BUDGET};
    assert_int_equal(rk_test_job(job).status, RK_ABORTED);
}

typedef struct {
    rk_tensor *skip; // retained between the push and the pop
    int stale_entries;
} skip_stack;

static rk_tensor *push_and_pop(rk_context *ctx, rk_module *self, rk_tensor *x) {
    skip_stack *stack = self->state;
    stack->stale_entries += stack->skip != NULL;
    rk_hold(&stack->skip, NULL);

    rk_tensor *down = rk_call(ctx, rk_child(ctx, self, "down"), x);
    rk_hold(&stack->skip, down);
    if (!down || !take_scratch(ctx, down, NULL))
        return NULL;
    rk_tensor *y = rk_add(ctx, rk_tanh(ctx, down), stack->skip);
    rk_hold(&stack->skip, NULL);
    return y;
}

static void model_with_a_stack(rk_context *ctx, rk_recipe *recipe, const void *stack) {
    recipe->model = rk_module_new(ctx, "unet", push_and_pop, (void *)stack);
    rk_add_child(ctx, recipe->model, "down", rk_linear(ctx, 3, 3, true));
}

static void a_stack_that_is_emptied_in_place_survives_a_retry(void **state) {
    (void)state;
    skip_stack stack = {0};
    rk_test_matches((rk_test_trial){
        .topology = {.auto_accum = true, .batch = 4, .mem = BUDGET},
        .steps = 2,
        .describe = model_with_a_stack,
        .data = rk_test_square_rows,
        .user = &stack,
    });
    assert_int_equal(stack.stale_entries, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_empty_and_masked_microbatches_give_the_whole_batchs_step),
        cmocka_unit_test(gradients_are_reduced_once_a_step),
        cmocka_unit_test(a_pipeline_only_accumulates_under_no_sync),
        cmocka_unit_test(a_retried_step_equals_one_that_began_with_the_right_count),
        cmocka_unit_test(ranks_agree_whichever_of_them_run_out_and_wherever),
        cmocka_unit_test(the_count_stays_one_with_room_and_stops_at_the_rows),
        cmocka_unit_test(all_fail_if_one_row_is_too_much_for_any),
        cmocka_unit_test(other_failures_are_not_retried),
        cmocka_unit_test(without_a_roll_back_failed_attempts_leave_their_marks),
        cmocka_unit_test(without_a_vote_ranks_cut_their_rows_differently),
        cmocka_unit_test(reducing_before_the_vote_hangs),
        cmocka_unit_test(a_stack_that_is_emptied_in_place_survives_a_retry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
