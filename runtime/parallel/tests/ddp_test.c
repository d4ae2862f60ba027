#include "runtime/parallel/ddp.h"

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/optimizer.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/tests/probes.h"

static rk_ddp *ddp_of(rk_context *ctx, rk_module *model, rk_ddp_options options) {
    return rk_ddp_new(ctx, model, ctx->world, options, &rk_default_ddp_steps);
}

// Weights of 6, 12 and 8 elements.
static rk_module *three_layers(rk_context *ctx) {
    return rk_test_materialized(ctx, RK_SEQUENTIAL(ctx, rk_linear(ctx, 2, 3, false),
                                                   rk_linear(ctx, 3, 4, false),
                                                   rk_linear(ctx, 4, 2, false)));
}

// Forward and backward on an input that `seed` picks.
static void pass(rk_context *ctx, rk_module *module, int seed, double weight) {
    rk_slot_list weights = rk_slots(ctx, module);
    if (!expect_true(ctx, weights.count > 0))
        return;
    rk_tensor *x = rk_test_seeded_input(ctx, seed, RK_SHAPE(3, weights.items[0]->shape.extent[1]));
    rk_test_backward_squares(ctx, rk_call(ctx, module, x), weight);
}

static void pass_as_every_rank(rk_context *ctx, rk_module *twin, int first_seed) {
    for (int rank = 0; rank < ctx->world->size; rank++)
        pass(ctx, twin, first_seed + rank, 1.0 / ctx->world->size);
}

static rk_module *seeded_with_buffers(rk_context *ctx, uint64_t seed) {
    rk_module *model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 2, 2, true), rk_linear(ctx, 2, 2, true),
                                     rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false)));
    rk_freeze(ctx, rk_child(ctx, model, "0"));
    rk_materialize(ctx, model, seed);
    rk_call(ctx, model, rk_test_seeded_input(ctx, seed, RK_SHAPE(4, 2)));
    return model;
}

RANK_TEST(every_rank_starts_from_the_first_members_state, .world_size = 3) {
    rk_module *model = seeded_with_buffers(ctx, ctx->rank);
    rk_group *group = rk_group_of(ctx, "turned", (const int[]){2, 0, 1}, 3);
    rk_ddp_new(ctx, model, group, (rk_ddp_options){0}, &rk_default_ddp_steps);
    expect_same_model(ctx, model, seeded_with_buffers(ctx, 2), 0);
}

RANK_TEST(buffers_follow_the_first_rank, .world_size = 3) {
    rk_module *model = seeded_with_buffers(ctx, 0);
    rk_module *twin = seeded_with_buffers(ctx, 0);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_call(ctx, model, rk_test_seeded_input(ctx, 10 + ctx->rank, RK_SHAPE(4, 2)));
    rk_call(ctx, twin, rk_test_seeded_input(ctx, 10, RK_SHAPE(4, 2)));
    rk_ddp_broadcast_buffers(ctx, ddp);
    expect_same_model(ctx, model, twin, 0);
}

RANK_TEST(buffers_may_be_broadcast_between_a_forward_and_its_backward, .world_size = 2) {
    rk_module *model = seeded_with_buffers(ctx, 0);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_tensor *y = rk_call(ctx, model, rk_test_seeded_input(ctx, ctx->rank, RK_SHAPE(4, 2)));
    rk_ddp_broadcast_buffers(ctx, ddp);
    expect_true(ctx, rk_test_backward_squares(ctx, y, 1) == RK_OK);
}

RANK_TEST(gradients_are_averaged_whatever_the_buckets, .world_size = 3) {
    const int64_t sizes[] = {0, 40, 1 << 20};
    for (int i = 0; i < RK_LENGTH(sizes); i++) {
        rk_module *model = three_layers(ctx);
        rk_module *twin = three_layers(ctx);
        rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){.bucket_bytes = sizes[i]});
        for (int step = 0; step < 4 && !rk_failed(ctx); step++) {
            if (step < 3) { // the last step adds to gradients that are views of the buckets
                rk_clear_gradients(rk_trainable_slots(ctx, model));
                rk_clear_gradients(rk_trainable_slots(ctx, twin));
            }
            if (step % 2)
                rk_ddp_arm(ddp);
            pass(ctx, model, 10 * step + ctx->rank, 1);
            rk_ddp_finish(ctx, ddp);
            pass_as_every_rank(ctx, twin, 10 * step);
            expect_same_model(ctx, model, twin, ROUNDING);
        }
    }
}

