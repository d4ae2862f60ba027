// How the network moves data: copies, and what each collective does. A sum is computed once, so
// every member gets the same bits, under every seed.
#include "runtime/comm/sim/network.h"

#include "runtime/comm/splits.h"
#include "runtime/comm/term.h"

rk_view rk_network_scratch(rk_network *network, rk_dtype dtype, int64_t count) {
    rk_memory *memory =
        rk_memory_allocate(&network->scratch, count * (int64_t)rk_dtype_size(dtype));
    if (!memory)
        rk_error_no_memory(&network->error);
    return rk_view_contiguous(memory, dtype, 0, RK_SHAPE(count));
}

void rk_network_copy(rk_network *network, rk_view out, rk_view in) {
    if (network->error.status == RK_OK)
        rk_device_copy(&out, &in, &network->error);
}

static rk_view part_of(rk_view whole, int64_t count, int index) {
    return rk_view_contiguous(whole.memory, whole.dtype, whole.offset + index * count,
                              RK_SHAPE(count));
}

// NCCL may give each communicator another ring. Here a group that rank 0 leads starts a sum with
// its first member, and any other group starts elsewhere.
static int first_term_of(const rk_group *group) {
    int leader = group->members[0];
    return leader == 0 || group->size <= 2 || group->has_ordered_sums
               ? 0
               : 1 + leader % (group->size - 1);
}

static rk_view reduce_contributions(rk_network *network, const rk_request *const *requests,
                                    int size) {
    static const rk_formula formulas[] = {
        [RK_SUM] = RK_ADD, [RK_MAX] = RK_MAXIMUM, [RK_MIN] = RK_MINIMUM};
    int start = first_term_of(requests[0]->group);
    const rk_tensor *first = rk_term_of(requests[start]);
    rk_view total = rk_network_scratch(network, first->dtype, rk_count(first));
    rk_view next = rk_network_scratch(network, first->dtype, rk_count(first));
    rk_map_call fold_in = {
        .formula = formulas[requests[0]->reduction], .out = total, .in = {total, next}};
    rk_network_copy(network, total, rk_view_of(first));
    for (int i = 1; i < size; i++) {
        rk_network_copy(network, next, rk_view_of(rk_term_of(requests[(start + i) % size])));
        if (network->error.status == RK_OK)
            network->scratch.kernels->map(&network->scratch, &fold_in);
    }
    rk_memory_release(next.memory);
    return total;
}

static void run_reduction(rk_network *network, const rk_request *const *requests, int size) {
    rk_view total = reduce_contributions(network, requests, size);
    for (int i = 0; i < size; i++) {
        const rk_request *request = requests[i];
        int part = request->op == RK_REDUCE_SCATTER ? i : 0;
        if (request->op != RK_REDUCE || request->peer == i)
            rk_network_copy(network, rk_view_of(request->tensor),
                            part_of(total, rk_count(request->tensor), part));
    }
    rk_memory_release(total.memory);
}

static void run_all_gather(rk_network *network, const rk_request *const *requests, int size) {
    int64_t count = rk_count(requests[0]->tensor);
    rk_view all = rk_network_scratch(network, requests[0]->tensor->dtype, size * count);
    for (int i = 0; i < size; i++)
        rk_network_copy(network, part_of(all, count, i), rk_view_of(requests[i]->tensor));
    for (int i = 0; i < size; i++)
        rk_network_copy(network, rk_view_of(requests[i]->all), all);
    rk_memory_release(all.memory);
}

static void run_broadcast(rk_network *network, const rk_request *const *requests, int size) {
    int root = requests[0]->peer;
    for (int i = 0; i < size; i++)
        if (i != root)
            rk_network_copy(network, rk_view_of(requests[i]->tensor),
                            rk_view_of(requests[root]->tensor));
}

static rk_view span_of(const rk_tensor *x, int64_t first, int64_t count) {
    return rk_view_contiguous(x->memory, x->dtype, x->offset + first, RK_SHAPE(count));
}

static void run_all_to_all(rk_network *network, const rk_request *const *requests, int size) {
    for (int to = 0; to < size; to++)
        network->filled[to] = 0;
    for (int from = 0; from < size; from++) {
        int64_t sent = 0;
        for (int to = 0; to < size; to++) {
            int64_t count = rk_elements_with(requests[from]->splits, to).sent;
            if (count > 0)
                rk_network_copy(network, span_of(requests[to]->all, network->filled[to], count),
                                span_of(requests[from]->tensor, sent, count));
            network->filled[to] += count;
            sent += count;
        }
    }
}

void rk_network_run_collective(rk_network *network, const rk_request *const *requests, int size) {
    if (size == 0 || requests[0]->op == RK_BARRIER)
        return;
    if (requests[0]->op == RK_ALL_GATHER)
        run_all_gather(network, requests, size);
    else if (requests[0]->op == RK_ALL_TO_ALL)
        run_all_to_all(network, requests, size);
    else if (requests[0]->op == RK_BROADCAST)
        run_broadcast(network, requests, size);
    else
        run_reduction(network, requests, size);
}
