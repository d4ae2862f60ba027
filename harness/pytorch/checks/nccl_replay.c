#include "harness/pytorch/checks/nccl_replay.h"

#include <stdlib.h>

#include "harness/check/wait_graph.h"
#include "runtime/base/intern.h"

enum { CALLS_BETWEEN_RUNS = 64 };

// A rank's calls are counted in series: those that pair with a peer's by their order, those of one
// communicator, and those that are serialized.
typedef enum { SENDS, RECEIVES, COLLECTIVES, COMMUNICATOR, SERIALIZED } series_kind;

typedef struct {
    uint64_t group;
    int64_t kind;
    int rank, peer;
} series_key;

typedef struct {
    int64_t added, issued, started, finished;
    int64_t batch, batch_turn; // of a queue's latest call
} series;

// A call may start once `turn` calls of the series have finished.
typedef struct {
    int series;
    int64_t turn;
} place_in_queue;

typedef enum { ADDED, MAKING_COMMUNICATOR, QUEUED, RUNNING, FINISHED } stage;

typedef struct {
    rk_replayed_call call;
    stage stage;
    int group;      // as the replay numbers them
    int pairing;    // its series of sends, receives or collectives
    int64_t number; // within that
    place_in_queue communicator, serialized;
    rk_ticket awaited_after; // the rank's last ticket when it waited for this call; or 0
    int sides_met;
    int node; // in the wait graph, while it runs or makes its communicator
} pending;

typedef struct {
    RK_ARRAY(pending) calls; // by ticket
    int first_unfinished, first_unissued;
    rk_ticket last_ticket;
    bool is_full;
} rank_state;

typedef struct {
    int *members; // owned
    int size;
    bool is_left_out;
} group_state;

struct rk_replay {
    int world_size;
    rank_state *ranks; // [world_size]
    rk_interned group_ids, series_keys;
    RK_ARRAY(group_state) groups; // numbered as `group_ids`
    RK_ARRAY(series) series;      // numbered as `series_keys`
    bool has_ended;               // it takes no more calls
};

rk_replay *rk_replay_open(int world_size) {
    rk_replay *replay = malloc(sizeof *replay);
    rank_state *ranks = calloc(world_size, sizeof *ranks);
    if (replay && ranks) {
        *replay = (rk_replay){world_size, ranks, .group_ids = {.key_size = sizeof(uint64_t)},
                              .series_keys = {.key_size = sizeof(series_key)}};
        return replay;
    }
    free(replay);
    free(ranks);
    return NULL;
}

void rk_replay_close(rk_replay *replay) {
    if (!replay)
        return;
    for (int rank = 0; rank < replay->world_size; rank++)
        free(replay->ranks[rank].calls.items);
    RK_EACH(group, replay->groups)
        free(group->members);
    rk_interned_close(&replay->group_ids);
    rk_interned_close(&replay->series_keys);
    free(replay->groups.items);
    free(replay->series.items);
    free(replay->ranks);
    free(replay);
}

// Series

// That of `rank`, which is the call's own or one of its other sides.
static series_key pairing_key(const rk_replayed_call *call, int rank) {
    if (rk_is_collective(call->op))
        return (series_key){call->group, COLLECTIVES, rank, RK_NOBODY};
    bool is_own = rank == call->rank;
    return (series_key){call->group, (call->op == RK_SEND) == is_own ? SENDS : RECEIVES, rank,
                        is_own ? call->peer : call->rank};
}

static series_key communicator_key(const rk_replayed_call *call, int rank) {
    int peer = rank == call->rank ? call->peer : call->rank;
    return (series_key){call->group, COMMUNICATOR, rank, call->is_on_pair ? peer : RK_NOBODY};
}

static series counts_of(const rk_replay *replay, series_key key) {
    int number = rk_interned_find(&replay->series_keys, &key);
    return number < 0 ? (series){0} : replay->series.items[number];
}

// -1 if memory ran out.
static int open_series(rk_replay *replay, series_key key) {
    int number = rk_interned_find(&replay->series_keys, &key);
    if (number >= 0 || !RK_PUSH(&replay->series, (series){0}))
        return number;
    number = rk_intern(&replay->series_keys, &key);
    replay->series.count -= number < 0;
    return number;
}

// The stages of a call

