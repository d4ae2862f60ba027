#include "runtime/comm/mpi/flight.h"

#include <limits.h>
#include <string.h>

#include "runtime/comm/mpi/agreement.h"

// The analyzer's MPI checker expects each request to be waited for where it is made.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

static MPI_Datatype datatype_of(const rk_flight *flight) {
    _Static_assert(RK_DTYPES == 6, "every dtype needs an MPI datatype");
    const MPI_Datatype datatypes[RK_DTYPES] = {
        [RK_F32] = MPI_FLOAT,   [RK_F64] = MPI_DOUBLE,    [RK_I32] = MPI_INT32_T,
        [RK_I64] = MPI_INT64_T, [RK_BF16] = MPI_UINT16_T, [RK_F16] = MPI_UINT16_T};
    return datatypes[flight->about.signature.dtype];
}

static int count_of(const rk_flight *flight) {
    return (int)rk_count(flight->request->tensor);
}

static rk_note note_about(const rk_flight *flight, rk_note_kind kind) {
    rk_note note = flight->about;
    note.kind = kind;
    return note;
}

static bool is_root(const rk_request *request) {
    return request->peer == request->group->index;
}

static const rk_tensor *input_of(const rk_request *request) {
    if (request->op == RK_RECEIVE || (request->op == RK_BROADCAST && !is_root(request)))
        return NULL;
    return request->op == RK_REDUCE_SCATTER ? request->all : request->tensor;
}

static rk_tensor *output_of(const rk_request *request) {
    if (request->op == RK_SEND || (request->op == RK_BROADCAST && is_root(request)) ||
        (request->op == RK_REDUCE && !is_root(request)))
        return NULL;
    return request->op == RK_ALL_GATHER ? request->all : request->tensor;
}

static rk_flight_buffer open_buffer(rk_mpi *mpi, const rk_tensor *x, bool needs_copy) {
    if (x && !needs_copy) {
        rk_view view = rk_view_of(x);
        void *bytes = rk_view_in_host_memory(&view);
        if (bytes)
            return (rk_flight_buffer){bytes, rk_memory_retain(view.memory)};
    }
    return (rk_flight_buffer){.bytes = rk_mpi_allocate(mpi, rk_bytes(x))};
}

static void close_buffer(rk_flight_buffer buffer) {
    if (buffer.own)
        rk_memory_release(buffer.own);
    else
        rk_heap_give(buffer.bytes);
}

void rk_flight_begin(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox, rk_transfer *transfer,
                     int64_t eager, int tag) {
    rk_mpi *mpi = mailbox->mpi;
    const rk_request *request = &transfer->request;
    int64_t bytes = rk_bytes(request->tensor);
    *flight = (rk_flight){
        .transfer = transfer,
        .request = request,
        .about = rk_note_about(transfer, RK_NOTE_RECEIVING),
        .eager = rk_is_letter(request, eager),
        .operation = MPI_REQUEST_NULL,
    };
    flight->about.tag = tag;
    if (rk_count(request->tensor) > INT_MAX ||
        (flight->eager && bytes > INT_MAX - (int64_t)sizeof(rk_note)))
        rk_error_set(&mpi->error, RK_SYSTEM, "%s is too large for MPI's counts",
                     rk_signature_label(&flight->about.signature).text);
    // A part may lie within the whole, and MPI's buffers must not overlap.
    flight->part = open_buffer(mpi, request->tensor, request->all != NULL);
    flight->all = open_buffer(mpi, request->all, false);
    if (mpi->error.status != RK_OK)
        return;
    const rk_flight_buffer *input = request->op == RK_REDUCE_SCATTER ? &flight->all : &flight->part;
    if (input_of(request) && !input->own)
        rk_read_lent(ctx, input_of(request), input->bytes);

    int peer = flight->about.signature.peer;
    if (rk_is_collective(request->op)) {
        rk_announce_arrival(mailbox, transfer);
    } else if (request->op == RK_SEND && flight->eager) {
        rk_send_note(mailbox, peer, note_about(flight, RK_NOTE_LETTER), flight->part.bytes, bytes);
        flight->moving = true;
    } else if (request->op == RK_RECEIVE && !flight->eager) {
        flight->moving = RK_MPI(mpi, MPI_Irecv, flight->part.bytes, count_of(flight),
                                datatype_of(flight), peer, tag, mpi->data, &flight->operation);
        rk_send_note(mailbox, peer, note_about(flight, RK_NOTE_RECEIVING), NULL, 0);
    }
}

