#include "runtime/comm/queue.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/comm/splits.h"
#include "runtime/comm/term.h"
#include "runtime/tensor/overlap.h"

// Failures point at the caller's line.
#define require(ctx, request, condition, status, ...)                                              \
    (!rk_failed(ctx) &&                                                                            \
     ((condition) || (rk_fail_at(ctx, (request)->where, status, __VA_ARGS__), false)))

static bool has_room_for_all(rk_context *ctx, const rk_request *request) {
    const char *name = rk_comm_op_name(request->op);
    const rk_tensor *part = request->tensor;
    const rk_tensor *all = request->all;
    if (!require(ctx, request, all, RK_INVALID, "%s: there is no tensor for the whole", name) ||
        !require(ctx, request, all->device == part->device, RK_WRONG_DEVICE,
                 "%s: the part is on %s and the whole on %s", name,
                 rk_device_label(part->device).text, rk_device_label(all->device).text))
        return false;
    bool whole_parts =
        all->dtype == part->dtype && rk_count(part) > 0 && rk_count(all) % rk_count(part) == 0;
    if (whole_parts && rk_count(all) / rk_count(part) == request->group->size)
        return true;
    rk_label room = whole_parts ? rk_count_label(rk_count(all) / rk_count(part), "rank")
                                : rk_label_of("no whole number of %s", rk_tensor_label(part).text);
    return require(
        ctx, request, all->dtype == part->dtype && rk_count(all) == 0 && rk_count(part) == 0,
        RK_BAD_SHAPE, "%s: %s has room for %s, but group %s has %d", name,
        rk_tensor_label(all).text, room.text, request->group->name, request->group->size);
}

static bool is_apart_or_in_place(rk_context *ctx, const rk_request *request) {
    const rk_tensor *part = request->tensor;
    int64_t first = part->offset - request->all->offset;
    bool apart = part->memory != request->all->memory || first <= -rk_count(part) ||
                 first >= rk_count(request->all);
    return require(ctx, request, apart || first == request->group->index * rk_count(part),
                   RK_INVALID,
                   "%s: the part overlaps the whole, but not at this member's own place",
                   rk_comm_op_name(request->op));
}

static bool splits_cover(rk_context *ctx, const rk_request *request, const rk_tensor *x,
                         const int64_t *rows, const char *side) {
    int size = request->group->size;
    if (!require(ctx, request, x->shape.axes > 0, RK_BAD_SHAPE,
                 "all_to_all: the %s is a scalar, which has no rows", side))
        return false;
    int64_t left = rk_extent(x, 0);
    if (!rows)
        return require(ctx, request, left % size == 0, RK_BAD_SHAPE,
                       "all_to_all: the rows of the %s %s do not divide among %d ranks", side,
                       rk_tensor_label(x).text, size);
    int fitting = 0;
    while (fitting < size && rows[fitting] >= 0 && rows[fitting] <= left)
        left -= rows[fitting++];
    return require(ctx, request, fitting == size || rows[fitting] >= 0, RK_BAD_SHAPE,
                   "all_to_all: split %d of the %s is negative", fitting, side) &&
           require(ctx, request, fitting == size && left == 0, RK_BAD_SHAPE,
                   "all_to_all: the splits of the %s %s add up to %s rows than it has", side,
                   rk_tensor_label(x).text, fitting < size ? "more" : "fewer");
}

static bool is_valid_all_to_all(rk_context *ctx, const rk_request *request) {
    const rk_tensor *in = request->tensor;
    const rk_tensor *out = request->all;
    return require(ctx, request, out, RK_INVALID, "all_to_all: there is no output") &&
           require(ctx, request, out->device == in->device, RK_WRONG_DEVICE,
                   "all_to_all: the input is on %s and the output on %s",
                   rk_device_label(in->device).text, rk_device_label(out->device).text) &&
           require(ctx, request, out->dtype == in->dtype, RK_BAD_SHAPE,
                   "all_to_all: the input is %s and the output %s", rk_tensor_label(in).text,
                   rk_tensor_label(out).text) &&
           require(ctx, request, !rk_tensors_overlap(in, out), RK_INVALID,
                   "all_to_all: the output overlaps the input") &&
           splits_cover(ctx, request, in, request->send_rows, "input") &&
           splits_cover(ctx, request, out, request->receive_rows, "output");
}

