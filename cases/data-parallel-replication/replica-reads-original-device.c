#include "harness/case/case.h"

static rk_tensor *add_tables_of(rk_context *ctx, const rk_module *owner, rk_tensor *x) {
    rk_tensor *grid =
        rk_add(ctx, rk_tensor_of(ctx, owner, "rows"), rk_tensor_of(ctx, owner, "columns"));
    return rk_add_positions(ctx, x, grid);
}

static rk_tensor *read_own_tables(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return add_tables_of(ctx, self, x);
}

// An axial position layer that avoids a parameter list by registering its tables directly.
static rk_module *position_layer(rk_context *ctx) {
    rk_module *layer = rk_module_new(ctx, "position", read_own_tables, NULL);
    if (layer)
        layer->state = layer; // a plain helper that points at the layer
    rk_add_parameter(ctx, layer, "rows", RK_SHAPE(2, 1, 4), 0, 1);
    rk_add_parameter(ctx, layer, "columns", RK_SHAPE(1, 3, 4), 0, 1);
    return layer;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, position_layer(ctx), rk_tanh_layer(ctx), rk_linear(ctx, 4, 2, true));
    scenario->input = RK_SHAPE(6, 4);
    scenario->target = RK_SHAPE(6, 2);
}

// Replicas share a module's state, so on each of them it still points at the original.
static rk_tensor *read_tables_through_helper(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_module *owner = self->state;
    return add_tables_of(ctx, owner, x);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "0")->forward = read_tables_through_helper;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dev == 1)
        return rk_hides("with one device per process nothing is replicated, so the original is the "
                        "module that runs");
    return rk_shows_unless(
        rk_largest_microbatch(topology) <= 1,
        "one row starts only the first replica, which is on the original's device");
}

RK_CASE({
    .name = "replica-reads-original-device",
    .family = "data-parallel-replication",
    .summary = "Replicas read the original's weights, on device 0, through a shared helper",
    .source = "https://github.com/lucidrains/sinkhorn-transformer/issues/17",
    .origin = RK_REPORTED,
    .seen_as = "After a first fix for DataParallel, the example with a batch of 1 passed. A script "
               "with a batch of 4 then failed in replica 1 on device 1 with a device mismatch, "
               "because the positional embedding's weights were still on device 0.",
    .mechanism =
        "To get round an empty parameter list, the layer registers its tables itself and reads "
        "them through a plain helper that points at it. Replication copies modules and shares "
        "everything else, so every replica's helper leads to the original. The second replica "
        "adds tables on device 0 to rows on device 1. With a batch of one there is no second "
        "replica, and the workaround seems to work.",
    .fix = "Look the tables up by name on the module that is running.",
    .finding = RK_ERROR,
    .mentions = "on device 1 and another on device 0",
    .predict = predict,
    .topologies = {"dev=2", "dp=2,dev=2", "dp=2", "dev=2,batch=1"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
