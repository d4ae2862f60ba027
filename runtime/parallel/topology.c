#include "runtime/parallel/topology.h"

int rk_world_size(const rk_topology *topology) {
    return topology->dp * topology->pp * topology->tp;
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
    grid->tp_sums = topology->dp > 1 && topology->tp > 2
                        ? group_along(ctx, "tp-sums", 1, topology->tp)
                        : grid->tp;
    if (rk_failed(ctx))
        return;
    grid->tp_sums->has_ordered_sums = grid->tp_sums != grid->tp;
    grid->dp->has_ordered_sums = grid->bn->has_ordered_sums = topology->tp > 1;
    grid->pp->has_ordered_sums = topology->dp * topology->tp > 1;
}

rk_grid rk_grid_of(rk_context *ctx, const rk_topology *topology) {
    rk_grid grid = {0};
    if (!rk_require(
            ctx, rk_world_size(topology) == ctx->world->size && topology->dev == ctx->device_count,
            RK_INVALID, "the topology has world=%d and dev=%d, but the job has %d and %d",
            rk_world_size(topology), topology->dev, ctx->world->size, ctx->device_count))
        return grid;
    grid.tp = group_along(ctx, "tp", 1, topology->tp);
    grid.dp = group_along(ctx, "dp", topology->tp, topology->dp);
    grid.pp = group_along(ctx, "pp", topology->tp * topology->dp, topology->pp);
    if (!rk_failed(ctx))
        grid.bn = bn_group(ctx, topology, grid.dp);
    if (grid.bn)
        order_repeated_sums(ctx, topology, &grid);
    grid.data = grid.gradients = grid.dp;
    if (topology->zero)
        grid.norm.items[grid.norm.count++] = grid.dp;
    grid.norm.items[grid.norm.count++] = grid.tp_sums;
    grid.norm.items[grid.norm.count++] = grid.pp;
    return grid;
}
