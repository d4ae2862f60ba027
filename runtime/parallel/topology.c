#include "runtime/parallel/topology.h"

static int at_least_one(int count) {
    return count > 1 ? count : 1;
}

int rk_world_size(const rk_topology *topology) {
    return topology->dp * topology->pp * topology->tp * at_least_one(topology->cp);
}

int rk_dp_index(const rk_topology *topology, int rank) {
    return rank / topology->tp % topology->dp;
}

int rk_bn_leader(const rk_topology *topology, int dp_index) {
    if (topology->bn == RK_BN_LISTED)
        return topology->listed_leaders[dp_index];
    return topology->bn ? dp_index - dp_index % topology->bn : 0;
}

void rk_set_bn_leader(rk_topology *topology, int dp_index, int leader) {
    topology->bn = RK_BN_LISTED;
    topology->listed_leaders[dp_index] = (uint16_t)leader;
}

int rk_bn_size(const rk_topology *topology, int dp_index) {
    int leader = rk_bn_leader(topology, dp_index);
    int rest = topology->dp - leader;
    if (topology->bn != RK_BN_LISTED)
        return topology->bn && topology->bn < rest ? topology->bn : rest;
    int size = 0;
    for (int index = leader; index < topology->dp; index++)
        size += topology->listed_leaders[index] == leader;
    return size;
}

rk_job rk_job_for(const rk_topology *topology) {
    return (rk_job){
        .world_size = rk_world_size(topology),
        .devices = topology->dev,
        .budget = topology->mem,
        .eager = topology->eager,
    };
}

rk_range rk_cut(rk_range whole, int pieces, int index) {
    int64_t each = whole.count / pieces;
    int64_t spare = whole.count % pieces;
    return (rk_range){
        .first = whole.first + index * each + (index < spare ? index : spare),
        .count = each + (index < spare),
    };
}

rk_range rk_microbatch_rows(const rk_topology *topology, int dp_index, int microbatch) {
    rk_range shard = rk_cut((rk_range){.count = topology->batch}, topology->dp, dp_index);
    return rk_cut(shard, topology->accum, microbatch);
}

int64_t rk_largest_microbatch(const rk_topology *topology) {
    return rk_microbatch_rows(topology, 0, 0).count;
}

// The ranks that differ from this one along one axis alone.
static rk_group *group_along(rk_context *ctx, const char *axis, int stride, int size) {
    return rk_strided_group(ctx, axis, ctx->rank - ctx->rank / stride % size * stride, stride,
                            size);
}

static rk_group *bn_group(rk_context *ctx, const rk_topology *topology, const rk_group *dp) {
    int leader = rk_bn_leader(topology, dp->index);
    if (topology->bn != RK_BN_LISTED)
        return rk_strided_group(ctx, "bn", dp->members[leader], topology->tp,
                                rk_bn_size(topology, leader));
    int members[RK_MAX_LISTED_RANKS];
    int size = 0;
    for (int index = leader; index < topology->dp; index++)
        if (topology->listed_leaders[index] == leader)
            members[size++] = dp->members[index];
    return rk_group_of(ctx, "bn", members, size);
}

// Copies of a tensor must have the same bits, though each may be summed in another group. The ranks
// of a tp group each reduce their replicated tensors in a dp and a bn group of their own. Every
// data-parallel replica then repeats the same sums over tp and over pp. The activations' sums
// differ between replicas anyway, so the tp group itself is left to the backend's fastest order.
static void order_repeated_sums(rk_context *ctx, const rk_topology *topology, rk_grid *grid) {
    grid->tp_sums = grid->gradients->size > 1 && topology->tp > 2
                        ? group_along(ctx, "tp-sums", 1, topology->tp)
                        : grid->tp;
    if (rk_failed(ctx))
        return;
    grid->tp_sums->has_ordered_sums = grid->tp_sums != grid->tp;
    grid->dp->has_ordered_sums = grid->bn->has_ordered_sums = topology->tp > 1;
    grid->gradients->has_ordered_sums = grid->cp->has_ordered_sums = topology->tp > 1;
    grid->expert_replicas->has_ordered_sums = topology->tp > 1;
    if (grid->cp->size > 1) // its ranks all repeat the layers that need whole sequences
        grid->tp->has_ordered_sums = grid->dp->has_ordered_sums = grid->bn->has_ordered_sums = true;
    grid->pp->has_ordered_sums = grid->gradients->size * topology->tp > 1;
    if (grid->zero.replicas)
        grid->zero.shards->has_ordered_sums = grid->zero.replicas->has_ordered_sums =
            topology->tp > 1;
}

