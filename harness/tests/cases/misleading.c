// A case for `shrink`, whose prediction is of no help.
#include "harness/tests/cases/test_case.h"

// The documented error needs three ranks and an odd seed. One rank has another error, and two hang.
static void fail_in_many_ways(rk_context *ctx, rk_scenario *scenario) {
    int ranks = ctx->world->size;
    if (ranks == 1)
        rk_fail(ctx, RK_ASSERTION, "too lonely");
    if (ranks == 2)
        rk_receive(ctx, ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 0), 1 - ctx->rank);
    if (ranks > 2 && scenario->seed % 2 == 1)
        rk_fail(ctx, RK_ASSERTION, "an odd crowd");
}

static rk_prediction never_shows(const rk_topology *topology) {
    return topology->pp > 1 ? rk_skip("no pipelines here") : rk_shows_if(false);
}

RK_TEST_CASE("misleads", .family = "misleading", .finding = RK_ERROR, .mentions = "odd crowd",
             .predict = never_shows, .topologies = {"dp=5"}, .batch = 5,
             .setup = rk_test_set_up_one_layer, .mistake = fail_in_many_ways);
