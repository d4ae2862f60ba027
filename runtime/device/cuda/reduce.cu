// Reductions. A block takes several outputs, and gives each some lanes. A lane goes through its
// share of the run, and then the lanes are halved in shared memory until one is left. A long run is
// also cut into pieces for separate blocks, whose results a second launch reduces.
//
// There are no atomics, and the layout follows from the shapes alone. So the bits repeat, on every
// GPU.
#include "runtime/device/cuda/elements.cuh"

enum { ITEMS_A_LANE = 8, ITEMS_A_LANE_OF_A_PIECE = 32, ENOUGH_BLOCKS = 1024 };
static_assert(ENOUGH_BLOCKS * BLOCK <= RK_PARTIAL_RESULTS, "the pieces' results must fit");

struct reduction {
    rk_reduce_launch call; // with `pieces` results an output
    int lanes, columns;    // powers of two; a column is the lanes of one output
    int pieces;
    bool lanes_adjoin; // whether neighbouring threads are lanes of one column, or of neighbouring
                       // ones
};

static __host__ __device__ rk_reduction way_to_merge(rk_reduction how) {
    return how == RK_SUM_OF_SQUARES ? RK_SUM : how;
}

static __global__ void reduce(reduction plan) {
    __shared__ double totals[BLOCK];
    const rk_reduce_launch &call = plan.call;
    const int thread = static_cast<int>(threadIdx.x);
    const int lane = plan.lanes_adjoin ? thread % plan.lanes : thread / plan.columns;
    const int column = plan.lanes_adjoin ? thread / plan.lanes : thread % plan.columns;
    const int lane_gap = plan.lanes_adjoin ? 1 : plan.columns;
    const int64_t piece = int64_t{blockIdx.x} % plan.pieces;
    const int64_t output = int64_t{blockIdx.x} / plan.pieces * plan.columns + column;

    double total = rk_reduction_start(call.how);
    if (output < call.outputs)
        for (int64_t i = piece * plan.lanes + lane; i < call.run;
             i += int64_t{plan.pieces} * plan.lanes)
            total = rk_reduction_step(call.how, total, load(call.in, output * call.run + i));
    totals[thread] = total;
    for (int half = plan.lanes / 2; half > 0; half /= 2) {
        __syncthreads();
        if (lane < half)
            totals[thread] = rk_reduction_step(way_to_merge(call.how), totals[thread],
                                               totals[thread + half * lane_gap]);
    }
    if (lane == 0 && output < call.outputs)
        store(call.out, output * plan.pieces + piece, totals[thread]);
}

// The least power of two that is at least `wanted`, but not above `limit`.
static int power_of_two(int64_t wanted, int limit) {
    int power = 1;
    while (power < wanted && power < limit)
        power *= 2;
    return power;
}

// A warp lies along whichever of the run and the outputs is contiguous, so that it reads one
// stretch.
static reduction lay_out(const rk_reduce_launch &call) {
    reduction plan = {call, 1, 1, 1, call.run > 1 && call.in.stride[0] == 1};
    int fewest_lanes = plan.lanes_adjoin ? power_of_two(call.run, WARP) : 1;
    int fewest_columns = plan.lanes_adjoin ? 1 : power_of_two(call.outputs, WARP);
    plan.lanes = power_of_two(groups_of(ITEMS_A_LANE, call.run), BLOCK / fewest_columns);
    if (plan.lanes < fewest_lanes)
        plan.lanes = fewest_lanes;
    plan.columns = power_of_two(call.outputs, BLOCK / plan.lanes);
    int64_t pieces = at_most(call.run / (int64_t{plan.lanes} * ITEMS_A_LANE_OF_A_PIECE),
                             ENOUGH_BLOCKS / groups_of(plan.columns, call.outputs));
    plan.pieces = pieces > 1 ? static_cast<int>(pieces) : 1;
    return plan;
}

static cudaError_t launch_plan(const reduction &plan, cudaStream_t stream) {
    return launch(reduce, plan, groups_of(plan.columns, plan.call.outputs) * plan.pieces,
                  int64_t{plan.lanes} * plan.columns, stream);
}

cudaError_t rk_launch_reduce(const rk_reduce_launch *call, cudaStream_t stream) {
    reduction first = lay_out(*call);
    if (first.pieces == 1)
        return launch_plan(first, stream);

    rk_reduce_launch rest = *call;
    rest.in = rk_walk{call->partial_results, RK_F64, 1, {call->outputs * first.pieces}, {1}};
    rest.run = first.pieces;
    rest.how = way_to_merge(call->how);
    reduction second = lay_out(rest);
    second.pieces = 1;
    first.call.out = rest.in;
    cudaError_t code = launch_plan(first, stream);
    return code == cudaSuccess ? launch_plan(second, stream) : code;
}
