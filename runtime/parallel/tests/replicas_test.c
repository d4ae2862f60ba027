#include "runtime/parallel/replicas.h"

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/optimizer.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/tests/probes.h"

static rk_replicas *replicas_of(rk_context *ctx, rk_module *module, bool lasting) {
    return rk_replicas_new(ctx, module, lasting, &rk_default_replica_steps);
}

// It has a parameter list, dropout, a tied weight and a frozen layer.
static rk_module *varied_model(rk_context *ctx) {
    rk_module *first = rk_linear(ctx, 3, 3, true);
    rk_module *tied = rk_linear(ctx, 3, 3, false);
    rk_module *frozen = rk_linear(ctx, 3, 2, true);
    rk_tie(ctx, rk_find_slot(tied, "weight"), rk_find_slot(first, "weight"));
    rk_freeze(ctx, frozen);
    return rk_test_materialized(ctx, RK_SEQUENTIAL(ctx, rk_axial_position(ctx, 2, 2, 3), first,
                                                   rk_dropout(ctx, 0.3), tied, frozen));
}

static void compare_with_one_device(rk_context *ctx, rk_replicas *replicas, rk_module *twin,
                                    rk_tensor *x) {
    rk_tensor *y = rk_replicas_call(ctx, replicas, x);
    rk_tensor *expected = rk_call(ctx, twin, x);
    rk_test_backward_squares(ctx, y, 1);
    rk_test_backward_squares(ctx, expected, 1);
    if (expect_close(ctx, y, expected, ROUNDING) && expect_true(ctx, y->device == ctx->device))
        expect_same_model(ctx, replicas->module, twin, ROUNDING);
}

static void update(rk_context *ctx, rk_module *model) {
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    rk_optimizer_step(ctx, rk_optimizer_new(ctx, parameters, rk_sgd(0.05, 0)));
    rk_clear_gradients(parameters);
}

RANK_TEST(outputs_and_gradients_match_one_device_as_the_weights_change, .devices = 3) {
    const int64_t batches[] = {7, 0, 1, 2, 3};
    for (int lasting = 0; lasting < 2; lasting++) {
        rk_module *model = varied_model(ctx);
        rk_module *twin = varied_model(ctx);
        rk_replicas *replicas = replicas_of(ctx, model, lasting);
        for (int i = 0; i < RK_LENGTH(batches); i++) {
            ctx->first_sample = 10 * (int64_t)i;
            compare_with_one_device(ctx, replicas, twin,
                                    rk_test_seeded_input(ctx, i, RK_SHAPE(batches[i], 4, 3)));
            update(ctx, model);
            update(ctx, twin);
        }
    }
}

typedef struct {
    int calls;
    int64_t rows[3];
    int registered[3];
} sightings; // by device

static rk_tensor *report_and_add(rk_context *ctx, rk_module *self, rk_tensor *x) {
    sightings *seen = self->state;
    seen->calls++;
    seen->rows[x->device->index] = rk_extent(x, 0);
    seen->registered[x->device->index] = rk_registered_parameters(self);
    return rk_add(ctx, x, rk_tensor_of(ctx, self, "weight"));
}

static rk_module *with_weight(rk_context *ctx, rk_forward forward, void *state) {
    rk_module *module = rk_module_new(ctx, "shift", forward, state);
    rk_add_parameter(ctx, module, "weight", RK_SHAPE(2), 0, 1);
    return rk_test_materialized(ctx, module);
}

static sightings call_with_rows(rk_context *ctx, int64_t rows, bool lasting) {
    sightings seen = {0};
    rk_scope scope = rk_scope_open(ctx);
    rk_replicas_call(ctx, replicas_of(ctx, with_weight(ctx, report_and_add, &seen), lasting),
                     rk_test_seeded_input(ctx, 0, RK_SHAPE(rows, 2)));
    rk_scope_close(ctx, scope);
    return seen;
}

RANK_TEST(a_device_without_rows_runs_no_replica, .devices = 3) {
    sightings seen = call_with_rows(ctx, 7, false);
    expect_true(ctx, seen.rows[0] == 3 && seen.rows[1] == 2 && seen.rows[2] == 2);
    expect_true(ctx, call_with_rows(ctx, 2, false).calls == 2);
    expect_true(ctx, call_with_rows(ctx, 1, true).calls == 1);
}

