// A plan: the cells to run on one backend and device. They are numbered and never listed, so many
// seeds cost no memory.
#pragma once

#include "harness/case/catalogue.h"
#include "harness/case/play_case.h"
#include "harness/plan/shard.h"

enum {
    RK_MAX_PAIRINGS = 50000,
    RK_MAX_SEEDS = 1000000,
    RK_MAX_REPEATS = 10000,
    RK_MAX_SAMPLES = 1000000000
};

// A case on a topology.
typedef struct {
    const rk_case *subject;
    rk_topology topology; // with the case's batch, if it named none
    char *topology_text;  // in its one form, which leaves the case's own batch out
    rk_prediction prediction;
    bool is_listed; // among the case's own topologies, which must run
    char *unfit;    // why this machine cannot take it, or NULL
} rk_pairing;

typedef struct {
    int64_t first, count;
} rk_seeds;

// One variant of a pairing, on consecutive seeds.
typedef struct {
    int pairing;
    rk_variant variant;
    rk_seeds seeds;
    int64_t position; // of its first cell among the plan's
} rk_seed_range;

// Zeroed, it is empty. Add cells, and then seal it.
typedef struct {
    const char *backend, *device; // borrowed
    RK_ARRAY(rk_pairing) pairings;
    RK_ARRAY(uint64_t) keys; // a hash of each pairing, to find it by
    RK_ARRAY(rk_seed_range) seed_ranges;

    int64_t cells;          // of all shards
    int64_t first_position; // among its matrix's cells
    rk_shard shard;
    int repeats;
} rk_plan;

typedef struct {
    const rk_pairing *pairing;
    rk_variant variant;
    int64_t seed;
    int sample; // from 1
} rk_cell;

void rk_plan_close(rk_plan *plan);

// A cell that is added twice counts once.
rk_status rk_plan_add(rk_plan *plan, const rk_case *subject, const rk_topology *topology,
                      rk_variant variant, rk_seeds seeds, rk_error *error);

void rk_plan_seal(rk_plan *plan, int64_t first_position, rk_shard shard, int repeats);

// Its cases are all commands, or none is.
bool rk_plan_has_commands(const rk_plan *plan);

// Whether the two are the same for this case, which has a batch of its own.
bool rk_is_same_topology(const rk_case *subject, const rk_topology *a, const rk_topology *b);

// What the case says of a topology, whose batch may be left out, given the keys that it covers.
rk_prediction rk_predict(const rk_case *subject, const rk_topology *topology);

// Why the case itself passes the cell over, or NULL.
const char *rk_reason_to_skip(rk_cell cell);

// Among the cells that will run: the most ranks, and the most devices over all of a cell's ranks.
// Each is at least 1.
typedef struct {
    int ranks, devices;
} rk_plan_demand;

rk_plan_demand rk_plan_demand_of(const rk_plan *plan);

// The samples of its shard. Every cell's first comes before any second, so that one bad moment of
// the machine's spoils no more than one of a cell's timings.
int64_t rk_plan_size(const rk_plan *plan);
rk_cell rk_plan_cell(const rk_plan *plan, int64_t index);

// The first of a case's own topologies on which its bug shows.
const char *rk_showing_topology(const rk_case *subject);
