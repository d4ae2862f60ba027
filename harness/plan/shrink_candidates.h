// The topologies that lie below a given one, smallest first. Lowering one key at a time would get
// stuck where a bug needs two keys in step, as a group that is smaller than the world does.
//
// A candidate has no key that the start lacks, and no count but `bn` above the start's. It is the
// smaller for having fewer devices in all, and then for having its other keys nearer their
// defaults.
#pragma once

#include "harness/plan/topology_keys.h"

// Each key has a list of candidate values, from its default up to the start's.
typedef struct {
    int indices[RK_MAX_TOPOLOGY_KEYS]; // into each key's list
    int devices, other_indices; // its size: the second sums the indices of all keys but the axes
} rk_candidate;

// Zeroed, it has none. Candidates are made as they are asked for.
typedef struct {
    rk_topology start;
    RK_ARRAY(rk_candidate) frontier;
    RK_ARRAY(uint64_t) given; // hashes, since two candidates may be one topology
    bool is_fresh;            // the smallest candidate has yet to join the frontier
} rk_candidates;

// Begins again with the smallest, but leaves out those that were given for earlier starts.
void rk_candidates_start(rk_candidates *candidates, const rk_topology *start);

// The start is among them. False after the last, and after a failure, which sets the error.
bool rk_next_candidate(rk_candidates *candidates, rk_topology *next, rk_error *error);
void rk_candidates_close(rk_candidates *candidates);

// Over all its ranks.
int rk_devices_in_all(const rk_topology *topology);
