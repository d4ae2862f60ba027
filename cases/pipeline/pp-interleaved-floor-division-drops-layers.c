#include "harness/case/case.h"

enum { LAYERS = 10, CHUNK_LAYERS = 2, WIDTH = 4 };

// An interleaved run asks for chunks of two layers. If refused, it leaves the cut to the trainer.
static rk_status run(rk_context *ctx, const rk_scenario *scenario) {
    rk_scenario placed = *scenario;
    if (scenario->topology->pp > 1 && scenario->topology->schedule == RK_INTERLEAVED) {
        placed.recipe.graph =
            rk_graph_of_equal_chunks(ctx, scenario->recipe.model, scenario->topology->pp,
                                     CHUNK_LAYERS, &scenario->recipe.steps.pipeline);
        rk_recover(ctx, RK_REFUSED);
    }
    return rk_train_scenario(ctx, &placed);
}

// The layers are all alike in shape, so the model runs without any of them.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] =
            RK_SEQUENTIAL(ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, WIDTH, WIDTH, true),
                          rk_tanh_layer(ctx), rk_skip_layer(ctx, RK_ADD_SKIP));
    scenario->recipe.model = rk_sequential(ctx, layers, LAYERS);
    scenario->recipe.optimizer = rk_sgd(0.01, 0.9);
    scenario->input = scenario->target = RK_SHAPE(WIDTH);
    scenario->run = run;
}

static bool each_divides_the_total(int layers, int ranks, int chunk_layers) {
    return layers % ranks == 0 && layers % chunk_layers == 0;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.pipeline.chunks_fit = each_divides_the_total;
}

// Two ranks have five layers each, and build two chunks of two.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->pp == 1 || topology->schedule != RK_INTERLEAVED)
        return rk_hides("only an interleaved pipeline cuts the model into chunks");
    if (topology->pp == LAYERS / CHUNK_LAYERS)
        return rk_hides("five ranks have one whole chunk each, so no layer is left over");
    if (topology->pp > LAYERS / CHUNK_LAYERS)
        return rk_hides("a rank's share is less than one chunk, which is always refused, so the "
                        "trainer cuts the layers in its own way");
    return rk_shows_unless(topology->pp != 2, "even the weaker check refuses 10 layers on this "
                                              "many ranks, so the trainer cuts them unequally");
}

RK_CASE({
    .name = "pp-interleaved-floor-division-drops-layers",
    .family = "pipeline",
    .summary = "Layers that don't fill a chunk are never built, and a smaller model trains",
    .source = "https://github.com/NVIDIA/Megatron-LM/issues/468",
    .origin = RK_REPORTED,
    .seen_as =
        "A model of 80 layers on 16 pipeline ranks, with the interleaved schedule, passed every "
        "check of its arguments and trained without an error. It really had 64 layers.",
    .mechanism = "The layer count is checked against the number of ranks and against the length "
                 "of a chunk, but not against their product. Two integer divisions then turn a "
                 "rank's share into chunks, and lose the remainder. Here 8 layers of 10 train.",
    .fix = "Refuse a layer count unless the ranks times the length of a chunk divide it.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .topologies = {"pp=2,schedule=interleaved", "dp=2,pp=2,accum=2,schedule=interleaved",
                   "pp=5,accum=2,schedule=interleaved", "pp=3,schedule=interleaved", "pp=2"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
