#include "runtime/comm/mpi/batch_order.h"

#include <stdlib.h>

#include "runtime/comm/mpi/handshake.h"

// An offer's data: a key, and the places of the messages in the entry of the rank that gets it.
typedef struct {
    rk_communicator_id key;
    int count;
    int places[];
} offer;

bool rk_uses_device_transport(const rk_batch_order *order, const rk_transfer *transfer) {
    return order->device_transport && !rk_is_eager_message(&transfer->request, order->eager);
}

static bool is_due(const rk_batch_order *order, const rk_transfer *transfer) {
    return !transfer->done && rk_uses_device_transport(order, transfer);
}

static int peer_of(const rk_transfer *transfer) {
    return transfer->request.group->members[transfer->request.peer];
}

static void add_to_nccl_group(rk_batch_order *order, rk_transfer *transfer) {
    if (!RK_PUSH(&order->nccl_group.transfers, transfer))
        rk_error_no_memory(&order->mailbox->mpi->error);
}

static void address_nccl_group(rk_batch_order *order, const int *members, int size, int index) {
    order->nccl_group.members = members;
    order->nccl_group.size = size;
    order->nccl_group.index = index;
}

static void address_to_peer(rk_batch_order *order, int peer) {
    int own = order->mailbox->mpi->rank;
    order->pair[0] = own < peer ? own : peer;
    order->pair[1] = own < peer ? peer : own;
    address_nccl_group(order, order->pair, own == peer ? 1 : 2, own > peer);
}

void rk_batch_order_begin(rk_batch_order *order, rk_comm *comm) {
    rk_work *work = comm->current;
    order->nccl_group.work = work;
    for (int i = 0; i < work->count; i++) {
        const rk_transfer *transfer = &work->transfers[i];
        rk_comm_op op = transfer->request.op;
        if (!rk_uses_device_transport(order, transfer))
            continue;
        if (rk_is_collective(op)) {
            rk_handshake_begin(order->mailbox, transfer);
        } else if (peer_of(transfer) <= comm->ctx->rank) {
            rk_control_message control = rk_control_about(
                transfer, op == RK_SEND ? RK_CONTROL_SENDING : RK_CONTROL_RECEIVING);
            control.tag = i;
            // Between a rank and itself, the sends play the lower rank.
            if (peer_of(transfer) < comm->ctx->rank || op == RK_RECEIVE)
                rk_send_control(order->mailbox, peer_of(transfer), control, NULL, 0);
        }
    }
}

static void agree_on_collective(rk_batch_order *order, rk_transfer *transfer) {
    const rk_group *group = transfer->request.group;
    rk_nccl_group *nccl_group = &order->nccl_group;
    address_nccl_group(order, group->members, group->size, group->index);
    if (!rk_handshake_poll(order->mailbox, transfer, &nccl_group->key, sizeof nccl_group->key))
        return;
    add_to_nccl_group(order, transfer);
    if (group->index == 0) {
        order->device_transport->prepare(order->device_transport->self, nccl_group);
        rk_handshake_reply(order->mailbox, transfer, &nccl_group->key, sizeof nccl_group->key);
    }
    order->stage = RK_ORDER_LAUNCHING;
}

// The peer's announcement of the other side of a message, or NULL.
static const rk_control_message *counterpart_of(const rk_batch_order *order,
                                                const rk_transfer *transfer) {
    rk_control_message like = rk_control_about(
        transfer, transfer->request.op == RK_SEND ? RK_CONTROL_RECEIVING : RK_CONTROL_SENDING);
    return is_due(order, transfer) ? rk_find_control(order->mailbox, peer_of(transfer), &like)
                                   : NULL;
}

static void make_offer(rk_batch_order *order, rk_work *work, int peer) {
    rk_mailbox *mailbox = order->mailbox;
    offer *terms = rk_mpi_allocate(mailbox->mpi, sizeof *terms + work->count * sizeof(int));
    if (!terms)
        return;
    bool to_itself = peer == mailbox->mpi->rank;
    terms->count = 0;
    for (rk_transfer *transfer = work->transfers; transfer < work->transfers + work->count;
         transfer++) {
        const rk_control_message *control =
            peer_of(transfer) == peer ? counterpart_of(order, transfer) : NULL;
        if (!control)
            continue;
        terms->places[terms->count++] = control->tag;
        add_to_nccl_group(order, transfer);
        if (to_itself)
            add_to_nccl_group(order, &work->transfers[control->tag]);
        rk_discard_control(mailbox, control);
    }
    address_to_peer(order, peer);
    order->device_transport->prepare(order->device_transport->self, &order->nccl_group);
    terms->key = order->nccl_group.key;
    if (!to_itself)
        rk_send_control(mailbox, peer, (rk_control_message){.kind = RK_CONTROL_OFFER}, terms,
                        sizeof *terms + terms->count * sizeof(int));
    order->stage = to_itself ? RK_ORDER_LAUNCHING : RK_ORDER_OFFERING;
    rk_heap_give(terms);
}

static void accept_offer(rk_batch_order *order, rk_work *work, int peer,
                         const rk_control_message *control) {
    const offer *terms = (const offer *)control->data;
    for (int i = 0; i < terms->count; i++)
        add_to_nccl_group(order, &work->transfers[terms->places[i]]);
    address_to_peer(order, peer);
    order->nccl_group.key = terms->key;
    rk_discard_control(order->mailbox, control);
    rk_send_control(order->mailbox, peer, (rk_control_message){.kind = RK_CONTROL_ACCEPTED}, NULL,
                    0);
    order->stage = RK_ORDER_LAUNCHING;
}

static void find_nccl_group(rk_batch_order *order, rk_work *work) {
    for (int i = 0; i < work->count && order->stage == RK_ORDER_FREE; i++) {
        rk_transfer *transfer = &work->transfers[i];
        if (!is_due(order, transfer))
            continue;
        if (rk_is_collective(transfer->request.op)) {
            agree_on_collective(order, transfer);
            continue;
        }
        int peer = peer_of(transfer);
        const rk_control_message *offered =
            rk_find_control(order->mailbox, peer, &(rk_control_message){.kind = RK_CONTROL_OFFER});
        if (offered)
            accept_offer(order, work, peer, offered);
        else if (peer >= order->mailbox->mpi->rank && counterpart_of(order, transfer))
            make_offer(order, work, peer);
    }
}

static void hear_answer(rk_batch_order *order) {
    const rk_control_message *answer = rk_find_control(
        order->mailbox, order->pair[1], &(rk_control_message){.kind = RK_CONTROL_ACCEPTED});
    if (answer)
        order->stage = RK_ORDER_LAUNCHING;
    rk_discard_control(order->mailbox, answer);
}

void rk_batch_order_advance(rk_batch_order *order, rk_comm *comm) {
    for (rk_work *work = comm->current; order->device_transport && work && work == comm->current;) {
        find_nccl_group(order, work);
        if (order->stage == RK_ORDER_OFFERING)
            hear_answer(order);
        if (order->stage != RK_ORDER_LAUNCHING || order->mailbox->mpi->error.status != RK_OK ||
            !order->device_transport->launch(order->device_transport->self, &order->nccl_group))
            return;
        RK_EACH(transfer, order->nccl_group.transfers)
            rk_transfer_complete(comm, *transfer);
        order->nccl_group.transfers.count = 0;
        order->stage = RK_ORDER_FREE;
    }
}

void rk_batch_order_close(rk_batch_order *order) {
    free(order->nccl_group.transfers.items);
}
