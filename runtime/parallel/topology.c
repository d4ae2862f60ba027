#include "runtime/parallel/topology.h"

int rk_world_size(const rk_topology *topology) {
    return topology->dp * topology->pp;
}

int rk_dp_index(const rk_topology *topology, int rank) {
    return rank % topology->dp;
}

void rk_set_bn_size(rk_topology *topology, int size) {
    for (int index = 0; index < topology->dp; index++)
        topology->bn_leader[index] = (uint16_t)(index - index % size);
}

int rk_bn_size(const rk_topology *topology, int dp_index) {
    int size = 0;
    for (int index = 0; index < topology->dp; index++)
        size += topology->bn_leader[index] == topology->bn_leader[dp_index];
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

rk_grid rk_grid_of(rk_context *ctx, const rk_topology *topology) {
    rk_grid grid = {0};
    if (!rk_require(
            ctx, rk_world_size(topology) == ctx->world->size && topology->dev == ctx->device_count,
            RK_INVALID, "the topology has world=%d and dev=%d, but the job has %d and %d",
            rk_world_size(topology), topology->dev, ctx->world->size, ctx->device_count))
        return grid;
    int dp_index = rk_dp_index(topology, ctx->rank);
    int first_of_stage = ctx->rank - dp_index;
    int members[RK_MAX_RANKS];

    for (int index = 0; index < topology->dp; index++)
        members[index] = first_of_stage + index;
    grid.dp = rk_group_of(ctx, "dp", members, topology->dp);

    for (int index = 0; index < topology->pp; index++)
        members[index] = index * topology->dp + dp_index;
    grid.pp = rk_group_of(ctx, "pp", members, topology->pp);

    int size = 0;
    for (int index = 0; index < topology->dp; index++)
        if (topology->bn_leader[index] == topology->bn_leader[dp_index])
            members[size++] = first_of_stage + index;
    grid.bn = rk_group_of(ctx, "bn", members, size);
    return grid;
}
