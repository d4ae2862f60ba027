// Control messages, by which ranks find out that they agree before any data moves.
//
// MPI leaves a mismatch undefined, and cannot cancel a collective. So a rank that waits for a peer
// waits for a control message, which is always safe to give up on. An MPI operation starts only
// once all its ranks are known to have come to it.
#pragma once

#include "runtime/comm/mpi/world.h"

typedef enum {
    RK_CONTROL_ARRIVED,    // to a group's first member: this rank has come to a collective
    RK_CONTROL_GO,         // from the first member: all have, and they agree
    RK_CONTROL_RECEIVING,  // to a sender: a receive is posted under `tag`
    RK_CONTROL_EAGER_SEND, // a send that did not wait; `data` has its tensor
    // These are for batch_order.h.
    RK_CONTROL_SENDING,  // to a receiver: a send is posted under `tag`
    RK_CONTROL_OFFER,    // to a higher rank: these messages can move
    RK_CONTROL_ACCEPTED, // to a lower rank: and they will now
} rk_control_kind;

typedef struct {
    rk_control_kind kind;
    int tag;
    uint64_t group;
    int64_t sequence;
    rk_signature signature;
    uint64_t splits_checksum;
    _Alignas(int) char data[];
} rk_control_message;

typedef struct {
    rk_control_message *control;
    int peer;
    MPI_Request request; // null once the control message has arrived whole, or has left
} rk_mailbox_entry;

typedef struct {
    rk_mpi *mpi;
    RK_ARRAY(rk_mailbox_entry) inbox, outbox;
    int sent_to[RK_MAX_PROCESSES];
    int received;
} rk_mailbox;

rk_control_message rk_control_about(const rk_transfer *transfer, rk_control_kind kind);

// Whether it is a send that does not wait, or the receive of one.
bool rk_is_eager_message(const rk_request *request, int64_t eager);

// Copies the control message and its data, and does not wait.
void rk_send_control(rk_mailbox *mailbox, int peer, rk_control_message control, const void *data,
                     size_t size);

// Takes in what has come, and lets go of what has left.
void rk_mailbox_poll(rk_mailbox *mailbox);

// The control message from `peer` of the same kind, group and sequence, if it has come and its
// signature can meet that of `like`. Otherwise NULL. It lasts until it is discarded.
const rk_control_message *rk_find_control(const rk_mailbox *mailbox, int peer,
                                          const rk_control_message *like);
void rk_discard_control(rk_mailbox *mailbox, const rk_control_message *control);

// Whether all `expected` control messages have come, and all of this rank's have left.
bool rk_mailbox_is_settled(const rk_mailbox *mailbox, int expected);

void rk_mailbox_close(rk_mailbox *mailbox);