static int first_not_started(const rk_replay *replay, pending *own) {
    const group_state *group = &replay->groups.items[own->group];
    bool is_collective = rk_is_collective(own->call.op);
    for (; own->sides_met < (is_collective ? group->size : 1); own->sides_met++) {
        int rank = is_collective ? group->members[own->sides_met] : own->call.peer;
        if (counts_of(replay, pairing_key(&own->call, rank)).started <= own->number)
            return rank;
    }
    return RK_NOBODY;
}

// A peer that issues its side in a batch never comes to the pair's communicator. That is no matter
// of order, so it counts as having come.
static int first_not_at_communicator(const rk_replay *replay, const pending *own) {
    const rk_replayed_call *call = &own->call;
    if (call->is_on_pair) {
        bool has_come = counts_of(replay, communicator_key(call, call->peer)).issued > 0 ||
                        counts_of(replay, pairing_key(call, call->peer)).issued > own->number;
        return has_come ? RK_NOBODY : call->peer;
    }
    const group_state *group = &replay->groups.items[own->group];
    for (int i = 0; i < group->size; i++)
        if (counts_of(replay, communicator_key(call, group->members[i])).issued == 0)
            return group->members[i];
    return RK_NOBODY;
}

static bool is_left_out(const rk_replay *replay, const pending *own) {
    return replay->groups.items[own->group].is_left_out;
}

static bool issue_calls(rk_replay *replay, rank_state *rank) {
    bool has_moved = false;
    for (; rank->first_unissued < rank->calls.count; rank->first_unissued++) {
        pending *own = &rank->calls.items[rank->first_unissued];
        if (own->stage == ADDED) {
            replay->series.items[own->pairing].issued++;
            replay->series.items[own->communicator.series].issued++;
            own->stage = MAKING_COMMUNICATOR;
            has_moved = true;
        }
        if (own->call.makes_communicator && own->communicator.turn == 0 &&
            !is_left_out(replay, own) && first_not_at_communicator(replay, own) != RK_NOBODY)
            break;
        own->stage = QUEUED;
        has_moved = true;
    }
    return has_moved;
}

static bool is_at_head(const rk_replay *replay, place_in_queue place) {
    return replay->series.items[place.series].finished >= place.turn;
}

static bool start(rk_replay *replay, pending *own) {
    if (own->stage != QUEUED || !is_at_head(replay, own->communicator) ||
        (own->call.is_serialized && !is_at_head(replay, own->serialized)))
        return false;
    series *pairing = &replay->series.items[own->pairing];
    pairing->started = own->number < pairing->started ? pairing->started : own->number + 1;
    own->stage = RUNNING;
    return true;
}

static bool finish(rk_replay *replay, pending *own) {
    bool is_buffered = own->call.buffering == RK_BUFFERED ||
                       (own->call.buffering == RK_BUFFERED_ONCE_CONNECTED && own->number > 0);
    if (own->stage != RUNNING ||
        !(is_buffered || is_left_out(replay, own) || first_not_started(replay, own) == RK_NOBODY))
        return false;
    replay->series.items[own->communicator.series].finished++;
    replay->series.items[own->serialized.series].finished += own->call.is_serialized;
    own->stage = FINISHED;
    return true;
}

static bool run_calls(rk_replay *replay, rank_state *rank) {
    bool has_moved = false;
    rk_ticket last_to_start = INT64_MAX;
    for (int i = rank->first_unfinished; i < rank->first_unissued; i++) {
        pending *own = &rank->calls.items[i];
        if (own->call.ticket > last_to_start)
            break;
        has_moved |= start(replay, own);
        has_moved |= finish(replay, own);
        if (own->stage == FINISHED)
            rank->first_unfinished += i == rank->first_unfinished;
        else if (own->awaited_after && own->awaited_after < last_to_start)
            last_to_start = own->awaited_after;
    }
    return has_moved;
}

static void forget_finished(rank_state *rank) {
    int kept = 0;
    for (int i = 0; i < rank->calls.count; i++)
        if (rank->calls.items[i].stage != FINISHED && kept++ < i)
            rank->calls.items[kept - 1] = rank->calls.items[i];
    rank->first_unissued -= rank->calls.count - kept;
    rank->first_unfinished = 0;
    rank->calls.count = kept;
}

