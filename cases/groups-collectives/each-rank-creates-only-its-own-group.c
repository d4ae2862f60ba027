#include "harness/case/case.h"

// Ranks 0 and 1 are a pair, and so on. In an odd world, the last is left by itself.
static rk_range pair_of(int rank, int world) {
    int first = rank - rank % 2;
    return (rk_range){first, first + 1 < world ? 2 : 1};
}

static rk_group *create_pair_of(rk_context *ctx, int rank) {
    rk_range pair = pair_of(rank, ctx->world->size);
    const int members[] = {(int)pair.first, (int)pair.first + 1};
    return rk_new_group(ctx, members, (int)pair.count);
}

// A row for each rank.
static rk_tensor *all_rows(rk_context *ctx, const rk_scenario *scenario) {
    rk_rng rng = rk_rng_for(scenario->seed, "rows");
    return rk_uniform(ctx, ctx->device, RK_F32, RK_SHAPE(rk_world_size(scenario->topology), 4),
                      &rng, -1, 1);
}

static rk_status sum_within(rk_context *ctx, const rk_scenario *scenario, rk_group *pair) {
    rk_tensor *row = rk_slice(ctx, all_rows(ctx, scenario), 0, ctx->rank, 1);
    rk_all_reduce(ctx, pair, row, RK_SUM);
    return rk_observe_rows(ctx, "sums", row, ctx->rank);
}

static rk_status create_every_pair(rk_context *ctx, const rk_scenario *scenario) {
    rk_group *own = NULL;
    for (int rank = 0; rank < ctx->world->size; rank += 2) {
        rk_group *pair = create_pair_of(ctx, rank);
        own = pair ? pair : own;
    }
    return sum_within(ctx, scenario, own);
}

static rk_status sum_rows_in_pairs(rk_context *ctx, const rk_scenario *scenario) {
    int world = rk_world_size(scenario->topology);
    rk_tensor *rows = all_rows(ctx, scenario);
    rk_tensor **sums = RK_NEW(ctx, rk_tensor *, world);
    for (int rank = 0; sums && rank < world; rank++) {
        rk_range pair = pair_of(rank, world);
        sums[rank] = rk_sum_to(ctx, rk_slice(ctx, rows, 0, pair.first, pair.count), RK_SHAPE(1, 4));
    }
    return rk_observe(ctx, "sums", rk_concat(ctx, sums, world, 0));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = create_every_pair;
    scenario->reference = sum_rows_in_pairs;
}

// Each rank's first call is for another group, and they all take it for group #1.
static rk_status create_own_pair(rk_context *ctx, const rk_scenario *scenario) {
    return sum_within(ctx, scenario, create_pair_of(ctx, ctx->rank));
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = create_own_pair;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        rk_world_size(topology) <= 2,
        "up to two ranks make a single group, so a rank's own group is every group");
}

RK_CASE({
    .name = "each-rank-creates-only-its-own-group",
    .family = "groups-collectives",
    .summary = "Each rank calls new_group once, for the group that it belongs to",
    .source = "https://github.com/pytorch/pytorch/issues/25390",
    .origin = RK_REPORTED,
    .seen_as = "When a script split four ranks into pairs with dist.new_group(), it either hung or "
               "failed with an error that the report gives as ConnectionRefused.",
    .mechanism =
        "The members of a new group find each other under a name that counts the process's calls "
        "of new_group, so every rank has to make every call. The script splits the ranks into "
        "pairs, and each asks for its own pair only. All the pairs get the same name, and several "
        "ranks claim each place in it. Under PyTorch, some meet the wrong partner and others "
        "none. This runtime compares the lists before it connects anyone.",
    .fix = "Create all the groups on all the ranks, in one order, and let each keep its own.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "differs in members",
    .predict = predict,
    .topologies = {"dp=3", "dp=4", "dp=3,pp=2", "dp=2", "dp=1"},
    .batch = 1,
    .setup = setup,
    .mistake = mistake,
});
