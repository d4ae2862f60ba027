#include "runtime/tests/stand-in/nccl_operation.h"

#include <math.h>
#include <string.h>

#include "runtime/device/half.h"
#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

const char *rk_nccl_name(rk_nccl_kind kind) {
    static const char *const names[] = {
        [RK_NCCL_ALL_REDUCE] = "ncclAllReduce",
        [RK_NCCL_ALL_GATHER] = "ncclAllGather",
        [RK_NCCL_REDUCE_SCATTER] = "ncclReduceScatter",
        [RK_NCCL_BROADCAST] = "ncclBroadcast",
        [RK_NCCL_REDUCE] = "ncclReduce",
        [RK_NCCL_SEND] = "ncclSend",
        [RK_NCCL_RECEIVE] = "ncclRecv",
    };
    return names[kind];
}

size_t rk_nccl_element_bytes(ncclDataType_t dtype) {
    if (dtype == ncclFloat16 || dtype == ncclBfloat16)
        return 2;
    if (dtype == ncclInt32 || dtype == ncclFloat32)
        return 4;
    return dtype == ncclInt64 || dtype == ncclFloat64 ? 8 : 0;
}

static bool is_collective(const rk_nccl_operation *o) {
    return o->terms.kind != RK_NCCL_SEND && o->terms.kind != RK_NCCL_RECEIVE;
}

static rk_port *own_port(const rk_nccl_operation *o) {
    rk_seat *seat = &o->comm->board->seats[o->comm->rank];
    if (is_collective(o))
        return &seat->collectives;
    return o->terms.kind == RK_NCCL_SEND ? &seat->sends[o->peer] : &seat->receives[o->peer];
}

// The other end of the operation's sequence on that rank; NULL if it has no part there.
static const rk_port *far_port(const rk_nccl_operation *o, int rank) {
    const rk_seat *seat = &o->comm->board->seats[rank];
    int own_rank = o->comm->rank;
    if (is_collective(o))
        return rank == own_rank ? NULL : &seat->collectives;
    if (rank != o->peer)
        return NULL;
    return o->terms.kind == RK_NCCL_SEND ? &seat->receives[own_rank] : &seat->sends[own_rank];
}

// Loops with `port` pointing at each far port in turn.
#define EACH_FAR_PORT(port, o)                                                                     \
    for (int far_rank = 0; far_rank < (o)->comm->size; far_rank++)                                 \
        for (const rk_port *port = far_port(o, far_rank); port; port = NULL)

// Where a rank posts its data for this operation.
static char *data_of(const rk_nccl_operation *o, int sender) {
    int receiver = o->terms.kind == RK_NCCL_SEND ? o->peer : o->comm->rank;
    return o->comm->board->data[sender][is_collective(o) ? RK_BOARD_RANKS : receiver];
}

void rk_nccl_issue(rk_nccl_operation *operation) {
    operation->number = ++own_port(operation)->issued;
    operation->comm->unfinished++;
    rk_comm_connect(operation->comm, operation->terms.kind);
    operation->comm->doomed |= operation->faulty && !rk_process_settings()->fails_silently;
}

bool rk_nccl_is_connected(const rk_nccl_operation *operation) {
    EACH_FAR_PORT(port, operation) {
        if (!port->issued)
            return false;
    }
    return true;
}

bool rk_nccl_is_awaited(const rk_nccl_operation *operation) {
    EACH_FAR_PORT(port, operation) {
        if (port->running >= operation->number)
            return true;
    }
    return false;
}

// Sums wrap.
static int64_t combine_integers(ncclRedOp_t op, int64_t a, int64_t b) {
    if (op == ncclSum)
        return (int64_t)((uint64_t)a + (uint64_t)b);
    return (a > b) == (op == ncclMax) ? a : b;
}

// Of a NaN and a number, the maximum and the minimum are the number.
static double combine_reals(ncclRedOp_t op, double a, double b) {
    return op == ncclSum ? a + b : op == ncclMax ? fmax(a, b) : fmin(a, b);
}

static uint16_t combine_halves(ncclRedOp_t op, rk_half_format format, uint16_t a, uint16_t b) {
    return rk_round_to_half(format,
                            combine_reals(op, rk_half_value(format, a), rk_half_value(format, b)));
}

// Each communicator has a ring of its own, which follows from where its first rank is.
static size_t ring_offset(const rk_nccl_operation *o) {
    const rk_seat *first = &o->comm->board->seats[0];
    size_t place = first->host + (size_t)first->physical_gpu;
    return place && o->comm->size > 1 ? 1 + place % (size_t)(o->comm->size - 1) : 0;
}