static void run(rk_replay *replay) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (int rank = 0; rank < replay->world_size; rank++) {
            has_moved |= issue_calls(replay, &replay->ranks[rank]);
            has_moved |= run_calls(replay, &replay->ranks[rank]);
        }
    }
    for (int rank = 0; rank < replay->world_size; rank++)
        forget_finished(&replay->ranks[rank]);
}

// Adding calls

bool rk_replay_has_group(const rk_replay *replay, uint64_t group) {
    return rk_interned_find(&replay->group_ids, &group) >= 0;
}

bool rk_replay_add_group(rk_replay *replay, uint64_t group, const int *members, int size) {
    group_state added = {.members = calloc(size + 1, sizeof(int)), .size = size};
    for (int i = 0; added.members && i < size; i++)
        added.members[i] = members[i];
    if (added.members && RK_PUSH(&replay->groups, added)) {
        if (rk_intern(&replay->group_ids, &group) >= 0)
            return true;
        replay->groups.count--;
    }
    free(added.members);
    return false;
}

static void join_queue(rk_replay *replay, place_in_queue *place, int64_t batch) {
    series *queue = &replay->series.items[place->series];
    if (batch == 0 || batch != queue->batch)
        queue->batch_turn = queue->added;
    queue->batch = batch;
    queue->added++;
    place->turn = queue->batch_turn;
}

bool rk_replay_add(rk_replay *replay, const rk_replayed_call *call) {
    rank_state *rank = &replay->ranks[call->rank];
    pending added = {*call, .group = rk_interned_find(&replay->group_ids, &call->group)};
    replay->has_ended |= call->ticket <= rank->last_ticket;
    if (replay->has_ended || rank->is_full || is_left_out(replay, &added))
        return true;
    if (rank->calls.count % CALLS_BETWEEN_RUNS == CALLS_BETWEEN_RUNS - 1 ||
        rank->calls.count == RK_MOST_UNFINISHED_CALLS)
        run(replay);
    rank->is_full = rank->calls.count == RK_MOST_UNFINISHED_CALLS;
    if (rank->is_full)
        return true;
    added.pairing = open_series(replay, pairing_key(call, call->rank));
    added.communicator.series = open_series(replay, communicator_key(call, call->rank));
    added.serialized.series = open_series(replay, (series_key){0, SERIALIZED, call->rank, 0});
    if (added.pairing < 0 || added.communicator.series < 0 || added.serialized.series < 0)
        return false;
    added.number = replay->series.items[added.pairing].added++;
    join_queue(replay, &added.communicator, call->batch);
    if (call->is_serialized)
        join_queue(replay, &added.serialized, call->batch);
    rank->last_ticket = call->ticket;
    rank->is_full = !RK_PUSH(&rank->calls, added);
    return !rank->is_full;
}

bool rk_replay_is_full(const rk_replay *replay) {
    for (int rank = 0; rank < replay->world_size; rank++)
        if (replay->ranks[rank].is_full)
            return true;
    return false;
}

static int has_ticket(const void *ticket, const void *item) {
    return RK_COMPARE(*(const rk_ticket *)ticket, ((const pending *)item)->call.ticket);
}

static pending *with_ticket(const rank_state *rank, rk_ticket ticket) {
    if (rank->calls.count == 0)
        return NULL;
    return bsearch(&ticket, rank->calls.items, rank->calls.count, sizeof(pending), has_ticket);
}

void rk_replay_wait(rk_replay *replay, int rank, rk_ticket ticket) {
    pending *awaited = with_ticket(&replay->ranks[rank], ticket);
    if (awaited && !awaited->awaited_after)
        awaited->awaited_after = replay->ranks[rank].last_ticket;
}

void rk_replay_leave_out(rk_replay *replay, uint64_t group) {
    group_state *left_out = &replay->groups.items[rk_interned_find(&replay->group_ids, &group)];
    if (left_out->is_left_out || replay->has_ended)
        return;
    rk_replay_cycle cycle = rk_replay_find_cycle(replay);
    replay->has_ended = cycle.count > 0;
    left_out->is_left_out = cycle.count == 0;
    free(cycle.items);
}

// Cycles

