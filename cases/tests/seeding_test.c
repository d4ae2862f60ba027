// The cases about seeding must object to their bugs, and to no correct seeding.
#include <stdlib.h>

#include "cases/sampler-rng/any_masks.h"
#include "harness/tests/cells.h"

typedef rk_rng (*seeding)(const rk_scenario *scenario, int rank);
typedef enum { CLEAN, FLAGGED } expectation;

static rk_rng hashed_with_the_replica(const rk_scenario *scenario, int rank) {
    return rk_rng_for(rk_random_bits(scenario->seed, rk_dp_index(scenario->topology, rank)), "own");
}

static rk_rng one_stream_cut_among_replicas(const rk_scenario *scenario, int rank) {
    return (rk_rng){.key = 1234, .counter = (uint64_t)rk_dp_index(scenario->topology, rank) << 40};
}

static rk_rng another_seed_for_all(const rk_scenario *scenario, int rank) {
    (void)rank;
    return rk_rng_for(scenario->seed + 1234, "shared");
}

static rk_rng a_seed_for_each_rank(const rk_scenario *scenario, int rank) {
    return rk_rng_for(scenario->seed + rank, "own");
}

static rk_status seed_and_train(rk_context *ctx, const rk_scenario *scenario) {
    const seeding *seed = rk_test_settings(scenario);
    *(rk_rng *)scenario->state = (*seed)(scenario, ctx->rank);
    return rk_train_with_any_masks(ctx, scenario);
}

static void use_the_tests_seeding(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->run = seed_and_train;
}

// The test's own seeding takes the place of the case's mistake, so the reference knows nothing of
// it.
static void expect_with(expectation wanted, const char *name, const char *topology,
                        void (*reseed)(rk_context *, rk_scenario *), const void *settings) {
    rk_case_list cases;
    rk_error error;
    assert_int_equal(rk_select_cases(&(rk_catalogue){0}, &name, 1, &cases, &error), RK_OK);
    rk_case subject = *cases.items[0];
    free(cases.items);
    subject.mistake = reseed;
    subject.predict = wanted == FLAGGED ? rk_test_always_shows : rk_test_never_shows;
    for (int i = 0; i < rk_test_rounds(3); i++)
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&subject, topology, RK_FAULTY, .seed = i, .settings = settings}));
}

static void expect(expectation wanted, const char *name, const char *topology, seeding seed) {
    expect_with(wanted, name, topology, use_the_tests_seeding, &seed);
}

static void replicas_may_have_any_masks_that_differ(void **state) {
    (void)state;
    const char *name = "identical-dropout-masks-on-all-ranks";
    static const char *const topologies[] = {"dp=2", "dp=3,pp=2,accum=2"};
    for (int i = 0; i < RK_LENGTH(topologies); i++) {
        expect(CLEAN, name, topologies[i], hashed_with_the_replica);
        expect(CLEAN, name, topologies[i], one_stream_cut_among_replicas);
        expect(CLEAN, name, topologies[i], a_seed_for_each_rank);
        expect(FLAGGED, name, topologies[i], another_seed_for_all);
    }
    expect(CLEAN, name, "dp=1", another_seed_for_all);
}

static void tensor_parallel_peers_may_have_any_masks_that_agree(void **state) {
    (void)state;
    const char *name = "tp-dropout-rng-advanced-by-loader-on-rank0";
    static const char *const topologies[] = {"tp=2", "dp=2,pp=2,tp=3,zero=1"};
    for (int i = 0; i < RK_LENGTH(topologies); i++) {
        expect(CLEAN, name, topologies[i], hashed_with_the_replica);
        expect(CLEAN, name, topologies[i], one_stream_cut_among_replicas);
        expect(FLAGGED, name, topologies[i], a_seed_for_each_rank);
    }
    expect(CLEAN, name, "tp=2", another_seed_for_all);
    expect(CLEAN, name, "dp=2", a_seed_for_each_rank);
}

static void begin_with_another_shared_seed(rk_sampler *sampler) {
    sampler->sampling.seed = 1234;
    rk_default_sampler_steps.begin_pass(sampler);
}

static void shuffle_in_another_order(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->recipe.steps.sampler.begin_pass = begin_with_another_shared_seed;
}

static void replicas_may_have_any_order_that_they_share(void **state) {
    (void)state;
    const char *name = "sampler-shuffled-with-rank-specific-seed";
    expect_with(CLEAN, name, "dp=2", shuffle_in_another_order, NULL);
    expect_with(CLEAN, name, "dp=3,pp=2,batch=5", shuffle_in_another_order, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replicas_may_have_any_masks_that_differ),
        cmocka_unit_test(tensor_parallel_peers_may_have_any_masks_that_agree),
        cmocka_unit_test(replicas_may_have_any_order_that_they_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
