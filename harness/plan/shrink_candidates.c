#include "harness/plan/shrink_candidates.h"

#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_text.h"
#include "runtime/base/random.h"

// A count takes every value up to this one, and then doubles.
enum { DENSE_UP_TO = 8 };

int rk_devices_in_all(const rk_topology *topology) {
    return rk_world_size(topology) * topology->dev;
}

// Among the values from `lowest` to `highest`. -1 if there are too few.
static int value_at(rk_key_kind kind, int lowest, int highest, int index) {
    int value = lowest;
    for (; index > 0 && value < highest; index--)
        value = kind == RK_KIND_AXIS || value < DENSE_UP_TO ? value + 1 : 2 * value;
    return index > 0 ? -1 : value < highest ? value : highest;
}

// The values of `bn` are one group, then groups of each size, and last the start's own groups.
static bool regroup(rk_topology *topology, const rk_topology *start, int index) {
    int size = rk_bn_size(start, 0) < start->dp ? value_at(RK_KIND_COUNT, 0, start->dp, index) : -1;
    if (size > 0)
        topology->bn = size == start->dp ? start->bn : size;
    if (topology->bn == RK_BN_LISTED)
        memcpy(topology->listed_leaders, start->listed_leaders, sizeof start->listed_leaders);
    return size > 0;
}

// Gives the key its candidate value at an index above 0. False if it has too few.
static bool raise_key(rk_topology *topology, const rk_topology *start, const rk_topology_key *key,
                      int index) {
    if (key->kind == RK_KIND_BN_GROUPS)
        return regroup(topology, start, index);
    if (rk_key_is_auto(key, start)) {
        rk_key_set_auto(key, topology);
        return index == 1;
    }
    int64_t usual = rk_key_default(key);
    int64_t value = rk_key_value(key, start);
    if (key->kind == RK_KIND_AXIS || key->kind == RK_KIND_COUNT)
        value = value_at(key->kind, (int)usual, (int)value, index);
    else if (index > 1 || value == usual)
        return false;
    rk_key_set(key, topology, value);
    return value >= 0;
}

// Also measures the candidate. False if one of its values does not exist.
static bool build(rk_candidate *candidate, const rk_topology *start, rk_topology *topology) {
    *topology = RK_ONE_RANK;
    candidate->other_indices = 0;
    for (int i = 0; i < rk_topology_key_count; i++) {
        int index = candidate->indices[i];
        if (index > 0 && !raise_key(topology, start, &rk_topology_keys[i], index))
            return false;
        candidate->other_indices += rk_topology_keys[i].kind == RK_KIND_AXIS ? 0 : index;
    }
    candidate->devices = rk_devices_in_all(topology);
    return true;
}

// With an `ep` or a `shard` that does not divide `dp`, a candidate cannot run. Its successors may.
static bool leaves_a_partial_group(const rk_topology *topology) {
    return (topology->ep && topology->dp % topology->ep != 0) ||
           (topology->shard && topology->dp % topology->shard != 0);
}

// `victim` and `at` mean nothing without `fault`, so such a candidate repeats a smaller one.
static bool aims_no_fault(const rk_topology *topology) {
    return topology->fault == RK_NO_FAULT && (topology->victim != RK_ANY_RANK || topology->at > 0);
}

static bool is_smaller(const rk_candidate *a, const rk_candidate *b) {
    if (a->devices != b->devices)
        return a->devices < b->devices;
    if (a->other_indices != b->other_indices)
        return a->other_indices < b->other_indices;
    int last = rk_topology_key_count - 1;
    while (last > 0 && a->indices[last] == b->indices[last])
        last--;
    return a->indices[last] < b->indices[last];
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

// Each has the next value of one key, and so is larger. Raising no key before the last raised one
// reaches every candidate just once.
static bool add_successors(rk_candidates *candidates, const rk_candidate *candidate) {
    for (int i = rk_topology_key_count - 1; i >= 0; i--) {
        rk_candidate higher = *candidate;
        higher.indices[i]++;
        rk_topology topology;
        if (build(&higher, &candidates->start, &topology) &&
            !RK_PUSH(&candidates->frontier, higher))
            return false;
        if (candidate->indices[i] > 0)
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
    candidates->is_fresh = true;
}

bool rk_next_candidate(rk_candidates *candidates, rk_topology *next, rk_error *error) {
    bool has_room = !candidates->is_fresh || RK_PUSH(&candidates->frontier, (rk_candidate){0});
    candidates->is_fresh = false;
    while (has_room && candidates->frontier.count > 0) {
        rk_candidate candidate = take_smallest(candidates);
        build(&candidate, &candidates->start, next);
        uint64_t hash = rk_rng_for(0, rk_format_topology(next).text).key;
        bool is_new =
            !leaves_a_partial_group(next) && !aims_no_fault(next) && !was_given(candidates, hash);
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