static bool has_reduced(const rk_test_tap *tap, int count) {
    const int64_t last_layer_first[] = {8, 12, 6};
    bool in_order = tap->ledger.count == count;
    for (int i = 0; in_order && i < count; i++)
        in_order = rk_shape_count(tap->ledger.items[i].signature.shape) == last_layer_first[i];
    return in_order;
}

static void expect_two_buckets_gone(rk_context *ctx, rk_tensor *leaf, void *tap) {
    (void)leaf;
    expect_true(ctx, has_reduced(tap, 2));
}

RANK_TEST(buckets_leave_in_order_during_backward, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    if (rk_on_gradient(ctx, rk_tensor_of(ctx, rk_child(ctx, model, "1"), "weight"),
                       expect_two_buckets_gone, tap) != RK_OK)
        return;
    rk_ddp_arm(ddp);
    pass(ctx, model, ctx->rank, 1);
    expect_true(ctx, has_reduced(tap, 3));
    rk_ddp_finish(ctx, ddp);
    expect_true(ctx, has_reduced(tap, 3));
}

RANK_TEST(a_full_bucket_waits_for_those_before_it, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    if (!tap)
        return;
    rk_ddp_arm(ddp);
    for (int i = 0; i < 3; i++) {
        pass(ctx, model->children.items[ctx->rank == 0 ? i : 2 - i], i, 1);
        expect_true(ctx, has_reduced(tap, ctx->rank == 0 && i < 2 ? 0 : i + 1));
    }
    rk_ddp_finish(ctx, ddp);
}

RANK_TEST(passes_before_arming_only_accumulate, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_module *twin = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    for (int i = 0; i < 3 && expect_true(ctx, has_reduced(tap, 0)); i++) {
        if (i == 2)
            rk_ddp_arm(ddp);
        pass(ctx, model, 10 * i + ctx->rank, 1);
        pass_as_every_rank(ctx, twin, 10 * i);
    }
    rk_ddp_finish(ctx, ddp);
    expect_true(ctx, has_reduced(tap, 3));
    expect_same_model(ctx, model, twin, ROUNDING);
}

// In each step, a rank uses one layer and the third is used by none.
RANK_TEST(unused_here_counts_as_zero_and_unused_everywhere_stays_absent, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_module *twin = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){.bucket_bytes = 40, .find_unused = true});
    for (int step = 0; step < 3 && !rk_failed(ctx); step++) {
        rk_clear_gradients(rk_trainable_slots(ctx, model));
        rk_clear_gradients(rk_trainable_slots(ctx, twin));
        rk_ddp_arm(ddp);
        pass(ctx, model->children.items[(step + ctx->rank) % 3], ctx->rank, 1);
        rk_ddp_finish(ctx, ddp);
        for (int rank = 0; rank < 2; rank++)
            pass(ctx, twin->children.items[(step + rank) % 3], rank, 0.5);
        expect_same_model(ctx, model, twin, ROUNDING);
    }
}

RANK_TEST(a_parameter_used_only_before_arming_is_still_reduced, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_module *twin = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    if (!ddp)
        return;
    pass(ctx, model, ctx->rank, 1);
    rk_ddp_arm(ddp);
    pass(ctx, model->children.items[0], ctx->rank, 1);
    rk_ddp_finish(ctx, ddp);
    pass_as_every_rank(ctx, twin, 0);
    pass_as_every_rank(ctx, twin->children.items[0], 0);
    expect_same_model(ctx, model, twin, ROUNDING);
}

RANK_TEST(frozen_parameters_take_no_place_in_a_bucket, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_module *twin = three_layers(ctx);
    rk_freeze(ctx, rk_child(ctx, model, "0"));
    rk_freeze(ctx, rk_child(ctx, twin, "0"));
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    pass(ctx, model, ctx->rank, 1);
    rk_ddp_finish(ctx, ddp);
    pass_as_every_rank(ctx, twin, 0);
    expect_true(ctx, has_reduced(tap, 2));
    expect_same_model(ctx, model, twin, ROUNDING);
}

