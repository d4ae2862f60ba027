#include "runtime/comm/mpi/request.h"

#include <limits.h>
#include <string.h>

#include "runtime/comm/mpi/handshake.h"
#include "runtime/comm/splits.h"
#include "runtime/comm/term.h"

// The analyzer's MPI checker expects each request to be waited for where it is made.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

static MPI_Datatype datatype_of(const rk_mpi_request *self) {
    _Static_assert(RK_DTYPES == 6, "every dtype needs an MPI datatype");
    const MPI_Datatype datatypes[RK_DTYPES] = {
        [RK_F32] = MPI_FLOAT,   [RK_F64] = MPI_DOUBLE,    [RK_I32] = MPI_INT32_T,
        [RK_I64] = MPI_INT64_T, [RK_BF16] = MPI_UINT16_T, [RK_F16] = MPI_UINT16_T};
    return datatypes[self->about.signature.dtype];
}

static int count_of(const rk_mpi_request *self) {
    return (int)rk_count(self->request->tensor);
}

static rk_control_message control_about(const rk_mpi_request *self, rk_control_kind kind) {
    rk_control_message control = self->about;
    control.kind = kind;
    return control;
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
    return rk_writes_all(request) ? request->all : request->tensor;
}

static rk_mpi_buffer open_buffer(rk_mpi *mpi, const rk_tensor *x, bool needs_copy) {
    if (x && !needs_copy) {
        rk_view view = rk_view_of(x);
        void *bytes = rk_view_in_host_memory(&view);
        if (bytes)
            return (rk_mpi_buffer){bytes, rk_memory_retain(view.memory)};
    }
    return (rk_mpi_buffer){.bytes = rk_mpi_allocate(mpi, rk_bytes(x))};
}

static void close_buffer(rk_mpi_buffer buffer) {
    if (buffer.own)
        rk_memory_release(buffer.own);
    else
        rk_heap_give(buffer.bytes);
}

