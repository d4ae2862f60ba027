#include "runtime/comm/nccl/ordered_sums.h"

#include <stdlib.h>

#include "runtime/device/cuda/kernels.h"
#include "runtime/device/cuda/launches.h"

// Two terms, or integers, give the same sum in any order.
bool rk_is_ordered_sum(const rk_request *request) {
    bool reduces = request->op == RK_ALL_REDUCE || request->op == RK_REDUCE_SCATTER ||
                   request->op == RK_REDUCE;
    return reduces && request->reduction == RK_SUM && request->group->has_ordered_sums &&
           request->group->size > 2 && request->tensor->dtype != RK_I32 &&
           request->tensor->dtype != RK_I64;
}

static char *block_in_use(const rk_term_buffer *buffer) {
    return buffer->blocks.items[buffer->blocks.count - 1];
}

// Freeing a block would wait for the GPU, so an outgrown one stays. Doubling bounds their total.
void *rk_reserve_terms(rk_cuda *cuda, rk_term_buffer *buffer, const rk_request *request) {
    size_t needed = (size_t)request->group->size * rk_bytes(rk_term_of(request));
    if (needed <= buffer->bytes)
        return block_in_use(buffer);
    size_t bytes = needed > 2 * buffer->bytes ? needed : 2 * buffer->bytes;
    void *block = NULL;
    if (!RK_CUDA(cuda, cudaMalloc, &block, bytes))
        return NULL;
    if (!RK_PUSH(&buffer->blocks, block)) {
        rk_error_no_memory(&cuda->error);
        return NULL;
    }
    buffer->bytes = bytes;
    return block;
}

bool rk_add_up_terms(rk_cuda *cuda, const rk_term_buffer *buffer, const rk_request *request,
                     cudaStream_t stream) {
    const rk_group *group = request->group;
    if (request->op == RK_REDUCE && request->peer != group->index)
        return true;
    rk_view result = rk_view_of(request->tensor);
    int64_t count = rk_count(request->tensor);
    int64_t own_part = request->op == RK_REDUCE_SCATTER ? group->index : 0;
    rk_walk total = {rk_gpu_address(&result), result.dtype, 1, {count}, {1}};
    rk_walk term = total;
    term.data = block_in_use(buffer) + own_part * rk_bytes(request->tensor);
    rk_map_launch addition = {
        .out = total, .in = {term}, .count = count, .formula = RK_ADD, .operands = 2};
    for (int member = 1; member < group->size; member++) {
        term.data = (char *)term.data + rk_bytes(rk_term_of(request));
        addition.in[1] = term;
        if (!RK_CUDA(cuda, rk_launch_map, &addition, stream))
            return false;
        addition.in[0] = total;
    }
    return true;
}

void rk_term_buffer_close(rk_cuda *cuda, rk_term_buffer *buffer) {
    RK_EACH(block, buffer->blocks)
        (void)RK_CUDA(cuda, cudaFree, *block);
    free(buffer->blocks.items);
}
