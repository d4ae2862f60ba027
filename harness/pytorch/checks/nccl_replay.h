// Replays the calls of a job's ranks through queues of which only the head can run, as NCCL's are.
//
// A call passes three stages on its rank. The host issues it, in the program's order, and stands
// still while a communicator is made. It starts once the earlier calls of its communicator have
// finished, and those that the program had waited for. It finishes once its other sides have
// started. Only calls that have not finished are kept.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/text.h"
#include "runtime/comm/ledger.h"

enum { RK_MOST_UNFINISHED_CALLS = 4096 }; // per rank; the replay takes no more of a rank with more

typedef enum {
    RK_NOT_BUFFERED,
    RK_BUFFERED_ONCE_CONNECTED, // unless it is the first message to its peer
    RK_BUFFERED,                // it finishes without its other sides
} rk_buffering;

typedef struct {
    int rank;
    rk_ticket ticket; // rises on each rank
    uint64_t group;
    rk_comm_op op;
    int peer;      // of a message
    int64_t batch; // shared by calls that start together; or 0

    bool is_on_pair;         // it has the communicator of its two ranks, and not its group's
    bool makes_communicator; // if it is the first on that, it blocks until all its ranks have come
    bool is_serialized;      // with its rank's other such calls, whatever their communicators
    rk_buffering buffering;

    // The replay only keeps these.
    int step;
    int64_t tag;
    bool is_on_nccl;
    char op_name[24], group_name[RK_GROUP_NAME_SIZE], location[96];
    rk_label purpose;
} rk_replayed_call;

typedef struct rk_replay rk_replay;

// NULL if memory ran out.
rk_replay *rk_replay_open(int world_size);
void rk_replay_close(rk_replay *replay);

bool rk_replay_has_group(const rk_replay *replay, uint64_t group);

// These two are false if memory ran out. A call's group must have been added.
bool rk_replay_add_group(rk_replay *replay, uint64_t group, const int *members, int size);
bool rk_replay_add(rk_replay *replay, const rk_replayed_call *call);

// Whether it has stopped taking the calls of some rank.
bool rk_replay_is_full(const rk_replay *replay);

// The rank's calls that are added from now on start only after this one has finished.
void rk_replay_wait(rk_replay *replay, int rank, rk_ticket ticket);

// The group's calls, earlier and later, hold nothing up any more. A cycle that exists stays.
void rk_replay_leave_out(rk_replay *replay, uint64_t group);

// The side that meets the message that the rank has just added, if that came first and has not
// finished. Otherwise NULL. Like a cycle, it is valid until the replay is next used.
const rk_replayed_call *rk_replay_other_side(const rk_replay *replay,
                                             const rk_replayed_call *message);

// One rank's part in a cycle. It waits for the next link's rank.
typedef struct {
    const rk_replayed_call *waits_in;
    const rk_replayed_call *held_up; // by that call; the link before this one needs it
    bool is_making_communicator;
} rk_replay_link;

typedef RK_ARRAY(rk_replay_link) rk_replay_cycle;

// Replays all that it can, and gives a cycle from its lowest rank on, or none. A call whose other
// side has not been added is part of no cycle. The caller frees the items.
rk_replay_cycle rk_replay_find_cycle(rk_replay *replay);