// Making one waits for every member, even in a call that only posts. Unless the rank says so, it
// looks busy, and takes the blame for a member that is.
static MPI_Comm communicator_of(const rk_group *group, rk_comm *comm, rk_mpi *mpi) {
    MPI_Comm communicator = rk_mpi_find_communicator(mpi, group->id);
    if (communicator == MPI_COMM_NULL) {
        rk_ticket before = comm->announced;
        rk_announce_wait(comm, comm->current->ticket);
        communicator = rk_mpi_make_communicator(mpi, group->id, group->members, group->size);
        rk_announce_wait(comm, before);
    }
    return communicator;
}

static bool start_collective(rk_flight *flight, rk_comm *comm, rk_mpi *mpi) {
    const rk_request *request = flight->request;
    MPI_Comm group = communicator_of(request->group, comm, mpi);
    MPI_Op how = mpi->reductions[flight->about.signature.dtype][flight->about.signature.reduction];
    MPI_Datatype type = datatype_of(flight);
    MPI_Request *started = &flight->operation;
    int count = count_of(flight);
    void *part = flight->part.bytes;
    switch (request->op) {
    case RK_ALL_REDUCE:
        return RK_MPI(mpi, MPI_Iallreduce, MPI_IN_PLACE, part, count, type, how, group, started);
    case RK_ALL_GATHER:
        return RK_MPI(mpi, MPI_Iallgather, part, count, type, flight->all.bytes, count, type, group,
                      started);
    case RK_REDUCE_SCATTER:
        return RK_MPI(mpi, MPI_Ireduce_scatter_block, flight->all.bytes, part, count, type, how,
                      group, started);
    case RK_BROADCAST:
        return RK_MPI(mpi, MPI_Ibcast, part, count, type, request->peer, group, started);
    case RK_REDUCE:
        return RK_MPI(mpi, MPI_Ireduce, is_root(request) ? MPI_IN_PLACE : part,
                      is_root(request) ? part : NULL, count, type, how, request->peer, group,
                      started);
    default:
        return RK_MPI(mpi, MPI_Ibarrier, group, started);
    }
}

static bool have_all_agreed(const rk_flight *flight, rk_mailbox *mailbox) {
    bool agreed = rk_has_agreement(mailbox, flight->transfer, NULL, 0);
    if (agreed && flight->request->group->index == 0)
        rk_tell_agreement(mailbox, flight->transfer, NULL, 0);
    return agreed;
}

static bool start_if_agreed(rk_flight *flight, rk_comm *comm, rk_mailbox *mailbox) {
    rk_mpi *mpi = mailbox->mpi;
    if (rk_is_collective(flight->request->op))
        return have_all_agreed(flight, mailbox) && start_collective(flight, comm, mpi);

    int peer = flight->about.signature.peer;
    bool sending = flight->request->op == RK_SEND;
    rk_note wanted = note_about(flight, sending ? RK_NOTE_RECEIVING : RK_NOTE_LETTER);
    const rk_note *note = rk_find_note(mailbox, peer, &wanted);
    if (!note)
        return false;
    if (!sending)
        memcpy(flight->part.bytes, note->data, rk_bytes(flight->request->tensor));
    bool started =
        !sending || RK_MPI(mpi, MPI_Issend, flight->part.bytes, count_of(flight),
                           datatype_of(flight), peer, note->tag, mpi->data, &flight->operation);
    rk_discard_note(mailbox, note);
    return started;
}

bool rk_flight_advance(rk_flight *flight, rk_context *ctx, rk_mailbox *mailbox) {
    if (!flight->moving && mailbox->mpi->error.status == RK_OK)
        flight->moving = start_if_agreed(flight, ctx->comm, mailbox);
    if (!flight->moving || !rk_mpi_test(mailbox->mpi, &flight->operation))
        return false;
    const rk_flight_buffer *output =
        flight->request->op == RK_ALL_GATHER ? &flight->all : &flight->part;
    if (output_of(flight->request) && !output->own)
        rk_write_lent(ctx, output_of(flight->request), output->bytes);
    return true;
}

void rk_flight_close(rk_flight *flight, rk_mpi *mpi) {
    bool withdrawn =
        flight->operation == MPI_REQUEST_NULL ||
        (flight->request->op == RK_RECEIVE && RK_MPI(mpi, MPI_Cancel, &flight->operation) &&
         RK_MPI(mpi, MPI_Wait, &flight->operation, MPI_STATUS_IGNORE));
    if (!withdrawn) { // MPI may still write to the buffers, so those have to stay
        if (mpi->error.status == RK_OK)
            rk_error_set(&mpi->error, RK_SYSTEM, "a %s was given up half way",
                         rk_comm_op_name(flight->request->op));
        return;
    }
    close_buffer(flight->part);
    close_buffer(flight->all);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
