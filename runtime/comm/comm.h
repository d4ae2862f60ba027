// Communication, under NCCL's rules on every backend:
//
// - There are no tags. The Nth collective of a group meets the other members' Nth, and the Nth
//   send to a peer meets that peer's Nth receive.
// - A rank has one queue for all its groups. An entry starts when the one before it has ended, and
//   only the members of one batch progress together.
// - A send ends when it has been received, unless the topology's `eager` covers its size.
// - A collective on no elements is dropped where it is called, unless it is an all-to-all.
// - Tensors are on the rank's first device. A part lies outside its whole, or at its own place
// there.
#pragma once

#include "runtime/comm/group.h"
#include "runtime/tensor/traced.h"

typedef enum {
    RK_ALL_REDUCE,
    RK_ALL_GATHER,
    RK_REDUCE_SCATTER,
    RK_BROADCAST,
    RK_REDUCE,
    RK_BARRIER,
    RK_SEND,
    RK_RECEIVE,
    RK_ALL_TO_ALL,
    RK_COMM_OPS
} rk_comm_op;

typedef struct {
    rk_comm_op op;
    rk_group *group;
    rk_tensor *tensor; // read, written or both, as the operation implies
    rk_tensor *all;    // the whole of an all-gather or a reduce-scatter; an all-to-all's result
    rk_reduction reduction; // RK_SUM, RK_MAX or RK_MIN
    int peer;               // or root, as an index into the group
    rk_roster roster;       // if a barrier is a call of rk_new_group
    rk_location where;
    const int64_t *receive_rows, *send_rows; // an all-to-all's splits
    const struct rk_splits *splits;          // the queue's own copy of them
} rk_request;

// Requests, which note the line that they are written on. `whole` has room for one `part`
// for each member. A reduce leaves the tensors of all but the root as they were.
// clang-format off
#define RK_REQUEST(operation, members, ...) \
    ((rk_request){.op = (operation), .group = (members), .where = RK_HERE, __VA_ARGS__})

#define rk_all_reduce_request(group, x, how) \
    RK_REQUEST(RK_ALL_REDUCE, group, .tensor = (x), .reduction = (how))
#define rk_all_gather_request(group, whole, part) \
    RK_REQUEST(RK_ALL_GATHER, group, .tensor = (part), .all = (whole))
#define rk_reduce_scatter_request(group, part, whole, how) \
    RK_REQUEST(RK_REDUCE_SCATTER, group, .tensor = (part), .all = (whole), .reduction = (how))
#define rk_broadcast_request(group, x, root) \
    RK_REQUEST(RK_BROADCAST, group, .tensor = (x), .peer = (root))
#define rk_reduce_request(group, x, how, root) \
    RK_REQUEST(RK_REDUCE, group, .tensor = (x), .reduction = (how), .peer = (root))
#define rk_barrier_request(group) \
    RK_REQUEST(RK_BARRIER, group, .tensor = NULL)
#define rk_send_request(group, x, to) \
    RK_REQUEST(RK_SEND, group, .tensor = (x), .peer = (to))
#define rk_receive_request(group, x, from) \
    RK_REQUEST(RK_RECEIVE, group, .tensor = (x), .peer = (from))

// Member j gets the next `send_rows[j]` rows of `in`, along axis 0, and the next `receive_rows[j]`
// rows of `out` come from member j. Each list has an entry for every member, or is NULL for equal
// splits, and is copied as the request is posted. The two tensors must not overlap.
#define rk_all_to_all_request(group, out, in, receives, sends) \
    RK_REQUEST(RK_ALL_TO_ALL, group, .tensor = (in), .all = (out), \
               .receive_rows = (receives), .send_rows = (sends))

// The blocking forms.
#define rk_all_reduce(ctx, ...)     rk_communicate(ctx, rk_all_reduce_request(__VA_ARGS__))
#define rk_all_gather(ctx, ...)     rk_communicate(ctx, rk_all_gather_request(__VA_ARGS__))
#define rk_reduce_scatter(ctx, ...) rk_communicate(ctx, rk_reduce_scatter_request(__VA_ARGS__))
#define rk_all_to_all(ctx, ...)     rk_communicate(ctx, rk_all_to_all_request(__VA_ARGS__))
#define rk_broadcast(ctx, ...)      rk_communicate(ctx, rk_broadcast_request(__VA_ARGS__))
#define rk_reduce(ctx, ...)         rk_communicate(ctx, rk_reduce_request(__VA_ARGS__))
#define rk_barrier(ctx, ...)        rk_communicate(ctx, rk_barrier_request(__VA_ARGS__))
#define rk_send(ctx, ...)           rk_communicate(ctx, rk_send_request(__VA_ARGS__))
#define rk_receive(ctx, ...)        rk_communicate(ctx, rk_receive_request(__VA_ARGS__))
// clang-format on

rk_status rk_communicate(rk_context *ctx, rk_request request);

// A place in this rank's queue; 0 if nothing was queued.
typedef int64_t rk_ticket;

// Queues a request and returns. The queue keeps its tensors alive. Until the ticket has been waited
// for, it is a race to write them, or to read one that the operation writes.
rk_ticket rk_post(rk_context *ctx, rk_request request);

// Queues sends and receives as one entry, so that none of them waits for another.
rk_ticket rk_post_batch(rk_context *ctx, const rk_request *requests, int count);

// Waits for the ticket's entry, and so for all before it.
rk_status rk_wait(rk_context *ctx, rk_ticket ticket);

// Whether `flag` is set on any member: a blocking all-reduce.
#define rk_any(ctx, group, flag) rk_any_at(ctx, group, flag, RK_HERE)
bool rk_any_at(rk_context *ctx, rk_group *group, bool flag, rk_location where);

// "all_reduce".
const char *rk_comm_op_name(rk_comm_op op);

static inline bool rk_is_collective(rk_comm_op op) {
    return op != RK_SEND && op != RK_RECEIVE;
}