static int spare_the_first_device(rk_context *ctx, rk_arguments whole, rk_arguments *parts) {
    parts[0] = (rk_arguments){rk_slice(ctx, whole.x, 0, 0, 1), whole.first_sample};
    parts[1] = (rk_arguments){rk_slice(ctx, whole.x, 0, 1, rk_extent(whole.x, 0) - 1),
                              whole.first_sample + 1};
    return 2;
}

RANK_TEST(the_scatter_step_decides_who_gets_which_rows, .devices = 3) {
    rk_replica_steps steps = rk_default_replica_steps;
    steps.scatter = spare_the_first_device;
    sightings seen = {0};
    rk_tensor *x = rk_test_seeded_input(ctx, 0, RK_SHAPE(6, 2));
    rk_replicas_call(
        ctx, rk_replicas_new(ctx, with_weight(ctx, report_and_add, &seen), false, &steps), x);
    expect_true(ctx, seen.calls == 2 && seen.rows[0] == 1 && seen.rows[1] == 5);
    compare_with_one_device(ctx, rk_replicas_new(ctx, varied_model(ctx), false, &steps),
                            varied_model(ctx), rk_test_seeded_input(ctx, 0, RK_SHAPE(6, 4, 3)));
}

RANK_TEST(a_replica_finds_by_name_what_its_registry_lacks, .devices = 2) {
    sightings fresh = call_with_rows(ctx, 2, false);
    expect_true(ctx, fresh.calls == 2 && fresh.registered[0] == 0 && fresh.registered[1] == 0);
    expect_true(ctx, call_with_rows(ctx, 1, false).registered[0] == 0);

    sightings lasting = call_with_rows(ctx, 2, true);
    expect_true(ctx, lasting.registered[0] == 1 && lasting.registered[1] == 0);
}

RANK_TEST(one_device_bypasses_replication, .devices = 1) {
    expect_true(ctx, call_with_rows(ctx, 4, false).registered[0] == 1);
}

// The state points at the original, and every replica shares it.
static rk_tensor *read_the_original(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_add(ctx, x, rk_tensor_of(ctx, self->state, "weight"));
}

static rk_tensor *transfer_from_the_original(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return rk_add(ctx, x, rk_to(ctx, rk_tensor_of(ctx, self->state, "weight"), x->device));
}

static rk_module *self_referring(rk_context *ctx, rk_forward forward) {
    rk_module *module = with_weight(ctx, forward, NULL);
    if (module)
        module->state = module;
    return module;
}

RANK_TEST(an_error_names_its_replica_and_device, .devices = 2) {
    for (int lasting = 0; lasting < 2; lasting++) {
        rk_replicas *replicas = replicas_of(ctx, self_referring(ctx, read_the_original), lasting);
        rk_replicas_call(ctx, replicas, rk_test_seeded_input(ctx, 0, RK_SHAPE(4, 2)));
        expect_failure(ctx, RK_WRONG_DEVICE, "replica 1 on device 1");
        rk_replicas_call(ctx, replicas, rk_test_seeded_input(ctx, 0, RK_SHAPE(4, 5)));
        expect_failure(ctx, RK_BAD_SHAPE, "replica 0 on device 0");
        compare_with_one_device(ctx, replicas, self_referring(ctx, read_the_original),
                                rk_test_seeded_input(ctx, 0, RK_SHAPE(1, 2)));
    }
}

RANK_TEST(a_replica_that_does_not_fit_is_named_too, .devices = 2) {
    rk_replicas *replicas = replicas_of(ctx, varied_model(ctx), false);
    ctx->devices[1]->budget = 100;
    rk_replicas_call(ctx, replicas, rk_test_seeded_input(ctx, 0, RK_SHAPE(2, 4, 3)));
    expect_failure(ctx, RK_OUT_OF_MEMORY, "replica 1 on device 1");
    expect_true(ctx, ctx->devices[1]->live_bytes == 0);
}

RANK_TEST(transferring_the_original_weight_keeps_its_gradient_right, .devices = 3) {
    compare_with_one_device(
        ctx, replicas_of(ctx, self_referring(ctx, transfer_from_the_original), false),
        self_referring(ctx, read_the_original), rk_test_seeded_input(ctx, 0, RK_SHAPE(5, 2)));
}

