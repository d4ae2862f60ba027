#include "harness/case/case.h"
#include "runtime/nn/spectral.h"

typedef struct {
    rk_forward forward; // the layer's own
    const rk_topology *topology;
} repeated_layer;

// The layer iterates once a call, and a rank calls it once a microbatch. So does the reference,
// and it takes each row from the call that the row belongs to.
static rk_tensor *call_once_a_microbatch(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const repeated_layer *layer = self->state;
    const rk_topology *topology = layer->topology;
    int count = topology->dp * topology->accum;
    rk_tensor **pieces = RK_NEW(ctx, rk_tensor *, count);
    for (int microbatch = 0; microbatch < topology->accum && pieces; microbatch++) {
        rk_tensor *y = layer->forward(ctx, self, x);
        for (int index = 0; index < topology->dp; index++) {
            rk_range rows = rk_microbatch_rows(topology, index, microbatch);
            pieces[index * topology->accum + microbatch] =
                rk_slice(ctx, y, 0, rows.first, rows.count);
        }
    }
    return rk_concat(ctx, pieces, count, 0);
}

static rk_status train_plainly(rk_context *ctx, const rk_scenario *scenario) {
    rk_module *layer = rk_child(ctx, scenario->recipe.model, "0");
    if (!layer)
        return rk_status_of(ctx);
    repeated_layer repeated = {layer->forward, scenario->topology};
    layer->state = RK_COPY_OF(ctx, repeated);
    layer->forward = call_once_a_microbatch;
    return rk_train_plainly(ctx, scenario);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_spectral_linear(ctx, 12, 16), rk_tanh_layer(ctx),
                                           rk_linear(ctx, 16, 3, true));
    scenario->input = RK_SHAPE(12);
    scenario->target = RK_SHAPE(3);
    scenario->reference = train_plainly;
}

// The layer's own forward, but it points the module at the new vector instead of copying that
// into the old one. On a replica, `self` lasts for this call only.
static rk_tensor *rebind_the_vector(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_singular_vectors vectors = rk_power_iteration(ctx, self);
    if (self->training && vectors.u)
        rk_hold(&rk_find_slot(self, "weight_u")->tensor, vectors.u);
    return rk_apply_spectral(ctx, self, vectors, x);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "0")->forward = rebind_the_vector;
}

// Even the first device runs a replica.
static rk_prediction predict(const rk_topology *topology) {
    if (topology->dev > 1 && rk_microbatch_rows(topology, 0, topology->accum - 1).count == 0)
        return rk_cannot_tell(
            "an empty microbatch runs on the original, whose vector then moves and may catch up");
    return rk_shows_unless(
        topology->dev == 1,
        "with one device per process the module itself runs, so it keeps the new vector");
}

RK_CASE({
    .name = "replica-state-rebind-is-discarded",
    .family = "data-parallel-replication",
    .summary = "Spectral norm stores its new vector on a replica, which is thrown away",
    .source = "https://github.com/pytorch/pytorch/issues/11476",
    .origin = RK_REPORTED,
    .seen_as = "A model with spectral_norm trained well on a single GPU, and did not converge "
               "under DataParallel on several.",
    .mechanism =
        "Spectral norm refines a singular vector a little in each forward, and saved it by setting "
        "an attribute of the module. Under DataParallel that module is a copy made for the call, "
        "on the first device too. The original keeps its random vector for ever, the weight is "
        "divided by a poor estimate of its norm, and training that converged on one GPU does not.",
    .fix = "Update the vector in place: the first replica shares its memory with the original.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .topologies = {"dev=2", "dev=2,batch=1", "dp=2,dev=2,accum=2", "dp=2,accum=2", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
