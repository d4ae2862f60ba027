#include "runtime/comm/sim/network.h"

#include <stdlib.h>

#include "runtime/comm/splits.h"
#include "runtime/device/cpu/cpu.h"

rk_status rk_network_open(rk_network *network, int world_size, int64_t eager, rk_error *error) {
    *network = (rk_network){
        .world_size = world_size,
        .eager = eager,
        .endpoints = calloc(world_size, sizeof(rk_endpoint)),
        .stirred = calloc(world_size, sizeof(int)),
        .sides = calloc(world_size, sizeof(const rk_request *)),
        .filled = calloc(world_size, sizeof(int64_t)),
        .scratch = {.heap = &network->heap, .index = RK_HOST_INDEX},
    };
    if (!network->endpoints || !network->stirred || !network->sides || !network->filled)
        return rk_error_no_memory(error);
    return rk_cpu_driver().open(&network->scratch, 0, NULL);
}

static void discard_eager_send(rk_eager_send **link) {
    rk_eager_send *eager = *link;
    *link = eager->next;
    rk_memory_release(eager->contents.memory);
    rk_heap_give(eager);
}

void rk_network_close(rk_network *network) {
    for (int rank = 0; network->endpoints && rank < network->world_size; rank++)
        while (network->endpoints[rank].eager_sends)
            discard_eager_send(&network->endpoints[rank].eager_sends);
    free(network->endpoints);
    free(network->stirred);
    free(network->sides);
    free(network->filled);
    rk_heap_close(&network->heap);
}

static void stir(rk_network *network, int rank) {
    if (!network->endpoints[rank].stirred)
        network->stirred[network->stirred_count++] = rank;
    network->endpoints[rank].stirred = true;
}

static void complete(rk_network *network, int rank, rk_transfer *transfer) {
    if (network->error.status != RK_OK)
        return;
    rk_transfer_complete(network->endpoints[rank].comm, transfer);
    network->endpoints[rank].arrived = 0;
    network->wake(network->self, rank);
    stir(network, rank);
}

static rk_work *current_work(const rk_network *network, int rank) {
    const rk_comm *comm = network->endpoints[rank].comm;
    return comm ? comm->current : NULL;
}

// What `rank` has under way that `transfer` can meet, or NULL.
static rk_transfer *partner_on(const rk_network *network, int rank, const rk_transfer *transfer) {
    const rk_request *ours = &transfer->request;
    rk_work *work = current_work(network, rank);
    for (int i = 0; work && i < work->count; i++) {
        rk_transfer *other = &work->transfers[i];
        const rk_request *theirs = &other->request;
        bool paired = rk_is_collective(ours->op)
                          ? rk_is_collective(theirs->op)
                          : theirs->op == (ours->op == RK_SEND ? RK_RECEIVE : RK_SEND) &&
                                theirs->peer == ours->group->index;
        if (other->done || !paired || theirs->group->id != ours->group->id ||
            other->sequence != transfer->sequence)
            continue;
        rk_signature a = rk_signature_of(ours);
        rk_signature b = rk_signature_of(theirs);
        return rk_signature_conflict(&a, &b) ? NULL : other;
    }
    return NULL;
}

// A member that has come stays, unless it leaves the job. So each arrival goes on with the roll
// call from where the last one stopped.
static bool have_all_come(rk_network *network, const rk_transfer *transfer) {
    const rk_group *group = transfer->request.group;
    if (!partner_on(network, group->members[0], transfer))
        return false;
    int *arrived = &network->endpoints[group->members[0]].arrived;
    while (*arrived < group->size && partner_on(network, group->members[*arrived], transfer))
        ++*arrived;
    return *arrived == group->size;
}

static void try_collective(rk_network *network, const rk_transfer *transfer) {
    const rk_group *group = transfer->request.group;
    if (!have_all_come(network, transfer))
        return;
    uint64_t checksum = 0;
    for (int i = 0; i < group->size; i++) {
        const rk_work *work = current_work(network, group->members[i]);
        if (!work)
            return;
        network->sides[i] = &work->transfers[0].request;
        checksum += rk_splits_checksum(network->sides[i]->splits);
    }
    if (checksum != 0)
        return;
    rk_network_run_collective(network, network->sides, group->size);
    for (int i = 0; i < group->size; i++)
        complete(network, group->members[i],
                 &current_work(network, group->members[i])->transfers[0]);
}

static void post_eager_send(rk_network *network, int sender, int receiver, rk_transfer *send) {
    const rk_tensor *tensor = send->request.tensor;
    rk_eager_send *eager = rk_heap_take(&network->heap, sizeof *eager);
    if (!eager) {
        rk_error_no_memory(&network->error);
        return;
    }
    *eager = (rk_eager_send){
        .next = network->endpoints[receiver].eager_sends,
        .group = send->request.group->id,
        .sender = sender,
        .sequence = send->sequence,
        .signature = rk_signature_of(&send->request),
        .contents = rk_network_scratch(network, tensor->dtype, rk_count(tensor)),
    };
    network->endpoints[receiver].eager_sends = eager;
    rk_network_copy(network, eager->contents, rk_view_of(tensor));
    complete(network, sender, send);
    stir(network, receiver);
}

static void collect_eager_send(rk_network *network, int receiver, rk_transfer *receive) {
    rk_signature wanted = rk_signature_of(&receive->request);
    for (rk_eager_send **link = &network->endpoints[receiver].eager_sends; *link;
         link = &(*link)->next) {
        const rk_eager_send *eager = *link;
        if (eager->group == receive->request.group->id && eager->sender == wanted.peer &&
            eager->sequence == receive->sequence &&
            !rk_signature_conflict(&eager->signature, &wanted)) {
            rk_network_copy(network, rk_view_of(receive->request.tensor), eager->contents);
            discard_eager_send(link);
            complete(network, receiver, receive);
            return;
        }
    }
}

static void try_message(rk_network *network, int rank, rk_transfer *transfer) {
    const rk_request *request = &transfer->request;
    int peer = request->group->members[request->peer];
    bool sending = request->op == RK_SEND;
    rk_transfer *partner = partner_on(network, peer, transfer);
    if (partner) {
        rk_view ours = rk_view_of(request->tensor);
        rk_view theirs = rk_view_of(partner->request.tensor);
        rk_network_copy(network, sending ? theirs : ours, sending ? ours : theirs);
        complete(network, rank, transfer);
        complete(network, peer, partner);
    } else if (!sending) {
        collect_eager_send(network, rank, transfer);
    } else if (rk_is_eager(rk_bytes(request->tensor), network->eager)) {
        post_eager_send(network, rank, peer, transfer);
    }
}

void rk_network_notice(rk_network *network, rk_comm *comm) {
    network->endpoints[comm->ctx->rank].comm = comm;
    stir(network, comm->ctx->rank);
}

void rk_network_progress(rk_network *network) {
    while (network->stirred_count > 0) {
        int rank = network->stirred[--network->stirred_count];
        network->endpoints[rank].stirred = false;
        rk_work *work = network->error.status == RK_OK ? current_work(network, rank) : NULL;
        for (int i = 0; work && i < work->count; i++) {
            rk_transfer *transfer = &work->transfers[i];
            if (rk_is_collective(transfer->request.op))
                try_collective(network, transfer);
            else if (!transfer->done)
                try_message(network, rank, transfer);
        }
    }
}
