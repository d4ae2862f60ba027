#include "cases/sync-batchnorm/normalized_classifier.h"

void rk_classifier_setup_with(rk_context *ctx, rk_scenario *scenario,
                              rk_batchnorm_options options) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 4, 4, true), rk_batchnorm(ctx, options),
                      rk_tanh_layer(ctx), rk_flatten(ctx), rk_linear(ctx, 12, 5, true));
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->input = RK_SHAPE(3, 4);
    scenario->classes = 5;
    scenario->evaluates = true;
}

void rk_classifier_setup(rk_context *ctx, rk_scenario *scenario) {
    rk_classifier_setup_with(ctx, scenario, RK_BATCHNORM_OPTIONS(3, true));
}

// Shards of one size are cut alike, and shards of two sizes differ in some microbatch.
bool rk_has_uneven_peers(const rk_topology *topology, int leaders) {
    rk_range batch = {.count = topology->batch};
    for (int index = 0; index < topology->dp; index++) {
        int leader = rk_bn_leader(topology, index);
        if (leader < leaders &&
            rk_cut(batch, topology->dp, index).count != rk_cut(batch, topology->dp, leader).count)
            return true;
    }
    return false;
}

bool rk_shares_statistics(const rk_topology *topology) {
    for (int index = 0; index < topology->dp; index++)
        if (rk_bn_leader(topology, index) != index)
            return true;
    return false;
}
