#include "runtime/parallel/sync_batchnorm.h"

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/tests/probes.h"
#include "runtime/parallel/topology.h"

enum { CHANNELS = 3, MOST_RANKS = 5 };

typedef struct {
    int ranks;
    int group[MOST_RANKS]; // ranks with one number share statistics
    int rows[MOST_RANKS];
    rk_shape row;
} layout;

static rk_module *norm(rk_context *ctx, bool synchronized) {
    rk_module *layer = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(CHANNELS, synchronized));
    if (layer)
        rk_find_slot(layer, "weight")->spread = rk_find_slot(layer, "bias")->spread = 0.5;
    return rk_test_materialized(ctx, layer);
}

static rk_module *synchronized_over(rk_context *ctx, rk_module *model, rk_group *group) {
    rk_sync_batchnorm_attach(ctx, model, group, &rk_default_sync_batchnorm_steps);
    return model;
}

static rk_tensor *leaf_around(rk_context *ctx, double mean, double spread, uint64_t seed,
                              rk_shape shape) {
    rk_tensor *x =
        rk_map(ctx, RK_AFFINE,
               (rk_operands){.a = rk_test_seeded_input(ctx, seed, shape), .p = spread, .q = mean});
    if (x)
        x->requires_grad = true;
    return x;
}

static rk_tensor *gradient_of(const rk_tensor *leaf) {
    return leaf ? leaf->grad : NULL;
}

// DDP would average these; the twin has their sum.
static void sum_gradients(rk_context *ctx, rk_module *model, rk_group *group) {
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    RK_EACH(slot, parameters)
        rk_all_reduce(ctx, group, (*slot)->tensor->grad, RK_SUM);
}

// Each rank has a mean of its own, and so has each group.
static void compare_with_the_joined_batch(rk_context *ctx, void *user) {
    const layout *plan = user;
    int members[MOST_RANKS];
    int size = 0;
    for (int rank = plan->ranks - 1; rank >= 0; rank--)
        if (plan->group[rank] == plan->group[ctx->rank])
            members[size++] = rank;
    rk_group *group = rk_group_of(ctx, "bn", members, size);
    rk_module *layer = synchronized_over(ctx, norm(ctx, true), group);
    rk_module *twin = norm(ctx, false);

    for (int step = 0; step < 2 && !rk_failed(ctx); step++) {
        rk_tensor *parts[MOST_RANKS] = {0};
        int64_t first = 0;
        for (int i = 0; i < size; i++) {
            int rank = members[i];
            parts[i] = leaf_around(ctx, rank, 2, 10 * step + rank,
                                   rk_shape_of_rows(plan->rows[rank], plan->row));
            first += i < group->index ? plan->rows[rank] : 0;
        }
        rk_tensor *whole = rk_call(ctx, twin, rk_concat(ctx, parts, size, 0));
        rk_tensor *x = rk_detach(ctx, parts[group->index]);
        if (!x || !whole)
            return;
        x->requires_grad = true;
        rk_tensor *y = rk_call(ctx, layer, x);
        expect_close(ctx, y, rk_slice(ctx, whole, 0, first, plan->rows[ctx->rank]), ROUNDING);

        rk_tensor *whole_dy = rk_test_seeded_input(ctx, 99, whole->shape);
        rk_tensor *dy = rk_slice(ctx, whole_dy, 0, first, plan->rows[ctx->rank]);
        rk_backward_from(ctx, &whole, &whole_dy, 1);
        rk_backward_from(ctx, &y, &dy, 1);
        expect_close(ctx, x->grad, gradient_of(parts[group->index]), ROUNDING);
    }
    sum_gradients(ctx, layer, group);
    expect_same_model(ctx, layer, twin, ROUNDING);
}

