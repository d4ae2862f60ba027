#include "runtime/comm/nccl/operations.h"

#include "runtime/comm/splits.h"
#include "runtime/device/cuda/kernels.h"

// An all-to-all that is empty here may have data elsewhere, and a communicator takes all its
// members to make.
static bool has_data(const rk_request *request) {
    return rk_count(request->tensor) > 0 || request->op == RK_ALL_TO_ALL;
}

bool rk_has_data(const rk_nccl_group *nccl_group) {
    RK_EACH(transfer, nccl_group->transfers)
        if (has_data(&(*transfer)->request))
            return true;
    return false;
}

static void *address_of(const rk_tensor *tensor) {
    rk_view view = rk_view_of(tensor);
    return rk_gpu_address(&view);
}

// As sends and receives, since NCCL has no all-to-all with uneven splits. The handshake has shown
// that the splits agree, so both sides leave out an empty one.
static bool issue_all_to_all(rk_cuda *cuda, const rk_request *request, ncclDataType_t type,
                             ncclComm_t group, cudaStream_t stream) {
    size_t element_size = rk_dtype_size(request->tensor->dtype);
    const char *in = address_of(request->tensor);
    char *out = address_of(request->all);
    for (int peer = 0; peer < request->group->size; peer++) {
        rk_split_sizes elements = rk_elements_with(request->splits, peer);
        if (elements.sent > 0 &&
            RK_NCCL(cuda, ncclSend, in, elements.sent, type, peer, group, stream))
            in += elements.sent * element_size;
        if (elements.expected > 0 &&
            RK_NCCL(cuda, ncclRecv, out, elements.expected, type, peer, group, stream))
            out += elements.expected * element_size;
    }
    return rk_cuda_is_sound(cuda);
}

static bool issue_one(rk_cuda *cuda, const rk_request *request, int peer, ncclComm_t group,
                      rk_term_buffer *terms, cudaStream_t stream) {
    _Static_assert(RK_DTYPES == 6, "every dtype needs an NCCL type");
    static const ncclDataType_t types[RK_DTYPES] = {
        [RK_F32] = ncclFloat32, [RK_F64] = ncclFloat64,   [RK_I32] = ncclInt32,
        [RK_I64] = ncclInt64,   [RK_BF16] = ncclBfloat16, [RK_F16] = ncclFloat16};
    static const ncclRedOp_t reductions[] = {
        [RK_SUM] = ncclSum, [RK_MAX] = ncclMax, [RK_MIN] = ncclMin};
    ncclDataType_t type = types[request->tensor->dtype];
    ncclRedOp_t how = reductions[request->reduction];
    size_t count = rk_count(request->tensor);
    void *part = address_of(request->tensor);
    if (rk_is_ordered_sum(request)) {
        const rk_tensor *term = rk_term_of(request);
        void *all = rk_reserve_terms(cuda, terms, request);
        return RK_NCCL(cuda, ncclAllGather, address_of(term), all, rk_count(term), type, group,
                       stream);
    }
    switch (request->op) {
    case RK_ALL_REDUCE:
        return RK_NCCL(cuda, ncclAllReduce, part, part, count, type, how, group, stream);
    case RK_ALL_GATHER:
        return RK_NCCL(cuda, ncclAllGather, part, address_of(request->all), count, type, group,
                       stream);
    case RK_REDUCE_SCATTER:
        return RK_NCCL(cuda, ncclReduceScatter, address_of(request->all), part, count, type, how,
                       group, stream);
    case RK_ALL_TO_ALL:
        return issue_all_to_all(cuda, request, type, group, stream);
    case RK_BROADCAST:
        return RK_NCCL(cuda, ncclBroadcast, part, part, count, type, request->peer, group, stream);
    case RK_REDUCE:
        return RK_NCCL(cuda, ncclReduce, part, part, count, type, how, request->peer, group,
                       stream);
    case RK_SEND:
        return RK_NCCL(cuda, ncclSend, part, count, type, peer, group, stream);
    default:
        return RK_NCCL(cuda, ncclRecv, part, count, type, peer, group, stream);
    }
}

// Both sides know an empty message for one, so both leave it out.
bool rk_issue(rk_cuda *cuda, const rk_nccl_group *nccl_group, ncclComm_t communicator,
              rk_term_buffer *terms, cudaStream_t stream) {
    if (!rk_cuda_is_sound(cuda) || !rk_nccl_succeeded(cuda, ncclGroupStart(), "ncclGroupStart"))
        return false;
    // Of a message: the other member, or the only one.
    int peer = nccl_group->size - 1 - nccl_group->index;
    RK_EACH(transfer, nccl_group->transfers)
        if (has_data(&(*transfer)->request))
            issue_one(cuda, &(*transfer)->request, peer, communicator, terms, stream);
    ncclResult_t ending =
        ncclGroupEnd(); // after a failure too, or the thread would stay in the group
    return rk_cuda_is_sound(cuda) && rk_nccl_succeeded(cuda, ending, "ncclGroupEnd");
}

// A collective is alone in its group.
bool rk_finish_issue(rk_cuda *cuda, const rk_nccl_group *nccl_group, const rk_term_buffer *terms,
                     cudaStream_t stream) {
    const rk_request *request = &nccl_group->transfers.items[0]->request;
    return !rk_is_ordered_sum(request) || rk_add_up_terms(cuda, terms, request, stream);
}