static const pending *side_on(const rk_replay *replay, int rank, const pending *own) {
    series_key key = pairing_key(&own->call, rank);
    int pairing = rk_interned_find(&replay->series_keys, &key);
    if (pairing < 0 || replay->series.items[pairing].added <= own->number)
        return NULL;
    RK_EACH(other, replay->ranks[rank].calls)
        if (other->pairing == pairing && other->number == own->number)
            return other;
    return NULL;
}

const rk_replayed_call *rk_replay_other_side(const rk_replay *replay,
                                             const rk_replayed_call *message) {
    const pending *own = with_ticket(&replay->ranks[message->rank], message->ticket);
    const pending *other = own ? side_on(replay, message->peer, own) : NULL;
    return other ? &other->call : NULL;
}

// The call of another rank's that a call waits for. NULL if it has not been added.
static const pending *needed_by(const rk_replay *replay, pending *own) {
    if (own->stage == RUNNING)
        return side_on(replay, first_not_started(replay, own), own);
    int rank = first_not_at_communicator(replay, own);
    series_key key = communicator_key(&own->call, rank);
    int communicator = rk_interned_find(&replay->series_keys, &key);
    RK_EACH(other, replay->ranks[rank].calls)
        if (other->communicator.series == communicator)
            return other;
    return NULL;
}

static bool is_ahead(place_in_queue earlier, place_in_queue later) {
    return earlier.series == later.series && earlier.turn < later.turn;
}

static bool holds_up(const pending *earlier, const pending *later) {
    if (later->stage == ADDED)
        return earlier->stage == MAKING_COMMUNICATOR;
    return is_ahead(earlier->communicator, later->communicator) ||
           (earlier->call.is_serialized && later->call.is_serialized &&
            is_ahead(earlier->serialized, later->serialized)) ||
           (earlier->awaited_after && earlier->awaited_after < later->call.ticket);
}

static bool waits_for_a_peer(const pending *own) {
    return own->stage == RUNNING || own->stage == MAKING_COMMUNICATOR;
}

// The call that waits for a peer and so keeps this one from starting, which may be itself.
static const pending *obstacle_to(const rk_replay *replay, const pending *own) {
    while (!waits_for_a_peer(own)) {
        const pending *earlier = replay->ranks[own->call.rank].calls.items;
        while (!holds_up(earlier, own))
            earlier++;
        own = earlier;
    }
    return own;
}

typedef struct {
    pending *waits_in;
    const pending *needs; // or NULL
} waiter;

static rk_replay_cycle cycle_through(const waiter *waiters, const rk_wait_node *graph, int member) {
    int last = member; // before the lowest node, which is on the lowest rank
    for (int node = graph[member].waits_for; node != member; node = graph[node].waits_for)
        last = graph[node].waits_for < graph[last].waits_for ? node : last;
    rk_replay_cycle cycle = {0};
    for (int node = last; cycle.count == 0 || node != last; node = graph[node].waits_for) {
        const pending *next = waiters[graph[node].waits_for].waits_in;
        if (!RK_PUSH(&cycle, (rk_replay_link){&next->call, &waiters[node].needs->call,
                                              next->stage == MAKING_COMMUNICATOR})) {
            cycle.count = 0;
            break;
        }
    }
    return cycle;
}

rk_replay_cycle rk_replay_find_cycle(rk_replay *replay) {
    run(replay);
    int count = 0;
    for (int rank = 0; rank < replay->world_size; rank++)
        RK_EACH(own, replay->ranks[rank].calls)
            own->node = waits_for_a_peer(own) ? count++ : RK_NOBODY;
    waiter *waiters = calloc(count + 1, sizeof *waiters);
    rk_wait_node *graph = calloc(count + 1, sizeof *graph);
    for (int rank = 0; waiters && graph && rank < replay->world_size; rank++)
        RK_EACH(own, replay->ranks[rank].calls) {
            if (own->node == RK_NOBODY)
                continue;
            const pending *needed = needed_by(replay, own);
            waiters[own->node] = (waiter){own, needed};
            graph[own->node].waits_for = needed ? obstacle_to(replay, needed)->node : RK_NOBODY;
        }
    int member = RK_NOBODY;
    for (int node = 0; waiters && graph && node < count && member == RK_NOBODY; node++)
        member = rk_walk_to_cycle(graph, node);
    rk_replay_cycle cycle = {0};
    if (member != RK_NOBODY)
        cycle = cycle_through(waiters, graph, member);
    free(waiters);
    free(graph);
    return cycle;
}
