// Rows of a table by index, and back.
#include "runtime/device/cuda/elements.cuh"

enum { NO_ROW = -1, OWNERS = 64 };

static __device__ int64_t row_of(const rk_lookup_launch &call, int64_t i) {
    int64_t index = call.indices[i];
    if (index < 0 || index >= call.lookup.range)
        return NO_ROW;
    return (call.lookup.table_each ? i * call.lookup.range : 0) + index;
}

static __device__ bool is_bad(const rk_lookup_launch &call, int64_t i) {
    return row_of(call, i) == NO_ROW &&
           !(call.lookup.may_ignore && call.indices[i] == RK_IGNORED_INDEX);
}

// One block. It names the earliest bad index, as the CPU does.
static __global__ void check(rk_lookup_launch call) {
    __shared__ int64_t earliest[BLOCK];
    int64_t own = threadIdx.x;
    while (own < call.lookup.count && !is_bad(call, own))
        own += blockDim.x;
    earliest[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x > 0 || call.fault->found)
        return;
    for (unsigned other = 1; other < blockDim.x; other++)
        own = earliest[other] < own ? earliest[other] : own;
    if (own < call.lookup.count)
        *call.fault = rk_index_fault{1, call.indices[own], call.lookup.range};
}

cudaError_t rk_launch_index_check(const rk_lookup_launch *call, cudaStream_t stream) {
    return launch(check, *call, 1, at_most(call->lookup.count, BLOCK), stream);
}

static __global__ void take(rk_lookup_launch call) {
    const int64_t width = call.lookup.width;
    FOR_EACH_ITEM(at, call.lookup.count * width) {
        int64_t row = row_of(call, at / width);
        store(call.rows, call.rows_dtype, at,
              row == NO_ROW ? 0 : load(call.table, call.table_dtype, row * width + at % width));
    }
}

cudaError_t rk_launch_take(const rk_lookup_launch *call, cudaStream_t stream) {
    return launch_over(call->lookup.count * call->lookup.width, take, *call, stream);
}

static __device__ void add_to_row(const rk_lookup_launch &call, int64_t row, int64_t i,
                                  int64_t column) {
    const int64_t width = call.lookup.width;
    store(call.table, call.table_dtype, row * width + column,
          load(call.table, call.table_dtype, row * width + column) +
              load(call.rows, call.rows_dtype, i * width + column));
}

static __global__ void put_in_own_tables(rk_lookup_launch call) {
    FOR_EACH_ITEM(at, call.lookup.count * call.lookup.width) {
        int64_t i = at / call.lookup.width;
        if (row_of(call, i) != NO_ROW)
            add_to_row(call, row_of(call, i), i, at % call.lookup.width);
    }
}

// Indices repeat, and atomics would add in another order each time. So the rows of a column are
// dealt out to a few owners, and each goes through all the indices for its own.
static __global__ void put_in_one_table(rk_lookup_launch call) {
    FOR_EACH_ITEM(at, OWNERS * call.lookup.width) {
        int64_t owner = at / call.lookup.width;
        for (int64_t i = 0; i < call.lookup.count; i++) {
            int64_t row = row_of(call, i);
            if (row != NO_ROW && row % OWNERS == owner)
                add_to_row(call, row, i, at % call.lookup.width);
        }
    }
}

cudaError_t rk_launch_put(const rk_lookup_launch *call, cudaStream_t stream) {
    const rk_lookup &lookup = call->lookup;
    return lookup.table_each
               ? launch_over(lookup.count * lookup.width, put_in_own_tables, *call, stream)
               : launch_over(OWNERS * lookup.width, put_in_one_table, *call, stream);
}
