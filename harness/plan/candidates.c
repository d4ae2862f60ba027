#include "harness/plan/candidates.h"

#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_text.h"
#include "runtime/base/random.h"

typedef enum {
    DEVICES, // an int that multiplies the devices: every value
    COUNT,   // any other int: every value up to DENSE_UP_TO, and then doubling
    CHOICE,  // of any type: the default, or the start's
    GROUPS,  // `bn`: one group, groups of each size as for a count, and last the start's own
} ladder;

enum { DENSE_UP_TO = 8 };

typedef struct {
    ladder ladder;
    size_t offset, size;
} key;

#define KEY(field, its_ladder)                                                                     \
    { its_ladder, offsetof(rk_topology, field), sizeof((rk_topology){0}.field) }

// Between candidates of one size, the earlier key is raised first. `bn` needs `dp` before it.
// clang-format off
static const key keys[] = {
    KEY(dp, DEVICES),
    KEY(pp, DEVICES),
    KEY(tp, DEVICES),
    KEY(dev, DEVICES),
    KEY(bn, GROUPS),
    KEY(accum, COUNT),
    KEY(auto_accum, CHOICE),
    KEY(schedule, CHOICE),
    KEY(batch, COUNT),
    KEY(mem, CHOICE),
    KEY(eager, CHOICE),
    KEY(sp, CHOICE),
    KEY(zero, COUNT),
    KEY(dtype, CHOICE),
};
// clang-format on
_Static_assert(RK_LENGTH(keys) <= RK_MAX_CANDIDATE_KEYS, "a candidate has a rung for each key");

int rk_devices_in_all(const rk_topology *topology) {
    return rk_world_size(topology) * topology->dev;
}

// -1 if the ladder has no such rung.
static int climb(ladder kind, int bottom, int top, int rung) {
    int value = bottom;
    for (; rung > 0 && value < top; rung--)
        value = kind == DEVICES || value < DENSE_UP_TO ? value + 1 : 2 * value;
    return rung > 0 ? -1 : value < top ? value : top;
}

static bool regroup(rk_topology *topology, const rk_topology *start, int rung) {
    int size = rk_bn_size(start, 0) < start->dp ? climb(COUNT, 0, start->dp, rung) : -1;
    if (size > 0)
        topology->bn = size == start->dp ? start->bn : size;
    if (topology->bn == RK_BN_LISTED)
        memcpy(topology->listed_leaders, start->listed_leaders, sizeof start->listed_leaders);
    return size > 0;
}

// From its default to a rung above that. False if its ladder is not so long.
static bool raise_key(rk_topology *topology, const rk_topology *start, key which, int rung) {
    void *field = (char *)topology + which.offset;
    const void *top = (const char *)start + which.offset;
    if (which.ladder == GROUPS)
        return regroup(topology, start, rung);
    if (which.ladder == CHOICE) {
        bool differs = memcmp(field, top, which.size) != 0;
        memcpy(field, top, which.size);
        return differs && rung == 1;
    }
    int *count = field;
    *count = climb(which.ladder, *count, *(const int *)top, rung);
    return *count > 0;
}

// Also measures the candidate. False if one of its rungs does not exist.
static bool build(rk_candidate *candidate, const rk_topology *start, rk_topology *topology) {
    *topology = RK_ONE_RANK;
    candidate->other_rungs = 0;
    for (int i = 0; i < RK_LENGTH(keys); i++) {
        int rung = candidate->rungs[i];
        if (rung > 0 && !raise_key(topology, start, keys[i], rung))
            return false;
        candidate->other_rungs += keys[i].ladder == DEVICES ? 0 : rung;
    }
    candidate->devices = rk_devices_in_all(topology);
    return true;
}

static bool is_smaller(const rk_candidate *a, const rk_candidate *b) {
    if (a->devices != b->devices)
        return a->devices < b->devices;
    if (a->other_rungs != b->other_rungs)
        return a->other_rungs < b->other_rungs;
    int last = RK_LENGTH(keys) - 1;
    while (last > 0 && a->rungs[last] == b->rungs[last])
        last--;
    return a->rungs[last] < b->rungs[last];
}

static rk_candidate take_smallest(rk_candidates *candidates) {
    rk_candidate *smallest = candidates->frontier.items;
    RK_EACH(other, candidates->frontier)
        if (is_smaller(other, smallest))
            smallest = other;
    rk_candidate taken = *smallest;
    *smallest = candidates->frontier.items[--candidates->frontier.count];
    return taken;
}

// Each is one rung higher, and so larger. Raising no key before the last raised one reaches every
// candidate just once.
static bool add_successors(rk_candidates *candidates, const rk_candidate *candidate) {
    for (int i = RK_LENGTH(keys) - 1; i >= 0; i--) {
        rk_candidate higher = *candidate;
        higher.rungs[i]++;
        rk_topology topology;
        if (build(&higher, &candidates->start, &topology) &&
            !RK_PUSH(&candidates->frontier, higher))
            return false;
        if (candidate->rungs[i] > 0)
            break;
    }
    return true;
}

static bool was_given(const rk_candidates *candidates, uint64_t hash) {
    RK_EACH(given, candidates->given)
        if (*given == hash)
            return true;
    return false;
}

void rk_candidates_start(rk_candidates *candidates, const rk_topology *start) {
    candidates->start = *start;
    candidates->frontier.count = 0;
    candidates->is_at_bottom = true;
}

bool rk_next_candidate(rk_candidates *candidates, rk_topology *next, rk_error *error) {
    bool has_room = !candidates->is_at_bottom || RK_PUSH(&candidates->frontier, (rk_candidate){0});
    candidates->is_at_bottom = false;
    while (has_room && candidates->frontier.count > 0) {
        rk_candidate candidate = take_smallest(candidates);
        build(&candidate, &candidates->start, next);
        uint64_t hash = rk_rng_for(0, rk_format_topology(next).text).key;
        bool is_new = !was_given(candidates, hash);
        has_room = add_successors(candidates, &candidate) &&
                   (!is_new || RK_PUSH(&candidates->given, hash));
        if (has_room && is_new)
            return true;
    }
    if (!has_room)
        rk_error_no_memory(error);
    return false;
}

void rk_candidates_close(rk_candidates *candidates) {
    free(candidates->frontier.items);
    free(candidates->given.items);
}