// Under hybrid sharding every copy sums the same norm over its shards. That takes a second group of
// those ranks, so that the gradients' reduce-scatter keeps the backend's fastest order.
static rk_group *group_for_norm_of_shards(rk_context *ctx, const rk_grid *grid) {
    rk_group *shards = grid->zero.shards;
    if (rk_failed(ctx) || shards->has_ordered_sums || shards->size <= 2 ||
        shards->size == grid->gradients->size)
        return shards;
    rk_group *sums = group_along(ctx, "shard-sums", grid->tp->size, shards->size);
    if (sums)
        sums->has_ordered_sums = true;
    return sums;
}

// The ranks that average their gradients are cut into runs of `size`, and `across` has those with
// the same place in their runs.
static void split_gradients(rk_context *ctx, const rk_grid *grid, int size, const char *names[2],
                            rk_group **within, rk_group **across) {
    *within = group_along(ctx, names[0], grid->tp->size, size);
    *across = group_along(ctx, names[1], grid->tp->size * size, grid->gradients->size / size);
}

static bool divides_dp(rk_context *ctx, const rk_topology *topology, const char *key, int size) {
    return rk_require(ctx, topology->dp % at_least_one(size) == 0, RK_UNSUPPORTED,
                      "%s=%d must divide dp=%d, whose ranks it groups", key, size, topology->dp);
}

rk_grid rk_grid_of(rk_context *ctx, const rk_topology *topology) {
    rk_grid grid = {0};
    if (!rk_require(
            ctx, rk_world_size(topology) == ctx->world->size && topology->dev == ctx->device_count,
            RK_INVALID, "the topology has world=%d and dev=%d, but the job has %d and %d",
            rk_world_size(topology), topology->dev, ctx->world->size, ctx->device_count))
        return grid;
    if (!divides_dp(ctx, topology, "ep", topology->ep) ||
        !divides_dp(ctx, topology, "shard", topology->shard))
        return grid;
    int tp = topology->tp;
    int cp = at_least_one(topology->cp);
    grid.tp = group_along(ctx, "tp", 1, tp);
    grid.dp = grid.data = group_along(ctx, "dp", tp, topology->dp);
    grid.cp = group_along(ctx, "cp", tp * topology->dp, cp);
    grid.pp = group_along(ctx, "pp", tp * topology->dp * cp, topology->pp);
    grid.gradients = cp > 1 ? group_along(ctx, "dp-cp", tp, topology->dp * cp) : grid.dp;
    if (rk_failed(ctx))
        return grid;
    grid.bn = bn_group(ctx, topology, grid.dp);
    split_gradients(ctx, &grid, at_least_one(topology->ep), (const char *[]){"ep", "ep-replicas"},
                    &grid.ep, &grid.expert_replicas);
    grid.zero.shards = grid.gradients;
    if (topology->zero && topology->shard)
        split_gradients(ctx, &grid, topology->shard, (const char *[]){"shards", "shard-replicas"},
                        &grid.zero.shards, &grid.zero.replicas);
    if (!rk_failed(ctx))
        order_repeated_sums(ctx, topology, &grid);
    if (topology->zero)
        grid.norm.items[grid.norm.count++] = group_for_norm_of_shards(ctx, &grid);
    grid.norm.items[grid.norm.count++] = grid.tp_sums;
    grid.norm.items[grid.norm.count++] = grid.pp;
    return grid;
}
