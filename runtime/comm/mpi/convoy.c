#include "runtime/comm/mpi/convoy.h"

#include <stdlib.h>

#include "runtime/comm/mpi/agreement.h"

// An offer's data: a key, and the places of the messages in the entry of the rank that gets it.
typedef struct {
    rk_meeting_key key;
    int count;
    int places[];
} offer;

bool rk_goes_by_convoy(const rk_convoy *convoy, const rk_transfer *transfer) {
    return convoy->carrier && !rk_is_letter(&transfer->request, convoy->eager);
}

static bool is_due(const rk_convoy *convoy, const rk_transfer *transfer) {
    return !transfer->done && rk_goes_by_convoy(convoy, transfer);
}

static int peer_of(const rk_transfer *transfer) {
    return transfer->request.group->members[transfer->request.peer];
}

static void add_to_shipment(rk_convoy *convoy, rk_transfer *transfer) {
    if (!RK_PUSH(&convoy->shipment.transfers, transfer))
        rk_error_no_memory(&convoy->mailbox->mpi->error);
}

static void address_shipment(rk_convoy *convoy, const int *members, int size, int index) {
    convoy->shipment.members = members;
    convoy->shipment.size = size;
    convoy->shipment.index = index;
}

static void address_to_peer(rk_convoy *convoy, int peer) {
    int own = convoy->mailbox->mpi->rank;
    convoy->pair[0] = own < peer ? own : peer;
    convoy->pair[1] = own < peer ? peer : own;
    address_shipment(convoy, convoy->pair, own == peer ? 1 : 2, own > peer);
}

void rk_convoy_begin(rk_convoy *convoy, rk_comm *comm) {
    rk_work *work = comm->current;
    convoy->shipment.work = work;
    for (int i = 0; i < work->count; i++) {
        const rk_transfer *transfer = &work->transfers[i];
        rk_comm_op op = transfer->request.op;
        if (!rk_goes_by_convoy(convoy, transfer))
            continue;
        if (rk_is_collective(op)) {
            rk_announce_arrival(convoy->mailbox, transfer);
        } else if (peer_of(transfer) <= comm->ctx->rank) {
            rk_note note =
                rk_note_about(transfer, op == RK_SEND ? RK_NOTE_SENDING : RK_NOTE_RECEIVING);
            note.tag = i;
            // Between a rank and itself, the sends play the lower rank.
            if (peer_of(transfer) < comm->ctx->rank || op == RK_RECEIVE)
                rk_send_note(convoy->mailbox, peer_of(transfer), note, NULL, 0);
        }
    }
}

static void agree_on_collective(rk_convoy *convoy, rk_transfer *transfer) {
    const rk_group *group = transfer->request.group;
    rk_shipment *shipment = &convoy->shipment;
    address_shipment(convoy, group->members, group->size, group->index);
    if (!rk_has_agreement(convoy->mailbox, transfer, &shipment->key, sizeof shipment->key))
        return;
    add_to_shipment(convoy, transfer);
    if (group->index == 0) {
        convoy->carrier->prepare(convoy->carrier->self, shipment);
        rk_tell_agreement(convoy->mailbox, transfer, &shipment->key, sizeof shipment->key);
    }
    convoy->stage = RK_CONVOY_SHIPPING;
}

// The peer's announcement of the other side of a message, or NULL.
static const rk_note *counterpart_of(const rk_convoy *convoy, const rk_transfer *transfer) {
    rk_note like = rk_note_about(transfer, transfer->request.op == RK_SEND ? RK_NOTE_RECEIVING
                                                                           : RK_NOTE_SENDING);
    return is_due(convoy, transfer) ? rk_find_note(convoy->mailbox, peer_of(transfer), &like)
                                    : NULL;
}