static void check(layout plan) {
    const rk_shape rows[] = {RK_SHAPE(CHANNELS), RK_SHAPE(CHANNELS, 2, 3)};
    for (int i = 0; i < RK_LENGTH(rows); i++) {
        plan.row = rows[i];
        rk_test_passes((rk_job){.main = compare_with_the_joined_batch,
                                .user = &plan,
                                .world_size = plan.ranks,
                                .seed = i});
    }
}

static void the_world_shares_statistics_over_unequal_batches(void **state) {
    (void)state;
    check((layout){.ranks = 2, .rows = {3, 3}});
    check((layout){.ranks = 4, .rows = {5, 1, 2, 1}});
}

static void each_group_has_statistics_of_its_own(void **state) {
    (void)state;
    check((layout){.ranks = 3, .group = {0, 0, 1}, .rows = {2, 5, 4}});
    check((layout){.ranks = 4, .group = {0, 0, 1, 1}, .rows = {4, 1, 2, 3}});
    check((layout){.ranks = 5, .group = {0, 1, 0, 1, 0}, .rows = {1, 2, 3, 4, 2}});
    check((layout){.ranks = 2, .group = {0, 1}, .rows = {3, 4}});
}

static void empty_batches_drop_out(void **state) {
    (void)state;
    check((layout){.ranks = 3, .rows = {0, 4, 0}});
    check((layout){.ranks = 4, .group = {0, 0, 1, 1}, .rows = {0, 0, 3, 0}});
}

// float32 steps by 1e-3 near 1e4. Taking the mean away again is exact, so the twin sees the very
// same deviations without the mean.
RANK_TEST(a_large_mean_costs_no_precision, .world_size = 3) {
    rk_module *layer = synchronized_over(ctx, norm(ctx, true), ctx->world);
    rk_module *twin = norm(ctx, false);
    rk_tensor *far = leaf_around(ctx, 1e4, 1.732, 0, RK_SHAPE(20, CHANNELS));
    rk_tensor *near = rk_map(ctx, RK_AFFINE, (rk_operands){.a = far, .p = 1, .q = -1e4});
    if (!near)
        return;
    near->requires_grad = true;
    rk_range own = rk_cut((rk_range){.count = 20}, 3, ctx->rank);
    rk_tensor *y = rk_call(ctx, layer, rk_slice(ctx, far, 0, own.first, own.count));
    rk_tensor *whole = rk_call(ctx, twin, near);
    expect_close(ctx, y, rk_slice(ctx, whole, 0, own.first, own.count), ROUNDING);
    expect_close(ctx, rk_tensor_of(ctx, layer, "running_var"),
                 rk_tensor_of(ctx, twin, "running_var"), ROUNDING);

    rk_test_backward_squares(ctx, rk_tanh(ctx, y), 1);
    rk_test_backward_squares(ctx, rk_tanh(ctx, whole), 1);
    rk_all_reduce(ctx, ctx->world, far->grad, RK_SUM);
    expect_close(ctx, far->grad, near->grad, ROUNDING);
}

RANK_TEST(one_value_in_the_whole_group_is_an_error_on_every_rank, .world_size = 2) {
    rk_module *layer = synchronized_over(ctx, norm(ctx, true), ctx->world);
    rk_call(ctx, layer, rk_test_seeded_input(ctx, 0, RK_SHAPE(ctx->rank, CHANNELS)));
    expect_failure(ctx, RK_BAD_SHAPE, "more than one value a channel");
}

RANK_TEST(evaluation_does_not_communicate, .world_size = 2) {
    rk_module *layer = synchronized_over(ctx, norm(ctx, true), ctx->world);
    rk_module *twin = norm(ctx, false);
    rk_tensor *x = rk_test_seeded_input(ctx, 0, RK_SHAPE(6, CHANNELS));
    rk_call(ctx, layer, rk_slice(ctx, x, 0, 3 * (int64_t)ctx->rank, 3));
    rk_call(ctx, twin, x);
    rk_set_training(layer, false);
    rk_set_training(twin, false);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    expect_close(ctx, rk_call(ctx, layer, x), rk_call(ctx, twin, x), ROUNDING);
    expect_true(ctx, tap->ledger.count == 0);
}

