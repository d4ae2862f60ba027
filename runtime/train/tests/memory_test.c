// Running out of memory anywhere ends in the right result or a clean error: no leak, no crash, and
// no rank left waiting without a cause.
#include "runtime/device/cpu/cpu.h"
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

typedef struct {
    bool lasting_copies, synchronized;
} variation;

static void small_model(rk_context *ctx, rk_recipe *recipe, const void *user) {
    const variation *options = user;
    rk_module *first = rk_linear(ctx, 3, 3, false);
    rk_module *middle = options->synchronized ? rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true))
                                              : rk_dropout(ctx, 0.2);
    rk_module *last = rk_linear(ctx, 3, 3, false);
    rk_tie(ctx, rk_find_slot(last, "weight"), rk_find_slot(first, "weight"));
    recipe->model = RK_SEQUENTIAL(ctx, first, rk_skip_layer(ctx, RK_PUSH_SKIP), middle,
                                  rk_skip_layer(ctx, RK_ADD_SKIP), last);
    recipe->clip_norm = 0.5;
    recipe->lasting_copies = options->lasting_copies;
}

static rk_test_trial trial_on(rk_topology topology, const variation *options) {
    return (rk_test_trial){.topology = topology,
                           .describe = small_model,
                           .data = rk_test_square_rows,
                           .user = options};
}

static bool fits(rk_test_trial trial, const char *knob, int64_t setting) {
    rk_error error = rk_test_try(trial);
    if (error.status != RK_OK && error.status != RK_OUT_OF_MEMORY)
        fail_msg("%s %lld: %s", knob, (long long)setting, error.message);
    return error.status == RK_OK;
}

static void count_recoveries(void *count, const rk_event *event) {
    *(int *)count += event->kind == RK_EVENT_RECOVERED;
}

static void sweep_budgets(rk_topology topology, variation options) {
    int recoveries = 0;
    int rescued = 0;
    bool has_fitted = false;
    rk_test_trial trial = trial_on(topology, &options);
    trial.steps = 2;
    trial.recorder = (rk_recorder){count_recoveries, &recoveries};
    for (int64_t budget = 4; !has_fitted || recoveries > 0; budget += 28) {
        recoveries = 0;
        trial.topology.mem = budget;
        bool fitted = fits(trial, "budget", budget);
        assert_true(fitted || !has_fitted); // more memory never hurts
        has_fitted = fitted;
        rescued += fitted && recoveries > 0;
    }
    assert_int_equal(rescued > 0, topology.auto_accum);
}

static void any_budget_gives_the_result_or_runs_out_cleanly(void **state) {
    (void)state;
    sweep_budgets((rk_topology){.auto_accum = true, .batch = 5}, (variation){0});
    sweep_budgets((rk_topology){.dp = 2, .dev = 2, .auto_accum = true, .batch = 9},
                  (variation){.lasting_copies = true});
    sweep_budgets((rk_topology){.dp = 2, .pp = 2, .accum = 2, .batch = 7},
                  (variation){.synchronized = true});
}

// The CPU's kernels, with one allocation refused among all the devices of a job.
typedef struct {
    rk_kernels kernels; // first, so that a device's table leads back here
    const rk_kernels *cpu;
    int64_t allocations, refused;
} flaky_memory;

static rk_status allocate_unless_refused(rk_device *device, void **data, size_t bytes) {
    flaky_memory *flaky = (flaky_memory *)device->kernels;
    return flaky->allocations++ == flaky->refused ? RK_OUT_OF_MEMORY
                                                  : flaky->cpu->allocate(device, data, bytes);
}

static rk_status open_flaky(rk_device *device, int rank, void *settings) {
    flaky_memory *flaky = settings;
    rk_driver cpu = rk_cpu_driver();
    rk_status status = cpu.open(device, rank, cpu.settings);
    flaky->cpu = device->kernels;
    flaky->kernels = *device->kernels;
    flaky->kernels.allocate = allocate_unless_refused;
    device->kernels = &flaky->kernels;
    return status;
}

static void refuse_each_allocation(rk_topology topology, variation options) {
    flaky_memory flaky = {.refused = -1};
    rk_test_trial trial = trial_on(topology, &options);
    trial.driver = (rk_driver){.open = open_flaky, .settings = &flaky};
    rk_test_matches(trial);
    int64_t total = flaky.allocations;
    int64_t survived = 0;
    for (int64_t refused = 0; refused < total; refused++) {
        flaky = (flaky_memory){.refused = refused};
        survived += fits(trial, "allocation", refused);
    }
    assert_int_equal(survived > 0, topology.auto_accum);
}

static void any_one_allocation_may_fail(void **state) {
    (void)state;
    refuse_each_allocation((rk_topology){.dp = 2, .pp = 2, .dev = 2, .accum = 2, .batch = 5},
                           (variation){0});
    refuse_each_allocation((rk_topology){.dp = 2, .pp = 2, .schedule = RK_INTERLEAVED, .batch = 3},
                           (variation){.synchronized = true});
    refuse_each_allocation((rk_topology){.dp = 2, .dev = 2, .auto_accum = true, .batch = 5},
                           (variation){.lasting_copies = true});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_budget_gives_the_result_or_runs_out_cleanly),
        cmocka_unit_test(any_one_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