static void make_offer(rk_convoy *convoy, rk_work *work, int peer) {
    rk_mailbox *mailbox = convoy->mailbox;
    offer *terms = rk_mpi_allocate(mailbox->mpi, sizeof *terms + work->count * sizeof(int));
    if (!terms)
        return;
    bool to_itself = peer == mailbox->mpi->rank;
    terms->count = 0;
    for (rk_transfer *transfer = work->transfers; transfer < work->transfers + work->count;
         transfer++) {
        const rk_note *note = peer_of(transfer) == peer ? counterpart_of(convoy, transfer) : NULL;
        if (!note)
            continue;
        terms->places[terms->count++] = note->tag;
        add_to_shipment(convoy, transfer);
        if (to_itself)
            add_to_shipment(convoy, &work->transfers[note->tag]);
        rk_discard_note(mailbox, note);
    }
    address_to_peer(convoy, peer);
    convoy->carrier->prepare(convoy->carrier->self, &convoy->shipment);
    terms->key = convoy->shipment.key;
    if (!to_itself)
        rk_send_note(mailbox, peer, (rk_note){.kind = RK_NOTE_OFFER}, terms,
                     sizeof *terms + terms->count * sizeof(int));
    convoy->stage = to_itself ? RK_CONVOY_SHIPPING : RK_CONVOY_OFFERING;
    rk_heap_give(terms);
}

static void accept_offer(rk_convoy *convoy, rk_work *work, int peer, const rk_note *note) {
    const offer *terms = (const offer *)note->data;
    for (int i = 0; i < terms->count; i++)
        add_to_shipment(convoy, &work->transfers[terms->places[i]]);
    address_to_peer(convoy, peer);
    convoy->shipment.key = terms->key;
    rk_discard_note(convoy->mailbox, note);
    rk_send_note(convoy->mailbox, peer, (rk_note){.kind = RK_NOTE_ACCEPTED}, NULL, 0);
    convoy->stage = RK_CONVOY_SHIPPING;
}

static void find_shipment(rk_convoy *convoy, rk_work *work) {
    for (int i = 0; i < work->count && convoy->stage == RK_CONVOY_FREE; i++) {
        rk_transfer *transfer = &work->transfers[i];
        if (!is_due(convoy, transfer))
            continue;
        if (rk_is_collective(transfer->request.op)) {
            agree_on_collective(convoy, transfer);
            continue;
        }
        int peer = peer_of(transfer);
        const rk_note *offered =
            rk_find_note(convoy->mailbox, peer, &(rk_note){.kind = RK_NOTE_OFFER});
        if (offered)
            accept_offer(convoy, work, peer, offered);
        else if (peer >= convoy->mailbox->mpi->rank && counterpart_of(convoy, transfer))
            make_offer(convoy, work, peer);
    }
}

static void hear_answer(rk_convoy *convoy) {
    const rk_note *answer =
        rk_find_note(convoy->mailbox, convoy->pair[1], &(rk_note){.kind = RK_NOTE_ACCEPTED});
    if (answer)
        convoy->stage = RK_CONVOY_SHIPPING;
    rk_discard_note(convoy->mailbox, answer);
}

void rk_convoy_advance(rk_convoy *convoy, rk_comm *comm) {
    for (rk_work *work = comm->current; convoy->carrier && work && work == comm->current;) {
        find_shipment(convoy, work);
        if (convoy->stage == RK_CONVOY_OFFERING)
            hear_answer(convoy);
        if (convoy->stage != RK_CONVOY_SHIPPING || convoy->mailbox->mpi->error.status != RK_OK ||
            !convoy->carrier->ship(convoy->carrier->self, &convoy->shipment))
            return;
        RK_EACH(transfer, convoy->shipment.transfers)
            rk_transfer_complete(comm, *transfer);
        convoy->shipment.transfers.count = 0;
        convoy->stage = RK_CONVOY_FREE;
    }
}

void rk_convoy_close(rk_convoy *convoy) {
    free(convoy->shipment.transfers.items);
}
