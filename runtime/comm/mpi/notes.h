// Notes: the small messages by which ranks find out that they agree before any data moves.
//
// MPI leaves a mismatch undefined, and cannot cancel a collective. So a rank that waits for a peer
// waits for a note, which is always safe to give up on, and an MPI operation starts only once all
// its parties are known to have come to it.
#pragma once

#include "runtime/comm/mpi/world.h"

typedef enum {
    RK_NOTE_ARRIVED,   // to a group's first member: this rank has come to a collective
    RK_NOTE_GO,        // from the first member: all have, and they agree
    RK_NOTE_RECEIVING, // to a sender: a receive is posted under `tag`
    RK_NOTE_LETTER,    // a send that did not wait; its data follows the note
    // These are a convoy's.
    RK_NOTE_SENDING,  // to a receiver: a send is posted under `tag`
    RK_NOTE_OFFER,    // to a higher rank: these messages can move
    RK_NOTE_ACCEPTED, // to a lower rank: and they will now
} rk_note_kind;

typedef struct {
    rk_note_kind kind;
    int tag;
    uint64_t group;
    int64_t sequence;
    rk_signature signature;
    _Alignas(int) char data[];
} rk_note;

typedef struct {
    rk_note *note;
    int peer;
    MPI_Request request; // null once the note has arrived whole, or has left
} rk_envelope;

typedef struct {
    rk_mpi *mpi;
    RK_ARRAY(rk_envelope) inbox, outbox;
    int sent_to[RK_MAX_PROCESSES];
    int received;
} rk_mailbox;

rk_note rk_note_about(const rk_transfer *transfer, rk_note_kind kind);

// Whether it is a send that does not wait, or the receive of one.
bool rk_is_letter(const rk_request *request, int64_t eager);

// Copies the note and its data, and does not wait.
void rk_send_note(rk_mailbox *mailbox, int peer, rk_note note, const void *data, size_t size);

// Takes in what has come, and lets go of what has left.
void rk_mailbox_poll(rk_mailbox *mailbox);

// The note from `peer` of the same kind, group and sequence, if it has come and its signature can
// meet that of `like`. Otherwise NULL. It lasts until it is discarded.
const rk_note *rk_find_note(const rk_mailbox *mailbox, int peer, const rk_note *like);
void rk_discard_note(rk_mailbox *mailbox, const rk_note *note);

// Whether all `expected` notes have come, and all of this rank's have left.
bool rk_mailbox_is_settled(const rk_mailbox *mailbox, int expected);

void rk_mailbox_close(rk_mailbox *mailbox);
