#include "runtime/comm/mpi/control_message.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/comm/splits.h"

rk_control_message rk_control_about(const rk_transfer *transfer, rk_control_kind kind) {
    return (rk_control_message){.kind = kind,
                                .group = transfer->request.group->id,
                                .sequence = transfer->sequence,
                                .signature = rk_signature_of(&transfer->request),
                                .splits_checksum = rk_splits_checksum(transfer->request.splits)};
}

bool rk_is_eager_message(const rk_request *request, int64_t eager) {
    return !rk_is_collective(request->op) && rk_is_eager(rk_bytes(request->tensor), eager);
}

// The analyzer's MPI checker expects each request to be waited for where it is made.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

void rk_send_control(rk_mailbox *mailbox, int peer, rk_control_message control, const void *data,
                     size_t size) {
    rk_mpi *mpi = mailbox->mpi;
    rk_mailbox_entry entry = {.control = rk_mpi_allocate(mpi, sizeof control + size), .peer = peer};
    if (!entry.control || !RK_PUSH(&mailbox->outbox, entry)) {
        rk_heap_give(entry.control);
        rk_error_no_memory(&mpi->error);
        return;
    }
    *entry.control = control;
    if (size)
        memcpy(entry.control->data, data, size);
    MPI_Request *request = &mailbox->outbox.items[mailbox->outbox.count - 1].request;
    mailbox->sent_to[peer] += RK_MPI(mpi, MPI_Isend, entry.control, (int)(sizeof control + size),
                                     MPI_BYTE, peer, 0, mpi->control, request);
}

// Without blocking, since a long eager send needs its sender's help to arrive.
static bool start_receiving(rk_mailbox *mailbox) {
    rk_mpi *mpi = mailbox->mpi;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    int found = 0;
    int size = 0;
    if (!RK_MPI(mpi, MPI_Improbe, MPI_ANY_SOURCE, 0, mpi->control, &found, &message, &status) ||
        !found || !RK_MPI(mpi, MPI_Get_count, &status, MPI_BYTE, &size))
        return false;
    rk_mailbox_entry entry = {.control = rk_mpi_allocate(mpi, size), .peer = status.MPI_SOURCE};
    if (!entry.control || !RK_PUSH(&mailbox->inbox, entry)) {
        rk_heap_give(entry.control);
        rk_error_no_memory(&mpi->error);
        return false;
    }
    mailbox->received++;
    return RK_MPI(mpi, MPI_Imrecv, entry.control, size, MPI_BYTE, &message,
                  &mailbox->inbox.items[mailbox->inbox.count - 1].request);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

void rk_mailbox_poll(rk_mailbox *mailbox) {
    while (start_receiving(mailbox))
        continue;
    RK_EACH(entry, mailbox->inbox)
        rk_mpi_test(mailbox->mpi, &entry->request);
    int kept = 0;
    RK_EACH(entry, mailbox->outbox) {
        if (rk_mpi_test(mailbox->mpi, &entry->request))
            rk_heap_give(entry->control);
        else
            mailbox->outbox.items[kept++] = *entry;
    }
    mailbox->outbox.count = kept;
}

const rk_control_message *rk_find_control(const rk_mailbox *mailbox, int peer,
                                          const rk_control_message *like) {
    RK_EACH(entry, mailbox->inbox) {
        const rk_control_message *control = entry->control;
        if (entry->peer == peer && entry->request == MPI_REQUEST_NULL &&
            control->kind == like->kind && control->group == like->group &&
            control->sequence == like->sequence)
            return rk_signature_conflict(&control->signature, &like->signature) ? NULL : control;
    }
    return NULL;
}

void rk_discard_control(rk_mailbox *mailbox, const rk_control_message *control) {
    RK_EACH(entry, mailbox->inbox)
        if (entry->control == control) {
            rk_heap_give(entry->control);
            *entry = mailbox->inbox.items[--mailbox->inbox.count];
            return;
        }
}

bool rk_mailbox_is_settled(const rk_mailbox *mailbox, int expected) {
    RK_EACH(entry, mailbox->inbox)
        if (entry->request != MPI_REQUEST_NULL)
            return false;
    return mailbox->received == expected && mailbox->outbox.count == 0;
}

void rk_mailbox_close(rk_mailbox *mailbox) {
    RK_EACH(entry, mailbox->inbox)
        rk_heap_give(entry->control);
    RK_EACH(entry, mailbox->outbox)
        rk_heap_give(entry->control);
    free(mailbox->inbox.items);
    free(mailbox->outbox.items);
}