void rk_mpi_request_begin(rk_mpi_request *self, rk_context *ctx, rk_mailbox *mailbox,
                          rk_transfer *transfer, int64_t eager, int tag) {
    rk_mpi *mpi = mailbox->mpi;
    const rk_request *request = &transfer->request;
    int64_t bytes = rk_bytes(request->tensor);
    *self = (rk_mpi_request){
        .transfer = transfer,
        .request = request,
        .about = rk_control_about(transfer, RK_CONTROL_RECEIVING),
        .eager = rk_is_eager_message(request, eager),
        .operation = MPI_REQUEST_NULL,
    };
    self->about.tag = tag;
    if (rk_count(request->tensor) > INT_MAX ||
        (request->op == RK_ALL_TO_ALL && rk_count(request->all) > INT_MAX) ||
        (self->eager && bytes > INT_MAX - (int64_t)sizeof(rk_control_message)))
        rk_error_set(&mpi->error, RK_SYSTEM, "%s is too large for MPI's counts",
                     rk_signature_label(&self->about.signature).text);
    // A part may lie within the whole, and MPI's buffers must not overlap.
    self->part = open_buffer(mpi, request->tensor, request->all != NULL);
    self->all = open_buffer(mpi, request->all, false);
    if (mpi->error.status != RK_OK)
        return;
    const rk_mpi_buffer *input = request->op == RK_REDUCE_SCATTER ? &self->all : &self->part;
    if (input_of(request) && !input->own)
        rk_read_lent(ctx, input_of(request), input->bytes);

    int peer = self->about.signature.peer;
    if (rk_is_collective(request->op)) {
        rk_handshake_begin(mailbox, transfer);
    } else if (request->op == RK_SEND && self->eager) {
        rk_send_control(mailbox, peer, control_about(self, RK_CONTROL_EAGER_SEND), self->part.bytes,
                        bytes);
        self->moving = true;
    } else if (request->op == RK_RECEIVE && !self->eager) {
        self->moving = RK_MPI(mpi, MPI_Irecv, self->part.bytes, count_of(self), datatype_of(self),
                              peer, tag, mpi->data, &self->operation);
        rk_send_control(mailbox, peer, control_about(self, RK_CONTROL_RECEIVING), NULL, 0);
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

static bool start_all_to_all(rk_mpi_request *self, MPI_Comm group, rk_mpi *mpi) {
    size_t size = self->request->group->size;
    self->split_arrays = rk_mpi_allocate(mpi, 4 * size * sizeof(int));
    if (!self->split_arrays)
        return false;
    int *sent = self->split_arrays;
    int *sent_from = sent + size;
    int *expected = sent_from + size;
    int *expected_at = expected + size;
    for (int peer = 0; peer < (int)size; peer++) {
        rk_split_sizes elements = rk_elements_with(self->request->splits, peer);
        sent[peer] = (int)elements.sent;
        expected[peer] = (int)elements.expected;
        sent_from[peer] = peer ? sent_from[peer - 1] + sent[peer - 1] : 0;
        expected_at[peer] = peer ? expected_at[peer - 1] + expected[peer - 1] : 0;
    }
    MPI_Datatype type = datatype_of(self);
    return RK_MPI(mpi, MPI_Ialltoallv, self->part.bytes, sent, sent_from, type, self->all.bytes,
                  expected, expected_at, type, group, &self->operation);
}

static bool start_collective(rk_mpi_request *self, rk_comm *comm, rk_mpi *mpi) {
    const rk_request *request = self->request;
    MPI_Comm group = communicator_of(request->group, comm, mpi);
    MPI_Op how = mpi->reductions[self->about.signature.dtype][self->about.signature.reduction];
    MPI_Datatype type = datatype_of(self);
    MPI_Request *started = &self->operation;
    int count = count_of(self);
    void *part = self->part.bytes;
    switch (request->op) {
    case RK_ALL_REDUCE:
        return RK_MPI(mpi, MPI_Iallreduce, MPI_IN_PLACE, part, count, type, how, group, started);
    case RK_ALL_GATHER:
        return RK_MPI(mpi, MPI_Iallgather, part, count, type, self->all.bytes, count, type, group,
                      started);
    case RK_REDUCE_SCATTER:
        return RK_MPI(mpi, MPI_Ireduce_scatter_block, self->all.bytes, part, count, type, how,
                      group, started);
    case RK_ALL_TO_ALL:
        return start_all_to_all(self, group, mpi);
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

static bool have_all_agreed(const rk_mpi_request *self, rk_mailbox *mailbox) {
    bool agreed = rk_handshake_poll(mailbox, self->transfer, NULL, 0);
    if (agreed && self->request->group->index == 0)
        rk_handshake_reply(mailbox, self->transfer, NULL, 0);
    return agreed;
}

static bool start_if_agreed(rk_mpi_request *self, rk_comm *comm, rk_mailbox *mailbox) {
    rk_mpi *mpi = mailbox->mpi;
    if (rk_is_collective(self->request->op))
        return have_all_agreed(self, mailbox) && start_collective(self, comm, mpi);

    int peer = self->about.signature.peer;
    bool sending = self->request->op == RK_SEND;
    rk_control_message wanted =
        control_about(self, sending ? RK_CONTROL_RECEIVING : RK_CONTROL_EAGER_SEND);
    const rk_control_message *control = rk_find_control(mailbox, peer, &wanted);
    if (!control)
        return false;
    if (!sending)
        memcpy(self->part.bytes, control->data, rk_bytes(self->request->tensor));
    bool started =
        !sending || RK_MPI(mpi, MPI_Issend, self->part.bytes, count_of(self), datatype_of(self),
                           peer, control->tag, mpi->data, &self->operation);
    rk_discard_control(mailbox, control);
    return started;
}

bool rk_mpi_request_advance(rk_mpi_request *self, rk_context *ctx, rk_mailbox *mailbox) {
    if (!self->moving && mailbox->mpi->error.status == RK_OK)
        self->moving = start_if_agreed(self, ctx->comm, mailbox);
    if (!self->moving || !rk_mpi_test(mailbox->mpi, &self->operation))
        return false;
    const rk_mpi_buffer *output = rk_writes_all(self->request) ? &self->all : &self->part;
    if (output_of(self->request) && !output->own)
        rk_write_lent(ctx, output_of(self->request), output->bytes);
    return true;
}

void rk_mpi_request_close(rk_mpi_request *self, rk_mpi *mpi) {
    bool withdrawn =
        self->operation == MPI_REQUEST_NULL ||
        (self->request->op == RK_RECEIVE && RK_MPI(mpi, MPI_Cancel, &self->operation) &&
         RK_MPI(mpi, MPI_Wait, &self->operation, MPI_STATUS_IGNORE));
    if (!withdrawn) { // MPI may still write to the buffers, so those have to stay
        if (mpi->error.status == RK_OK)
            rk_error_set(&mpi->error, RK_SYSTEM, "a %s was given up half way",
                         rk_comm_op_name(self->request->op));
        return;
    }
    close_buffer(self->part);
    close_buffer(self->all);
    rk_heap_give(self->split_arrays);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