// As in a ring, the order of the ranks depends on the element's position, and every hop rounds.
#define DEFINE_REDUCTION(name, type, combine)                                                      \
    static void reduce_##name(const rk_nccl_operation *o, size_t first) {                          \
        int size = o->comm->size;                                                                  \
        size_t offset = ring_offset(o);                                                            \
        for (size_t i = first; i < first + o->terms.count; i++) {                                  \
            int rank = size - 1 - (int)((i + offset) % (size_t)size);                              \
            type total = ((const type *)data_of(o, rank))[i];                                      \
            for (int taken = 1; taken < size; taken++) {                                           \
                rank = (rank ? rank : size) - 1;                                                   \
                type value = ((const type *)data_of(o, rank))[i];                                  \
                total = (type)(combine);                                                           \
            }                                                                                      \
            ((type *)o->to)[i - first] = total;                                                    \
        }                                                                                          \
    }
DEFINE_REDUCTION(int32, int32_t, combine_integers(o->terms.op, total, value))
DEFINE_REDUCTION(int64, int64_t, combine_integers(o->terms.op, total, value))
DEFINE_REDUCTION(float, float, combine_reals(o->terms.op, total, value))
DEFINE_REDUCTION(double, double, combine_reals(o->terms.op, total, value))
DEFINE_REDUCTION(bf16, uint16_t, combine_halves(o->terms.op, RK_BF16_FRACTION, total, value))
DEFINE_REDUCTION(f16, uint16_t, combine_halves(o->terms.op, RK_F16_FRACTION, total, value))

static void reduce(const rk_nccl_operation *o, size_t first) {
    static void (*const by_dtype[])(const rk_nccl_operation *, size_t) = {
        [ncclInt32] = reduce_int32,    [ncclInt64] = reduce_int64,   [ncclFloat32] = reduce_float,
        [ncclFloat64] = reduce_double, [ncclBfloat16] = reduce_bf16, [ncclFloat16] = reduce_f16,
    };
    by_dtype[o->terms.dtype](o, first);
}

static void write_result(const rk_nccl_operation *o) {
    rk_arena_open(o->comm->gpu);
    switch (o->terms.kind) {
    case RK_NCCL_ALL_GATHER:
        for (int rank = 0; rank < o->comm->size; rank++)
            memcpy(o->to + (size_t)rank * o->from_bytes, data_of(o, rank), o->from_bytes);
        break;
    case RK_NCCL_BROADCAST:
        memcpy(o->to, data_of(o, o->terms.root), o->to_bytes);
        break;
    case RK_NCCL_RECEIVE:
        memcpy(o->to, data_of(o, o->peer), o->to_bytes);
        break;
    case RK_NCCL_REDUCE_SCATTER:
        reduce(o, (size_t)o->comm->rank * o->terms.count);
        break;
    default:
        reduce(o, 0);
    }
}

static void check_agreement(const rk_nccl_operation *o, const rk_nccl_terms *theirs) {
    const rk_nccl_terms *ours = &o->terms;
    const char *difference = is_collective(o) && ours->kind != theirs->kind ? "collective"
                             : ours->count != theirs->count                 ? "count"
                             : ours->dtype != theirs->dtype                 ? "dtype"
                             : ours->op != theirs->op                       ? "reduction"
                             : ours->root != theirs->root                   ? "root"
                                                                            : NULL;
    if (difference)
        rk_violation("ranks disagree on the %s: %s of %zu elements meets %s of %zu", difference,
                     rk_nccl_name(ours->kind), ours->count, rk_nccl_name(theirs->kind),
                     theirs->count);
}

// A port holds one operation's data, so every reader must be done with the one before.
static bool try_to_post(const rk_nccl_operation *o, rk_port *own) {
    EACH_FAR_PORT(port, o) {
        if (port->finished < o->number - 1)
            return false;
    }
    if (o->from_bytes) {
        rk_arena_open(o->comm->gpu);
        memcpy(data_of(o, o->comm->rank), o->from, o->from_bytes);
    }
    own->terms = o->terms;
    own->posted = o->number;
    return true;
}

// A send is over when its receive is.
static bool try_to_finish(rk_nccl_operation *o, rk_port *own) {
    bool sends = o->terms.kind == RK_NCCL_SEND;
    EACH_FAR_PORT(port, o) {
        if ((sends ? port->finished : port->posted) < o->number)
            return false;
        if (!sends)
            check_agreement(o, &port->terms);
    }
    if (o->to_bytes)
        write_result(o);
    own->finished = o->number;
    rk_nccl_end(o);
    return true;
}

bool rk_nccl_step(rk_nccl_operation *operation) {
    rk_port *own = own_port(operation);
    if (operation->faulty || operation->comm->error || own->finished != operation->number - 1)
        return false;
    own->running = operation->number;
    bool must_post = operation->terms.kind != RK_NCCL_RECEIVE && own->posted < operation->number;
    return must_post ? try_to_post(operation, own) : try_to_finish(operation, own);
}

void rk_nccl_end(rk_nccl_operation *operation) {
    operation->comm->unfinished--;
    operation->comm = NULL;
}