RANK_TEST(a_model_without_parameters_reduces_nothing, .world_size = 2) {
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_ddp_finish(ctx, ddp_of(ctx, rk_relu_layer(ctx), (rk_ddp_options){.find_unused = true}));
    expect_true(ctx, has_reduced(tap, 0));
}

RANK_TEST(an_unexpected_unused_parameter_is_named, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    if (!ddp)
        return;
    pass(ctx, model->children.items[2], 0, 1);
    rk_ddp_finish(ctx, ddp);
    expect_failure(ctx, RK_INVALID, "1.weight got no gradient; set find_unused");
}

RANK_TEST(a_second_armed_backward_is_an_error, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    if (!ddp)
        return;
    rk_ddp_arm(ddp);
    pass(ctx, model, 0, 1);
    pass(ctx, model, 1, 1);
    expect_failure(ctx, RK_INVALID, "2.weight was marked ready twice");
}

static void give_up_on_the_unreached(rk_context *ctx, rk_ddp_entry *entry) {
    rk_default_ddp_steps.on_gradient(ctx, entry);
    RK_EACH(other, entry->ddp->entries)
        if (!other->ready && other->slot->tensor->gradients_due == 0)
            rk_ddp_mark_ready(ctx, other);
}

RANK_TEST(a_gradient_for_a_parameter_marked_ready_early_is_an_error, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp_steps steps = rk_default_ddp_steps;
    steps.on_gradient = give_up_on_the_unreached;
    rk_ddp *ddp = rk_ddp_new(ctx, model, ctx->world, (rk_ddp_options){.find_unused = true}, &steps);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    if (!tap)
        return;
    rk_ddp_arm(ddp);
    pass(ctx, model->children.items[2], 0, 1);
    expect_true(ctx, has_reduced(tap, 3));
    pass(ctx, model->children.items[1], 0, 1);
    expect_failure(ctx, RK_INVALID, "1.weight was marked ready twice");
}

RANK_TEST(a_discarded_gradient_is_no_use, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){.find_unused = true});
    pass(ctx, model, ctx->rank, 1);
    rk_clear_gradients(rk_trainable_slots(ctx, model));
    rk_ddp_finish(ctx, ddp);
    expect_same_model(ctx, model, three_layers(ctx), 0);
}

RANK_TEST(an_idle_rank_contributes_nothing_of_an_earlier_step, .world_size = 2) {
    rk_module *model = three_layers(ctx);
    rk_module *twin = three_layers(ctx);
    rk_ddp *ddp = ddp_of(ctx, model, (rk_ddp_options){0});
    pass(ctx, model, ctx->rank, 1);
    rk_ddp_finish(ctx, ddp);
    if (ctx->rank == 0) {
        rk_ddp_finish_idle(ctx, ddp);
    } else {
        rk_clear_gradients(rk_trainable_slots(ctx, model));
        pass(ctx, model, 5, 1);
        rk_ddp_finish(ctx, ddp);
    }
    pass(ctx, twin, 5, 0.5);
    expect_same_model(ctx, model, twin, ROUNDING);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_starts_from_the_first_members_state),
        cmocka_unit_test(buffers_follow_the_first_rank),
        cmocka_unit_test(buffers_may_be_broadcast_between_a_forward_and_its_backward),
        cmocka_unit_test(gradients_are_averaged_whatever_the_buckets),
        cmocka_unit_test(buckets_leave_in_order_during_backward),
        cmocka_unit_test(a_full_bucket_waits_for_those_before_it),
        cmocka_unit_test(passes_before_arming_only_accumulate),
        cmocka_unit_test(unused_here_counts_as_zero_and_unused_everywhere_stays_absent),
        cmocka_unit_test(a_parameter_used_only_before_arming_is_still_reduced),
        cmocka_unit_test(frozen_parameters_take_no_place_in_a_bucket),
        cmocka_unit_test(a_model_without_parameters_reduces_nothing),
        cmocka_unit_test(an_unexpected_unused_parameter_is_named),
        cmocka_unit_test(a_second_armed_backward_is_an_error),
        cmocka_unit_test(a_gradient_for_a_parameter_marked_ready_early_is_an_error),
        cmocka_unit_test(a_discarded_gradient_is_no_use),
        cmocka_unit_test(an_idle_rank_contributes_nothing_of_an_earlier_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
