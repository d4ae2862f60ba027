#include "harness/case/case.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_axial_position(ctx, 2, 3, 4), rk_tanh_layer(ctx),
                                           rk_linear(ctx, 4, 2, true));
    scenario->input = RK_SHAPE(6, 4);
    scenario->target = RK_SHAPE(6, 2);
}

// The layer's own forward, but for how the list's length is found: from the registry, which on a
// replica is empty. The sum of no tables is then no tensor at all.
static rk_tensor *sum_registered_tables(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_module *tables = rk_child(ctx, self, "weights");
    rk_tensor *grid = NULL;
    for (int i = 0; i < rk_registered_parameters(tables); i++) {
        rk_tensor *table = rk_parameter_list_at(ctx, tables, i);
        grid = grid ? rk_add(ctx, grid, table) : table;
    }
    return rk_add_positions(ctx, x, grid);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "0")->forward = sum_registered_tables;
}

// Even a single row runs on a replica.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        topology->dev == 1,
        "with one device per process the module itself runs, and its parameters are registered");
}

RK_CASE({
    .name = "replica-parameter-list-empty",
    .family = "data-parallel-replication",
    .summary = "A parameter list looks empty on every DataParallel replica",
    .source = "https://github.com/lucidrains/sinkhorn-transformer/issues/17",
    .origin = RK_REPORTED,
    .seen_as = "Wrapping the model in torch.nn.DataParallel made its first forward fail in "
               "AxialPositionalEncoding, which keeps its weights in a ParameterList: \"TypeError: "
               "Caught TypeError in replica 0 on device 0.\"",
    .mechanism =
        "A replica's weights are derived from the original's, so they are set as plain "
        "attributes and its registry of parameters stays empty. The list container took its "
        "length from that registry. An axial position layer that sums its list of tables gets "
        "the sum of nothing, and fails to slice it, on the first device too.",
    .fix = "Let the list keep its own length, and fetch its entries by name.",
    .finding = RK_ERROR,
    .mentions = "no table of positions",
    .predict = predict,
    .topologies = {"dev=2", "dev=2,batch=1", "dp=2", "dp=1"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
