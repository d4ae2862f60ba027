#include "runtime/parallel/join.h"

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/optimizer.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/tests/probes.h"

enum { RANKS = 3, EPOCHS = 2 };

typedef struct {
    int passes[RANKS]; // that each rank has data for, in an epoch
    int accum;
    bool find_unused; // then each pass runs one layer only
} plan;

typedef struct {
    rk_module *model;
    rk_slot_list parameters;
    rk_optimizer *optimizer;
} learner;

static learner learner_new(rk_context *ctx) {
    rk_module *model = rk_test_materialized(
        ctx, RK_SEQUENTIAL(ctx, rk_linear(ctx, 2, 2, false), rk_linear(ctx, 2, 2, true),
                           rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false))));
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    return (learner){model, parameters, rk_optimizer_new(ctx, parameters, rk_sgd(0.01, 0.9))};
}

static void run_pass(rk_context *ctx, const plan *work, rk_module *model, int rank, int pass,
                     double weight) {
    if (rk_failed(ctx))
        return;
    rk_module *module = work->find_unused ? model->children.items[(rank + pass) % 3] : model;
    rk_tensor *x = rk_test_seeded_input(ctx, 10 * pass + rank, RK_SHAPE(8, 2));
    rk_test_backward_squares(ctx, rk_call(ctx, module, x), weight);
}

static bool reduces(const plan *work, int pass) {
    return (pass + 1) % work->accum == 0;
}

static void update(rk_context *ctx, const learner *self) {
    rk_optimizer_step(ctx, self->optimizer);
    rk_clear_gradients(self->parameters);
}

// Runs a pass for its gradients, and leaves the buffers as they were.
static void run_pass_aside(rk_context *ctx, const plan *work, rk_module *model, int rank,
                           int pass) {
    rk_slot_list buffers = rk_held_slots(ctx, model, RK_BUFFER);
    rk_tensor *before[3];
    for (int i = 0; i < buffers.count; i++)
        before[i] = rk_copy_to(ctx, buffers.items[i]->tensor, ctx->host);
    run_pass(ctx, work, model, rank, pass, 1.0 / RANKS);
    for (int i = 0; i < buffers.count; i++)
        rk_copy_into(ctx, buffers.items[i]->tensor, before[i]);
}

// Only the first rank that has data moves the buffers.
static void train_as_every_rank(rk_context *ctx, const plan *work, const learner *twin) {
    for (int pass = 0;; pass++) {
        int active = 0;
        for (int rank = 0; rank < RANKS; rank++) {
            if (pass >= work->passes[rank])
                continue;
            if (active++ == 0)
                run_pass(ctx, work, twin->model, rank, pass, 1.0 / RANKS);
            else
                run_pass_aside(ctx, work, twin->model, rank, pass);
        }
        if (active == 0)
            return;
        if (reduces(work, pass))
            update(ctx, twin);
    }
}

// The second epoch starts from the momentum that the first left on each rank.
static void expect_same_as_one_rank(rk_context *ctx, plan work) {
    learner self = learner_new(ctx);
    learner twin = learner_new(ctx);
    rk_ddp *ddp = rk_ddp_new(ctx, self.model, ctx->world, (rk_ddp_options){16, work.find_unused},
                             &rk_default_ddp_steps);
    rk_join *join = rk_join_new(ctx, ddp, &rk_default_join_steps);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        for (int pass = 0; pass < work.passes[ctx->rank]; pass++) {
            rk_join_begin_pass(ctx, join, reduces(&work, pass));
            run_pass(ctx, &work, self.model, ctx->rank, pass, 1);
            if (reduces(&work, pass) && rk_ddp_finish(ctx, ddp) == RK_OK)
                update(ctx, &self);
        }
        while (rk_join_shadow(ctx, join))
            update(ctx, &self);
        train_as_every_rank(ctx, &work, &twin);
        expect_same_model(ctx, self.model, twin.model, ROUNDING);
    }
}

RANK_TEST(even_inputs_train_as_without_a_join, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{2, 2, 2}, .accum = 1});
}

RANK_TEST(ranks_may_run_out_in_any_order, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{3, 2, 1}, .accum = 1});
    expect_same_as_one_rank(ctx, (plan){{1, 2, 4}, .accum = 1});
}

RANK_TEST(ranks_may_have_no_data_at_all, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{0, 2, 0}, .accum = 1});
    expect_same_as_one_rank(ctx, (plan){{0, 0, 0}, .accum = 1});
}

RANK_TEST(no_sync_passes_are_shadowed_without_a_reduction, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{2, 6, 4}, .accum = 2});
}

RANK_TEST(a_rank_that_runs_out_within_a_step_contributes_what_it_has, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{1, 5, 6}, .accum = 3});
}

RANK_TEST(a_joined_rank_uses_no_parameter, .world_size = RANKS) {
    expect_same_as_one_rank(ctx, (plan){{1, 6, 2}, .accum = 2, .find_unused = true});
}

static rk_join *join_of(rk_context *ctx, rk_module *model) {
    rk_ddp *ddp = rk_ddp_new(ctx, model, ctx->world, (rk_ddp_options){0}, &rk_default_ddp_steps);
    return rk_join_new(ctx, ddp, &rk_default_join_steps);
}

RANK_TEST(active_ranks_that_disagree_on_reducing_fail_every_rank, .world_size = RANKS) {
    rk_join *join = join_of(ctx, learner_new(ctx).model);
    if (ctx->rank == 0)
        expect_true(ctx, !rk_join_shadow(ctx, join));
    else
        rk_join_begin_pass(ctx, join, ctx->rank == 1);
    expect_failure(ctx, RK_INVALID, "reduces on 1 of the 2 active ranks");
}

RANK_TEST(a_model_that_communicates_is_refused, .world_size = 2) {
    rk_module *model = learner_new(ctx).model;
    if (!model)
        return;
    model->communicates = true;
    join_of(ctx, model);
    expect_failure(ctx, RK_UNSUPPORTED, "the model communicates");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(even_inputs_train_as_without_a_join),
        cmocka_unit_test(ranks_may_run_out_in_any_order),
        cmocka_unit_test(ranks_may_have_no_data_at_all),
        cmocka_unit_test(no_sync_passes_are_shadowed_without_a_reduction),
        cmocka_unit_test(a_rank_that_runs_out_within_a_step_contributes_what_it_has),
        cmocka_unit_test(a_joined_rank_uses_no_parameter),
        cmocka_unit_test(active_ranks_that_disagree_on_reducing_fail_every_rank),
        cmocka_unit_test(a_model_that_communicates_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