static rk_module *nested_dropout(rk_context *ctx) {
    return rk_test_materialized(ctx, RK_SEQUENTIAL(ctx, rk_linear(ctx, 4, 4, true),
                                                   RK_SEQUENTIAL(ctx, rk_dropout(ctx, 0.5))));
}

static void switch_modes(rk_context *ctx, bool lasting, const rk_replica_steps *steps) {
    rk_module *twin = nested_dropout(ctx);
    rk_replicas *replicas = rk_replicas_new(ctx, nested_dropout(ctx), lasting, steps);
    for (int turn = 0; turn < 4 && !rk_failed(ctx); turn++) {
        rk_replicas_set_training(replicas, turn % 2);
        rk_set_training(twin, turn % 2);
        compare_with_one_device(ctx, replicas, twin,
                                rk_test_seeded_input(ctx, turn, RK_SHAPE(6, 4)));
    }
}

RANK_TEST(every_copy_follows_the_mode_in_both_directions, .devices = 3) {
    switch_modes(ctx, false, &rk_default_replica_steps);
    switch_modes(ctx, true, &rk_default_replica_steps);
}

static void set_the_module_alone(rk_replicas *replicas, bool training) {
    rk_set_training(replicas->module, training);
}

RANK_TEST(a_single_copy_needs_no_loop_over_copies, .devices = 1) {
    rk_replica_steps steps = rk_default_replica_steps;
    steps.set_training = set_the_module_alone;
    switch_modes(ctx, true, &steps);
}

RANK_TEST(only_the_first_devices_buffers_are_kept, .devices = 2) {
    for (int lasting = 0; lasting < 2; lasting++) {
        rk_batchnorm_options options = RK_BATCHNORM_OPTIONS(3, false);
        rk_module *norm = rk_test_materialized(ctx, rk_batchnorm(ctx, options));
        rk_module *twin = rk_test_materialized(ctx, rk_batchnorm(ctx, options));
        rk_replicas *replicas = replicas_of(ctx, norm, lasting);
        rk_tensor *x = rk_test_seeded_input(ctx, 0, RK_SHAPE(7, 3));
        rk_replicas_call(ctx, replicas, x);
        rk_call(ctx, twin, rk_slice(ctx, x, 0, 0, 4));
        if (!expect_same_model(ctx, norm, twin, 0))
            return;
        rk_replicas_set_training(replicas, false);
        rk_set_training(twin, false);
        compare_with_one_device(ctx, replicas, twin, x);
    }
}

static rk_tensor *count_and_add(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *calls = rk_tensor_of(ctx, self, "calls");
    rk_map_into(ctx, calls, RK_AFFINE, (rk_operands){.a = calls, .p = 1, .q = 1});
    return rk_add(ctx, x, calls);
}

RANK_TEST(every_replica_starts_from_the_buffers_as_they_were, .devices = 3) {
    for (int lasting = 0; lasting < 2; lasting++) {
        rk_module *counter = rk_module_new(ctx, "counter", count_and_add, NULL);
        rk_add_slot(ctx, counter, "calls", (rk_slot){.role = RK_BUFFER});
        rk_replicas *replicas = replicas_of(ctx, rk_test_materialized(ctx, counter), lasting);
        rk_tensor *x = TENSOR(ctx, RK_F32, RK_SHAPE(3), 0, 0, 0);
        for (int call = 1; call <= 2; call++) {
            rk_tensor *y = rk_replicas_call(ctx, replicas, x);
            expect_close(ctx, y, TENSOR(ctx, RK_F32, RK_SHAPE(3), call, call, call), 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_and_gradients_match_one_device_as_the_weights_change),
        cmocka_unit_test(a_device_without_rows_runs_no_replica),
        cmocka_unit_test(the_scatter_step_decides_who_gets_which_rows),
        cmocka_unit_test(a_replica_finds_by_name_what_its_registry_lacks),
        cmocka_unit_test(one_device_bypasses_replication),
        cmocka_unit_test(an_error_names_its_replica_and_device),
        cmocka_unit_test(a_replica_that_does_not_fit_is_named_too),
        cmocka_unit_test(transferring_the_original_weight_keeps_its_gradient_right),
        cmocka_unit_test(every_copy_follows_the_mode_in_both_directions),
        cmocka_unit_test(a_single_copy_needs_no_loop_over_copies),
        cmocka_unit_test(only_the_first_devices_buffers_are_kept),
        cmocka_unit_test(every_replica_starts_from_the_buffers_as_they_were),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
