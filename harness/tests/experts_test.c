// Mixtures of experts, spread over ranks, match the reference's dense ones.
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"

enum { LENGTH = 8, DIM = 6, EXPERTS = 12 };

// The low bits of the seed choose the options, so that a run of seeds has all their combinations.
static rk_module *mixture_for(rk_context *ctx, uint64_t seed, rk_rng *rng) {
    rk_mixture_options options = {
        .dim = DIM,
        .hidden = 4,
        .experts = EXPERTS,
        .top_k = 1 + rk_rng_below(rng, 3),
        .capacity_factor = seed & 1 ? 1.25 : 0,
        .aux_loss_weight = seed & 2 ? 0.5 : 0,
        .bias_rate = seed & 4 ? 0.02 : 0,
    };
    options.normalize = options.top_k > 1 && rk_rng_below(rng, 2);
    rk_module *layer = rk_mixture(ctx, options);
    if (rk_rng_below(rng, 5) == 0)
        rk_freeze(ctx, rk_child(ctx, layer, rk_rng_below(rng, 2) ? "experts" : "router"));
    return rk_rng_below(rng, 2) ? layer : rk_recomputed(layer);
}

// The settings are the topology to resume on, if any.
static void set_up_two_mixtures(rk_context *ctx, rk_scenario *scenario) {
    rk_rng rng = rk_rng_for(scenario->seed, "model");
    rk_module *first = mixture_for(ctx, scenario->seed, &rng);
    rk_module *second = mixture_for(ctx, scenario->seed + 3, &rng);
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, DIM, true), rk_skip_layer(ctx, RK_PUSH_SKIP), first,
                      rk_skip_layer(ctx, RK_ADD_SKIP), rk_layernorm(ctx, DIM, 1e-5), second,
                      rk_linear(ctx, DIM, 2, true));
    scenario->recipe.clip_norm = 0.05; // so low that every step depends on the norm
    scenario->recipe.ddp.bucket_bytes = 64 << rk_rng_below(&rng, 8);
    scenario->input = RK_SHAPE(LENGTH, 3);
    scenario->target = RK_SHAPE(LENGTH, 2);
    scenario->evaluates = true;
    scenario->resume.topology = rk_test_settings(scenario);
    scenario->resume.after = scenario->resume.topology ? 2 : 0;
}

static void change_nothing(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx, (void)scenario;
}

static const rk_case two_mixtures = {
    .name = "two-mixtures",
    .finding = RK_ERROR,
    .predict = rk_test_never_shows,
    .batch = 6,
    .setup = set_up_two_mixtures,
    .mistake = change_nothing,
};

static void assert_matches(const char *topology, int seed, const rk_topology *resumed_on) {
    assert_true(rk_test_passes_unless_skipped(
        (rk_test_cell){&two_mixtures, topology, RK_FIXED, .seed = seed, .settings = resumed_on}));
}

// With one row, all ranks but the first have no tokens, and several get none.
static void every_option_matches_on_every_kind_of_mix(void **state) {
    (void)state;
    static const char *const topologies[] = {
        "dp=1",
        "dp=2,accum=auto",
        "dp=4,ep=4,accum=2",
        "dp=12,ep=12,batch=1",
        "dp=6,ep=2,tp=2",
        "dp=3,ep=3,tp=4,sp=1",
        "dp=2,ep=2,tp=3,sp=1",
        "dp=2,ep=2,pp=3,accum=3,schedule=interleaved",
        "dp=4,ep=2,zero=1",
        "dp=6,ep=2,zero=2,accum=2,tp=2",
        "dp=4,ep=2,zero=3,pp=2",
        "dp=12,ep=2,zero=3,shard=3",
        "dp=4,ep=4,zero=1,shard=2",
        "dp=2,ep=2,cp=2",
        "dp=2,ep=2,cp=2,tp=2,sp=1,zero=2",
        "dp=2,ep=2,cp=3",
        "dp=4,ep=2,dtype=bf16,zero=3",
        "dp=4,ep=4,dtype=f16,tp=2",
    };
    int rounds = rk_test_rounds(2);
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        for (int round = 0; round < rounds; round++)
            assert_matches(topologies[i], i + round, NULL);
}

static void a_checkpoint_resumes_on_another_ep(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {"dp=4,ep=4", "dp=4,ep=2,zero=3"},
        {"dp=2,ep=2,tp=2,zero=1", "dp=4,ep=4"},
        {"dp=4", "dp=2,ep=2,pp=2"},
    };
    for (int i = 0; i < RK_LENGTH(pairs); i++) {
        rk_topology after;
        rk_error error;
        assert_int_equal(rk_parse_topology(pairs[i][1], &after, &error), RK_OK);
        after.batch = two_mixtures.batch;
        assert_matches(pairs[i][0], 4 + i, &after);
    }
}

static void a_mix_that_cannot_work_is_refused_with_its_reason(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"dp=5,ep=5", "ep=5 must divide the 12 experts of mixture '2'"},
        {"dp=2,ep=2,accum=auto", "accum=auto cannot retry under ep"},
        {"dp=2,ep=2,dev=2", "one device per rank"},
        {"dev=2", "counts the tokens of one device"},
    };
    for (int i = 0; i < RK_LENGTH(refusals); i++) {
        rk_outcome outcome =
            rk_test_play((rk_test_cell){&two_mixtures, refusals[i][0], RK_FIXED, .seed = 0});
        assert_mentions(outcome.reason, refusals[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_option_matches_on_every_kind_of_mix),
        cmocka_unit_test(a_checkpoint_resumes_on_another_ep),
        cmocka_unit_test(a_mix_that_cannot_work_is_refused_with_its_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
