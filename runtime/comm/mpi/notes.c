#include "runtime/comm/mpi/notes.h"

#include <stdlib.h>
#include <string.h>

rk_note rk_note_about(const rk_transfer *transfer, rk_note_kind kind) {
    return (rk_note){.kind = kind,
                     .group = transfer->request.group->id,
                     .sequence = transfer->sequence,
                     .signature = rk_signature_of(&transfer->request)};
}

bool rk_is_letter(const rk_request *request, int64_t eager) {
    return !rk_is_collective(request->op) && rk_is_eager(rk_bytes(request->tensor), eager);
}

// The analyzer's MPI checker expects each request to be waited for where it is made.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

void rk_send_note(rk_mailbox *mailbox, int peer, rk_note note, const void *data, size_t size) {
    rk_mpi *mpi = mailbox->mpi;
    rk_envelope envelope = {.note = rk_mpi_allocate(mpi, sizeof note + size), .peer = peer};
    if (!envelope.note || !RK_PUSH(&mailbox->outbox, envelope)) {
        rk_heap_give(envelope.note);
        rk_error_no_memory(&mpi->error);
        return;
    }
    *envelope.note = note;
    if (size)
        memcpy(envelope.note->data, data, size);
    MPI_Request *request = &mailbox->outbox.items[mailbox->outbox.count - 1].request;
    mailbox->sent_to[peer] += RK_MPI(mpi, MPI_Isend, envelope.note, (int)(sizeof note + size),
                                     MPI_BYTE, peer, 0, mpi->notes, request);
}

// Without blocking, since a long letter needs its sender's help to arrive.
static bool start_receiving(rk_mailbox *mailbox) {
    rk_mpi *mpi = mailbox->mpi;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    int found = 0;
    int size = 0;
    if (!RK_MPI(mpi, MPI_Improbe, MPI_ANY_SOURCE, 0, mpi->notes, &found, &message, &status) ||
        !found || !RK_MPI(mpi, MPI_Get_count, &status, MPI_BYTE, &size))
        return false;
    rk_envelope envelope = {.note = rk_mpi_allocate(mpi, size), .peer = status.MPI_SOURCE};
    if (!envelope.note || !RK_PUSH(&mailbox->inbox, envelope)) {
        rk_heap_give(envelope.note);
        rk_error_no_memory(&mpi->error);
        return false;
    }
    mailbox->received++;
    return RK_MPI(mpi, MPI_Imrecv, envelope.note, size, MPI_BYTE, &message,
                  &mailbox->inbox.items[mailbox->inbox.count - 1].request);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

void rk_mailbox_poll(rk_mailbox *mailbox) {
    while (start_receiving(mailbox))
        continue;
    RK_EACH(envelope, mailbox->inbox)
        rk_mpi_test(mailbox->mpi, &envelope->request);
    int kept = 0;
    RK_EACH(envelope, mailbox->outbox) {
        if (rk_mpi_test(mailbox->mpi, &envelope->request))
            rk_heap_give(envelope->note);
        else
            mailbox->outbox.items[kept++] = *envelope;
    }
    mailbox->outbox.count = kept;
}

const rk_note *rk_find_note(const rk_mailbox *mailbox, int peer, const rk_note *like) {
    RK_EACH(envelope, mailbox->inbox) {
        const rk_note *note = envelope->note;
        if (envelope->peer == peer && envelope->request == MPI_REQUEST_NULL &&
            note->kind == like->kind && note->group == like->group &&
            note->sequence == like->sequence)
            return rk_signature_conflict(&note->signature, &like->signature) ? NULL : note;
    }
    return NULL;
}

void rk_discard_note(rk_mailbox *mailbox, const rk_note *note) {
    RK_EACH(envelope, mailbox->inbox)
        if (envelope->note == note) {
            rk_heap_give(envelope->note);
            *envelope = mailbox->inbox.items[--mailbox->inbox.count];
            return;
        }
}

bool rk_mailbox_is_settled(const rk_mailbox *mailbox, int expected) {
    RK_EACH(envelope, mailbox->inbox)
        if (envelope->request != MPI_REQUEST_NULL)
            return false;
    return mailbox->received == expected && mailbox->outbox.count == 0;
}

void rk_mailbox_close(rk_mailbox *mailbox) {
    RK_EACH(envelope, mailbox->inbox)
        rk_heap_give(envelope->note);
    RK_EACH(envelope, mailbox->outbox)
        rk_heap_give(envelope->note);
    free(mailbox->inbox.items);
    free(mailbox->outbox.items);
}
