#include "harness/case/case.h"

// What torch.distributed.nn.functional.broadcast saves for its backward.
typedef struct {
    rk_group *group;
    int source; // a rank of the world, as in all of torch.distributed: here the group's first
    int rank;   // the caller
} saved_call;

typedef struct {
    int (*own_rank)(const rk_group *group); // what the broadcast saves as the caller
} broadcast_steps;

static rk_tensor *sum_onto_source(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                  int input) {
    const saved_call *saved = node->settings;
    rk_tensor *sum = rk_copy_to(ctx, gradient, ctx->device);
    rk_reduce(ctx, saved->group, sum, RK_SUM, 0);
    return saved->rank == saved->source ? sum : rk_zeros_like(ctx, sum);
}

static rk_tensor *broadcast(rk_context *ctx, rk_tensor *x, saved_call saved) {
    rk_tensor *y = rk_copy_to(ctx, x, ctx->device);
    rk_broadcast(ctx, saved.group, y, 0);
    return rk_record(
        ctx, y,
        (rk_operation){
            .name = "broadcast", .derivative = sum_onto_source, RK_INPUTS(x), RK_SETTINGS(saved)});
}

// These rows of a random matrix that has one for each rank.
static rk_tensor *draw(rk_context *ctx, const rk_scenario *scenario, const char *purpose,
                       rk_range rows) {
    rk_rng rng = rk_rng_for(scenario->seed, purpose);
    rk_shape shape = RK_SHAPE(rk_world_size(scenario->topology), 4);
    rk_tensor *all = rk_uniform(ctx, ctx->device, RK_F32, shape, &rng, -1, 1);
    return rk_slice(ctx, all, 0, rows.first, rows.count);
}

static rk_tensor *draw_input(rk_context *ctx, const rk_scenario *scenario, rk_range rows) {
    rk_tensor *x = draw(ctx, scenario, "inputs", rows);
    if (x)
        x->requires_grad = true;
    return x;
}

// Each rank has a loss of its own.
static rk_status run_backward(rk_context *ctx, const rk_scenario *scenario, rk_tensor *y,
                              rk_range rows) {
    rk_tensor *weighted = rk_mul(ctx, y, draw(ctx, scenario, "weights", rows));
    return rk_backward(ctx, rk_sum_to(ctx, rk_tanh(ctx, weighted), RK_SCALAR));
}

// The groups are the data-parallel ones.
static rk_status broadcast_in_groups(rk_context *ctx, const rk_scenario *scenario) {
    const broadcast_steps *steps = scenario->state;
    rk_group *group = rk_grid_of(ctx, scenario->topology).dp;
    rk_range row = {ctx->rank, 1};
    rk_tensor *x = draw_input(ctx, scenario, row);
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    rk_tensor *y =
        broadcast(ctx, x, (saved_call){group, group->members[0], steps->own_rank(group)});
    rk_observe_rows(ctx, "output", y, ctx->rank);
    if (run_backward(ctx, scenario, y, row) != RK_OK)
        return rk_status_of(ctx);
    return rk_observe_rows(ctx, "input.grad", x->grad, ctx->rank);
}

static rk_status copy_rows(rk_context *ctx, const rk_scenario *scenario) {
    const rk_topology *topology = scenario->topology;
    rk_range rows = {.count = rk_world_size(topology)};
    rk_tensor *x = draw_input(ctx, scenario, rows);
    int64_t *sources = RK_NEW(ctx, int64_t, rows.count);
    for (int rank = 0; sources && rank < rows.count; rank++)
        sources[rank] = rank - rk_dp_index(topology, rank) * topology->tp;
    rk_tensor *y = rk_take_rows(
        ctx, x, rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(rows.count), sources));
    rk_observe(ctx, "output", y);
    if (run_backward(ctx, scenario, y, rows) != RK_OK)
        return rk_status_of(ctx);
    return rk_observe(ctx, "input.grad", x->grad);
}

// dist.get_rank()
static int rank_in_world(const rk_group *group) {
    return group->members[group->index];
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    broadcast_steps steps = {.own_rank = rank_in_world};
    scenario->state = RK_COPY_OF(ctx, steps);
    scenario->run = broadcast_in_groups;
    scenario->reference = copy_rows;
}

// dist.get_rank(group=group)
static int rank_in_group(const rk_group *group) {
    return group->index;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((broadcast_steps *)scenario->state)->own_rank = rank_in_group;
}

// The two numberings agree only for rank 0, so any second group shows it.
static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(
        rk_world_size(topology) == topology->dp,
        "the only group is the world, where a rank in the group is also the rank in the world");
}

RK_CASE({
    .name = "broadcast-backward-compares-group-rank-with-global-source",
    .family = "groups-collectives",
    .summary = "In a subgroup, the source of a differentiable broadcast zeroes its own gradient",
    .source = "https://github.com/pytorch/pytorch/issues/130515",
    .origin = RK_REPORTED,
    .seen_as = "The backward of torch.distributed.nn.functional.broadcast gave gradients that were "
               "all zero when it was used with a subgroup. There was no error.",
    .mechanism = "The backward of a broadcast sums the gradients onto the source, and gives every "
                 "other rank zeros. The source is named by its rank in the world, but the caller "
                 "had saved its own rank in the group. Where the two differ, the source does not "
                 "recognize itself and drops the sum. The forward result is right throughout.",
    .fix = "Save the caller's rank in the world, so that both sides of the comparison count alike.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "input.grad",
    .predict = predict,
    .covers = RK_KEY_TP,
    .topologies = {"dp=2,pp=2", "pp=2", "dp=3,tp=2", "dp=4", "dp=1"},
    .batch = 1,
    .setup = setup,
    .mistake = mistake,
});
