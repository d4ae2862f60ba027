// The calls that make operations: their checks, and the group that gathers them.
#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/nccl_batch.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

enum { GROUP_OPERATIONS = 2048 };

static struct {
    int depth, count;
    ncclResult_t error; // the first; it drops the whole group
    rk_nccl_operation members[GROUP_OPERATIONS];
} group;

static ncclResult_t check_arguments(const rk_nccl_operation *o) {
    ncclComm_t comm = o->comm;
    ncclResult_t error = rk_comm_check_ready(comm);
    if (error)
        return error;
    if (!rk_nccl_element_bytes(o->terms.dtype))
        return rk_comm_fail(comm, ncclInvalidArgument, "unknown dtype");
    if (o->terms.op != ncclSum && o->terms.op != ncclMax && o->terms.op != ncclMin)
        return rk_comm_fail(comm, ncclInvalidArgument, "unknown reduction");
    if (o->terms.root < 0 || o->terms.root >= comm->size || o->peer < 0 || o->peer >= comm->size)
        return rk_comm_fail(comm, ncclInvalidArgument, "the root or peer is out of range");
    if (!o->stream || rk_stream_gpu(o->stream) != comm->gpu)
        return rk_comm_fail(comm, ncclUnhandledCudaError,
                            "the stream is the default one, or another GPU's");
    return ncclSuccess;
}

static void measure_buffers(rk_nccl_operation *o) {
    rk_nccl_kind kind = o->terms.kind;
    bool is_root = o->terms.root == o->comm->rank;
    bool reads = kind == RK_NCCL_BROADCAST ? is_root : kind != RK_NCCL_RECEIVE;
    bool writes = kind == RK_NCCL_REDUCE ? is_root : kind != RK_NCCL_SEND;
    size_t one = o->terms.count * rk_nccl_element_bytes(o->terms.dtype);
    size_t all = one * (size_t)o->comm->size;
    o->from_bytes = !reads ? 0 : kind == RK_NCCL_REDUCE_SCATTER ? all : one;
    o->to_bytes = !writes ? 0 : kind == RK_NCCL_ALL_GATHER ? all : one;
}

static bool is_usable(const rk_nccl_operation *o, const void *buffer, size_t bytes) {
    return !bytes || (rk_arena_holds(o->comm->gpu, buffer, bytes) &&
                      (uintptr_t)buffer % rk_nccl_element_bytes(o->terms.dtype) == 0);
}

static bool is_in_place(const rk_nccl_operation *o) {
    size_t rank = (size_t)o->comm->rank;
    if (o->terms.kind == RK_NCCL_ALL_GATHER)
        return o->from == o->to + rank * o->from_bytes;
    if (o->terms.kind == RK_NCCL_REDUCE_SCATTER)
        return o->to == o->from + rank * o->to_bytes;
    return o->from == o->to;
}

static bool writes_over_input(const rk_nccl_operation *writer, const rk_nccl_operation *reader) {
    return rk_ranges_overlap(writer->to, writer->to_bytes, reader->from, reader->from_bytes);
}

static void check_buffers(const rk_nccl_operation *o) {
    const char *name = rk_nccl_name(o->terms.kind);
    if (!is_usable(o, o->from, o->from_bytes) || !is_usable(o, o->to, o->to_bytes))
        rk_violation("a buffer of %s is not aligned and within an allocation of its GPU", name);
    if (o->terms.count > RK_PORT_BYTES || o->from_bytes > RK_PORT_BYTES)
        rk_violation("messages of over %d bytes are not modelled", RK_PORT_BYTES);
    if (writes_over_input(o, o) && !is_in_place(o))
        rk_violation("the buffers of %s overlap, but not in its in-place form", name);
    for (const rk_nccl_operation *other = group.members; other < group.members + group.count;
         other++)
        if (writes_over_input(o, other) || writes_over_input(other, o) ||
            rk_ranges_overlap(o->to, o->to_bytes, other->to, other->to_bytes))
            rk_violation("the buffers of %s and %s overlap in one group",
                         rk_nccl_name(other->terms.kind), name);
}

// How many more sends than receives the group has between this communicator's rank and itself.
static int unmatched_with_self(ncclComm_t comm) {
    int balance = 0;
    for (const rk_nccl_operation *o = group.members; o < group.members + group.count; o++)
        if (o->comm == comm && o->peer == comm->rank)
            balance += (o->terms.kind == RK_NCCL_SEND) - (o->terms.kind == RK_NCCL_RECEIVE);
    return balance;
}

static ncclResult_t close_group(void) {
    ncclResult_t result = group.error;
    for (int i = 0; i < group.count; i++) {
        ncclComm_t comm = group.members[i].comm;
        rk_handle_check(comm, RK_COMMUNICATOR_HANDLE);
        if (!result && unmatched_with_self(comm))
            result = rk_comm_fail(comm, ncclInvalidUsage,
                                  "a send to self and its receive must be in one group");
    }
    if (result) {
        for (int i = 0; i < group.count; i++)
            rk_comm_fail(group.members[i].comm, result, ncclGetLastError(NULL));
    } else if (group.count) {
        rk_batch_issue(group.members, group.count);
        result = ncclInProgress;
    }
    group.count = 0;
    group.error = ncclSuccess;
    return result;
}

ncclResult_t ncclGroupStart(void) {
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (!group.depth)
        return rk_comm_fail(NULL, ncclInvalidUsage, "no group is open");
    rk_log_line("group %d", group.count);
    return --group.depth ? ncclSuccess : close_group();
}

// Empty collectives are dropped, but empty sends and receives must still meet.
static void gather(rk_nccl_operation o) {
    if (!o.terms.count && o.terms.kind != RK_NCCL_SEND && o.terms.kind != RK_NCCL_RECEIVE)
        return;
    if (group.count == GROUP_OPERATIONS)
        rk_violation("groups of over %d operations are not modelled", GROUP_OPERATIONS);
    measure_buffers(&o);
    check_buffers(&o);
    o.faulty = ++rk_tally()->nccl_operations == rk_process_settings()->faulty_nccl_operation;
    group.members[group.count++] = o;
}

static ncclResult_t submit(rk_nccl_terms terms, const void *from, void *to, int peer,
                           ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_operation o = {
        .terms = terms, .comm = comm, .stream = stream, .peer = peer, .from = from, .to = to};
    ncclResult_t error = check_arguments(&o);
    if (!error)
        gather(o);
    else if (!group.error)
        group.error = error;
    return group.depth ? error : close_group();
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {.kind = RK_NCCL_ALL_REDUCE, .dtype = dtype, .op = op, .count = count};
    return submit(terms, from, to, 0, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t dtype,
                           ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {.kind = RK_NCCL_ALL_GATHER, .dtype = dtype, .count = count};
    return submit(terms, from, to, 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t dtype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {
        .kind = RK_NCCL_REDUCE_SCATTER, .dtype = dtype, .op = op, .count = count};
    return submit(terms, from, to, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t dtype, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {.kind = RK_NCCL_BROADCAST, .dtype = dtype, .root = root, .count = count};
    return submit(terms, from, to, 0, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t dtype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {
        .kind = RK_NCCL_REDUCE, .dtype = dtype, .op = op, .root = root, .count = count};
    return submit(terms, from, to, 0, comm, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t dtype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    rk_nccl_terms terms = {.kind = RK_NCCL_SEND, .dtype = dtype, .count = count};
    return submit(terms, from, NULL, peer, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    rk_nccl_terms terms = {.kind = RK_NCCL_RECEIVE, .dtype = dtype, .count = count};
    return submit(terms, NULL, to, peer, comm, stream);
}