static bool is_valid(rk_context *ctx, const rk_request *request, bool batched) {
    const char *name = rk_comm_op_name(request->op);
    const rk_group *group = request->group;
    bool collective = rk_is_collective(request->op);
    if (!require(ctx, request, group, RK_INVALID, "%s: there is no group", name) ||
        !require(ctx, request, request->tensor || request->op == RK_BARRIER, RK_INVALID,
                 "%s: there is no tensor", name) ||
        !require(ctx, request, request->peer >= 0 && request->peer < group->size, RK_INVALID,
                 "%s: group %s has no member %d, only %d", name, group->name, request->peer,
                 group->size) ||
        !require(ctx, request, request->reduction != RK_SUM_OF_SQUARES, RK_INVALID,
                 "%s: ranks reduce by sum, max or min", name) ||
        !require(ctx, request, !collective || !batched, RK_INVALID,
                 "%s: a batch takes only sends and receives", name) ||
        !require(ctx, request, collective || batched || request->peer != group->index, RK_INVALID,
                 "%s: a rank can be its own peer only inside a batch", name) ||
        !require(ctx, request, !request->tensor || request->tensor->device == ctx->device,
                 RK_WRONG_DEVICE, "%s: the tensor is on %s, but a rank communicates from device 0",
                 name, rk_device_label(request->tensor->device).text))
        return false;
    if (request->op == RK_ALL_TO_ALL)
        return is_valid_all_to_all(ctx, request);
    return (request->op != RK_ALL_GATHER && request->op != RK_REDUCE_SCATTER) ||
           (has_room_for_all(ctx, request) && is_apart_or_in_place(ctx, request));
}

// An empty collective, or one in place among one member. An all-to-all that is empty here need not
// be so on the other members.
static bool has_nothing_to_do(const rk_request *request) {
    if (request->op == RK_ALL_TO_ALL)
        return false;
    return rk_is_collective(request->op) && ((request->tensor && rk_count(request->tensor) == 0) ||
                                             (request->group->size == 1 && !request->all));
}

// The backend reads a request's group and tensors while the rank waits. A case may have copied one
// into a local variable, which on a shared stack is then another rank's. So the work keeps a copy.
typedef struct {
    rk_group group;
    rk_tensor tensor, all;
} lasting_operands;

static bool is_on_shared_stack(const rk_comm *comm, const void *object) {
    return object && (uintptr_t)object - (uintptr_t)comm->transport.shared_stack <
                         comm->transport.shared_stack_bytes;
}

static bool uses_shared_stack(const rk_comm *comm, const rk_request *requests, int count) {
    for (const rk_request *request = requests; request < requests + count; request++)
        if (is_on_shared_stack(comm, request->group) || is_on_shared_stack(comm, request->tensor) ||
            is_on_shared_stack(comm, request->all))
            return true;
    return false;
}

static void move_off_shared_stack(const rk_comm *comm, rk_request *request,
                                  lasting_operands *room) {
    if (is_on_shared_stack(comm, request->group))
        request->group = memcpy(&room->group, request->group, sizeof room->group);
    if (is_on_shared_stack(comm, request->tensor))
        request->tensor = memcpy(&room->tensor, request->tensor, sizeof room->tensor);
    if (is_on_shared_stack(comm, request->all))
        request->all = memcpy(&room->all, request->all, sizeof room->all);
}

// NULL if there is no memory for a new peer's.
static rk_message_counts *message_counts(rk_context *ctx, const rk_request *request) {
    rk_group *group = request->group;
    RK_EACH(counts, group->messages)
        if (counts->peer == request->peer)
            return counts;
    return RK_APPEND(ctx, &group->messages, (rk_message_counts){.peer = request->peer})
               ? &group->messages.items[group->messages.count - 1]
               : NULL;
}

static rk_access access_to_part(const rk_request *request) {
    bool is_root = request->peer == request->group->index;
    bool only_reads = request->op == RK_SEND || rk_writes_all(request) ||
                      (request->op == RK_BROADCAST && is_root) ||
                      (request->op == RK_REDUCE && !is_root);
    return only_reads ? RK_READS : RK_WRITES;
}

static bool borrow_buffers(rk_context *ctx, const rk_request *requests, int count) {
    int earlier_loans = ctx->loans.count;
    for (int i = 0; i < count; i++) {
        const rk_request *request = &requests[i];
        int index = ctx->comm->ledger_length + i;
        rk_call_site site = {rk_comm_op_name(request->op), request->where};
        rk_lend(ctx, (rk_loan){request->tensor, access_to_part(request), index, site});
        rk_lend(ctx, (rk_loan){request->all, rk_writes_all(request) ? RK_WRITES : RK_READS, index,
                               site});
    }
    if (rk_failed(ctx))
        ctx->loans.count = earlier_loans;
    return !rk_failed(ctx);
}

static rk_transfer open_transfer(rk_comm *comm, const rk_request *request, rk_splits *room) {
    int64_t *posted = request->op == RK_SEND      ? &message_counts(comm->ctx, request)->sends
                      : request->op == RK_RECEIVE ? &message_counts(comm->ctx, request)->receives
                                                  : &request->group->collectives;
    rk_transfer transfer = {
        .request = *request, .sequence = (*posted)++, .ledger_index = comm->ledger_length++};
    transfer.request.splits = request->op == RK_ALL_TO_ALL ? rk_copy_splits(room, request) : NULL;
    rk_retain(request->tensor);
    rk_retain(request->all);
    comm->traffic.collectives += rk_is_collective(request->op);
    comm->traffic.messages += request->op == RK_SEND;
    rk_ledger_add(comm->ctx, &transfer.request, transfer.sequence, comm->last_ticket);
    return transfer;
}

