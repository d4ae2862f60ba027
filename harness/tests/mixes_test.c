// Random models, trained on random mixes of all topology keys, match the reference.
#include <string.h>

#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "harness/tests/topologies.h"
#include "runtime/nn/recompute.h"

enum { TOKENS = 12, LENGTH = 4, DIM = 12, MOST_LAYERS = 32 };

typedef struct {
    rk_module *items[MOST_LAYERS];
    int count;
} layer_list;

static void add(layer_list *layers, rk_module *layer) {
    layers->items[layers->count++] = layer;
}

static rk_module *random_mixture(rk_context *ctx, int hidden, rk_rng *rng) {
    rk_mixture_options options = {.dim = DIM, .hidden = hidden, .experts = 4};
    options.experts += 2 * rk_rng_below(rng, 2);
    options.top_k = 1 + rk_rng_below(rng, 2);
    options.normalize = options.top_k > 1 && rk_rng_below(rng, 2);
    options.capacity_factor = 1.25 * rk_rng_below(rng, 2);
    options.aux_loss_weight = 0.1 * rk_rng_below(rng, 2);
    options.bias_rate = 0.01 * rk_rng_below(rng, 2);
    return rk_mixture(ctx, options);
}

static rk_module *random_mixer(rk_context *ctx, rk_rng *rng) {
    int hidden = 10 + 2 * rk_rng_below(rng, 2); // the first does not divide by 3 or 4
    switch (rk_rng_below(rng, 5)) {
    case 0:
        return rk_attention(ctx, DIM, 2 + rk_rng_below(rng, 3), true);
    case 1:
        return rk_gated_mlp(ctx, DIM, hidden, true);
    case 2:
        return rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(LENGTH, rk_rng_below(rng, 2)));
    case 3:
        return random_mixture(ctx, hidden, rng);
    default:
        return RK_SEQUENTIAL(ctx, rk_linear(ctx, DIM, hidden, true), rk_gelu_layer(ctx),
                             rk_dropout(ctx, 0.25), rk_linear(ctx, hidden, DIM, true));
    }
}

static void add_residual_block(rk_context *ctx, layer_list *layers, rk_rng *rng) {
    rk_module *mixer = random_mixer(ctx, rng);
    if (rk_rng_below(rng, 6) == 0)
        rk_freeze(ctx, mixer);
    add(layers, rk_skip_layer(ctx, RK_PUSH_SKIP));
    add(layers, rk_layernorm(ctx, DIM, 1e-5));
    add(layers, rk_rng_below(rng, 3) ? mixer : rk_recomputed(mixer));
    add(layers, rk_dropout(ctx, 0.1 * rk_rng_below(rng, 2)));
    add(layers, rk_skip_layer(ctx, RK_ADD_SKIP));
}

static rk_batch random_tokens(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_batch batch = rk_random_batch(ctx, scenario, step);
    batch.x = rk_random_batch(ctx, scenario, step + scenario->steps).y;
    rk_fill(ctx, rk_alias(ctx, batch.y, 1, RK_SHAPE(2)), RK_IGNORED_INDEX);
    return batch;
}

static void set_up_random_model(rk_context *ctx, rk_scenario *scenario) {
    rk_rng rng = rk_rng_for(scenario->seed, "model");
    layer_list layers = {0};
    add(&layers, rk_embedding(ctx, TOKENS, DIM));
    for (int blocks = 1 + rk_rng_below(&rng, 2); blocks > 0; blocks--)
        add_residual_block(ctx, &layers, &rng);
    rk_module *head = rk_linear(ctx, DIM, TOKENS, rk_rng_below(&rng, 2));
    if (rk_rng_below(&rng, 2))
        rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(layers.items[0], "weight"));
    add(&layers, head);

    rk_recipe *recipe = &scenario->recipe;
    recipe->model = rk_sequential(ctx, layers.items, layers.count);
    recipe->cp_method = (rk_cp_method)rk_rng_below(&rng, 3);
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->label_smoothing = 0.1 * rk_rng_below(&rng, 2);
    recipe->clip_norm = 0.5 * rk_rng_below(&rng, 2);
    recipe->rate = (rk_rate_schedule){RK_COSINE_DECAY, .warm_up = 1, .updates = 4};
    recipe->ddp.bucket_bytes = 64 << rk_rng_below(&rng, 8);
    if (rk_rng_below(&rng, 2)) {
        recipe->optimizer = rk_adamw(0.01);
        recipe->optimizer.epsilon = 1e-2; // or too many tolerances would be too wide to count
    }
    scenario->input = scenario->target = RK_SHAPE(LENGTH);
    scenario->classes = TOKENS;
    scenario->make_batch = random_tokens;
    scenario->resume.after = rk_rng_below(&rng, 3);
}

static void change_nothing(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx, (void)scenario;
}

static const rk_case random_model = {
    .name = "random-model",
    .finding = RK_ERROR,
    .predict = rk_test_never_shows,
    .covers = RK_KEY_MEM,
    .batch = 6,
    .setup = set_up_random_model,
    .mistake = change_nothing,
};

// Only these keys conflict with others, or with the model.
static void assert_is_refused_by_right(const rk_topology *topology, const char *reason) {
    if (!(topology->dev > 1 && strstr(reason, "dev")) &&
        !(topology->auto_accum && strstr(reason, "accum=auto")) &&
        !(topology->ep > 2 && strstr(reason, "must divide the")))
        fail_msg("%s was refused: %s", rk_format_topology(topology).text, reason);
}

static void every_mix_matches_or_is_refused_with_a_reason(void **state) {
    (void)state;
    int rounds = rk_test_rounds(60);
    int trained = 0;
    rk_rng rng = rk_rng_for(0, "mixes");
    for (int seed = 0; seed < rounds; seed++) {
        // A case with batches of its own cannot restart on other ranks.
        rk_topology topology = rk_test_random_topology(&rng, ~(unsigned)RK_KEY_RESTART);
        topology.mem = seed % 4 || topology.auto_accum ? 0 : 1 << 20;
        rk_topology_text text = rk_format_topology(&topology);
        rk_test_cell cell = {&random_model, text.text, RK_FIXED, .seed = seed};
        if (rk_test_passes_unless_skipped(cell))
            trained++;
        else
            assert_is_refused_by_right(&topology, rk_test_play(cell).reason);
    }
    assert_in_range(trained, rounds / 2, rounds - 1);
}

// Each has groups of three or more that repeat another group's sums, which `sim` takes in another
// order.
static void copies_stay_equal_though_different_groups_sum_them(void **state) {
    (void)state;
    static const char *const topologies[] = {
        "dp=3,tp=2",
        "dp=4,tp=2,zero=2",
        "dp=3,tp=2,zero=3",
        "dp=2,tp=4,sp=1",
        "dp=3,pp=3,tp=4,sp=1,dtype=bf16",
    };
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        for (int seed = 0; seed < 3; seed++)
            assert_true(rk_test_passes_unless_skipped(
                (rk_test_cell){&random_model, topologies[i], RK_FIXED, .seed = seed}));
}

static void float16_matches_with_far_more_ranks_than_rows(void **state) {
    (void)state;
    static const char *const topologies[] = {
        "dp=16,batch=2,dtype=f16",
        "dp=64,batch=1,zero=1,dtype=f16",
        "dp=1024,batch=2,dtype=f16",
    };
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&random_model, topologies[i], RK_FIXED, .seed = 0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mix_matches_or_is_refused_with_a_reason),
        cmocka_unit_test(copies_stay_equal_though_different_groups_sum_them),
        cmocka_unit_test(float16_matches_with_far_more_ranks_than_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