// With this epsilon, deviations of 3 are divided by 5.
RANK_TEST(an_untracked_layer_uses_the_groups_batch_in_training_and_its_own_after, .world_size = 2) {
    rk_batchnorm_options options = {
        .features = 1, .epsilon = 16, .synchronized = true, .untracked = true};
    rk_module *layer =
        synchronized_over(ctx, rk_test_materialized(ctx, rk_batchnorm(ctx, options)), ctx->world);
    expect_true(ctx, rk_held_slots(ctx, layer, RK_BUFFER).count == 0);
    double side = ctx->rank ? 1 : -1;
    expect_close(ctx, rk_call(ctx, layer, TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), 10 + 3 * side)),
                 TENSOR(ctx, RK_F32, RK_SHAPE(1, 1), 0.6 * side), ROUNDING);

    rk_set_training(layer, false);
    if (ctx->rank == 0)
        expect_close(ctx, rk_call(ctx, layer, TENSOR(ctx, RK_F32, RK_SHAPE(2, 1), 1, 7)),
                     TENSOR(ctx, RK_F32, RK_SHAPE(2, 1), -0.6, 0.6), ROUNDING);
}

RANK_TEST(a_local_layer_beside_a_synchronized_one_stays_local, .world_size = 2) {
    rk_module *model = RK_SEQUENTIAL(ctx, norm(ctx, true), rk_tanh_layer(ctx), norm(ctx, false));
    rk_module *shared = norm(ctx, false);
    rk_module *local = norm(ctx, false);
    synchronized_over(ctx, model, ctx->world);
    rk_tensor *x = leaf_around(ctx, 1, 2, 0, RK_SHAPE(9, CHANNELS));
    rk_tensor *twin_x = leaf_around(ctx, 1, 2, 0, RK_SHAPE(9, CHANNELS));
    rk_tensor *hidden = rk_tanh(ctx, rk_call(ctx, shared, twin_x));
    rk_tensor *pieces[2];
    for (int rank = 0; rank < 2; rank++) {
        rk_range rows = rk_cut((rk_range){.count = 9}, 2, rank);
        pieces[rank] = rk_call(ctx, rank == ctx->rank ? local : norm(ctx, false),
                               rk_slice(ctx, hidden, 0, rows.first, rows.count));
    }
    rk_range own = rk_cut((rk_range){.count = 9}, 2, ctx->rank);
    rk_tensor *y = rk_call(ctx, model, rk_slice(ctx, x, 0, own.first, own.count));
    expect_close(ctx, y, pieces[ctx->rank], ROUNDING);

    rk_test_backward_squares(ctx, rk_tanh(ctx, y), 1);
    rk_test_backward_squares(ctx, rk_tanh(ctx, rk_concat(ctx, pieces, 2, 0)), 1);
    rk_all_reduce(ctx, ctx->world, gradient_of(x), RK_SUM);
    sum_gradients(ctx, rk_child(ctx, model, "0"), ctx->world);
    expect_close(ctx, gradient_of(x), gradient_of(twin_x), ROUNDING);
    expect_same_model(ctx, rk_child(ctx, model, "0"), shared, ROUNDING);
    expect_same_model(ctx, rk_child(ctx, model, "2"), local, ROUNDING);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_world_shares_statistics_over_unequal_batches),
        cmocka_unit_test(each_group_has_statistics_of_its_own),
        cmocka_unit_test(empty_batches_drop_out),
        cmocka_unit_test(a_large_mean_costs_no_precision),
        cmocka_unit_test(one_value_in_the_whole_group_is_an_error_on_every_rank),
        cmocka_unit_test(evaluation_does_not_communicate),
        cmocka_unit_test(an_untracked_layer_uses_the_groups_batch_in_training_and_its_own_after),
        cmocka_unit_test(a_local_layer_beside_a_synchronized_one_stays_local),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