static rk_ticket enqueue(rk_context *ctx, const rk_request *requests, int count, bool batched) {
    for (int i = 0; i < count; i++)
        if (!is_valid(ctx, &requests[i], batched) ||
            (!rk_is_collective(requests[i].op) && !message_counts(ctx, &requests[i])))
            return 0;
    if (count == 0 || has_nothing_to_do(&requests[0]))
        return 0;
    rk_comm *comm = ctx->comm;
    int copies = uses_shared_stack(comm, requests, count) ? count : 0;
    size_t size = sizeof(rk_work) + count * sizeof(rk_transfer) + rk_splits_size_for(requests);
    rk_work *work =
        rk_allocated(ctx, rk_heap_take(ctx->heap, size + copies * sizeof(lasting_operands)));
    if (!work || !borrow_buffers(ctx, requests, count)) {
        rk_heap_give(work);
        return 0;
    }

    *work = (rk_work){.ticket = ++comm->last_ticket, .count = count, .unfinished = count};
    for (int i = 0; i < count; i++)
        work->transfers[i] =
            open_transfer(comm, &requests[i], (rk_splits *)&work->transfers[count]);
    for (int i = 0; i < copies; i++)
        move_off_shared_stack(comm, &work->transfers[i].request,
                              (lasting_operands *)((char *)work + size) + i);
    if (batched)
        rk_check_simultaneous_loans(ctx, count);
    *(comm->oldest ? &comm->newest->next : &comm->oldest) = work;
    comm->newest = work;
    if (!comm->current)
        comm->current = work;
    double start = rk_now();
    comm->transport.progress(comm->transport.self, comm);
    comm->traffic.seconds += rk_now() - start;
    return comm->last_ticket;
}

rk_ticket rk_post(rk_context *ctx, rk_request request) {
    return enqueue(ctx, &request, 1, false);
}

rk_ticket rk_post_batch(rk_context *ctx, const rk_request *requests, int count) {
    return enqueue(ctx, requests, count, true);
}

void rk_transfer_complete(rk_comm *comm, rk_transfer *transfer) {
    transfer->done = true;
    if (transfer->request.op != RK_RECEIVE)
        comm->traffic.bytes += rk_bytes(transfer->request.tensor);
    rk_emit(comm->ctx, (rk_event){.kind = RK_EVENT_COMPLETED,
                                  .body = &transfer->ledger_index,
                                  .body_size = sizeof(int)});
    if (--comm->current->unfinished == 0)
        comm->current = comm->current->next;
}

void rk_announce_wait(rk_comm *comm, rk_ticket ticket) {
    comm->announced = ticket;
    rk_emit(comm->ctx,
            (rk_event){.kind = RK_EVENT_WAITING, .body = &ticket, .body_size = sizeof ticket});
}

rk_status rk_work_never_ends(const rk_work *work, rk_error *error) {
    return rk_error_set(error, RK_ABORTED, "its %s can never finish",
                        rk_comm_op_name(work->transfers[0].request.op));
}

static void free_oldest(rk_comm *comm) {
    rk_work *work = comm->oldest;
    comm->oldest = work->next;
    rk_end_loans(comm->ctx, work->transfers[work->count - 1].ledger_index);
    for (int i = 0; i < work->count; i++) {
        rk_release(work->transfers[i].request.tensor);
        rk_release(work->transfers[i].request.all);
    }
    rk_heap_give(work);
}

// Tensors are let go here and not when their transfer ends, so that memory use is the same under
// every schedule.
rk_status rk_wait(rk_context *ctx, rk_ticket ticket) {
    rk_comm *comm = ctx->comm;
    while (!rk_failed(ctx) && comm->oldest && comm->oldest->ticket <= ticket) {
        rk_error error;
        double start = rk_now();
        rk_status status = comm->transport.wait(comm->transport.self, comm, comm->oldest, &error);
        comm->traffic.seconds += rk_now() - start;
        if (status != RK_OK)
            return rk_fail_at(ctx, comm->oldest->transfers[0].request.where, error.status, "%s",
                              error.message);
        free_oldest(comm);
    }
    return rk_status_of(ctx);
}

rk_status rk_communicate(rk_context *ctx, rk_request request) {
    ctx->comm->waits_next = true;
    rk_ticket ticket = rk_post(ctx, request);
    ctx->comm->waits_next = false;
    return rk_wait(ctx, ticket);
}

bool rk_any_at(rk_context *ctx, rk_group *group, bool flag, rk_location where) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *vote = rk_tensor_from(ctx, ctx->device, RK_I32, RK_SCALAR, &(int32_t){flag});
    rk_request request = rk_all_reduce_request(group, vote, RK_MAX);
    request.where = where;
    rk_communicate(ctx, request);
    bool any = flag ? !rk_failed(ctx) : rk_item(ctx, vote) != 0; // reading waits for the device
    rk_scope_close(ctx, scope);
    return any;
}

void rk_comm_close(rk_comm *comm) {
    comm->transport.leave(comm->transport.self, comm);
    while (comm->oldest)
        free_oldest(comm);
    RK_EACH(group, comm->groups) {
        free((*group)->messages.items);
        free(*group);
    }
    free(comm->groups.items);
}
