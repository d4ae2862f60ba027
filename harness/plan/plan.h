// A plan: the cells to run. They are numbered and never listed, so many seeds cost no memory.
#pragma once

#include "harness/case/catalogue.h"
#include "harness/case/scenario.h"

// A case on a topology.
typedef struct {
    const rk_case *subject;
    rk_topology topology; // with the case's batch, if it named none
    char *topology_text;  // in its one form, which leaves the case's own batch out
    rk_prediction prediction;
    bool is_listed; // among the case's own topologies, which must run
    rk_label unfit; // why this machine cannot take it; empty if it can
} rk_pairing;

typedef struct {
    RK_ARRAY(rk_pairing) pairings;
    rk_variant variants[2];
    int variant_count;
    int64_t first_seed;
    int seeds;
} rk_plan;

typedef struct {
    const rk_pairing *pairing;
    rk_variant variant;
    int64_t seed;
} rk_cell;

// Both variants, on one seed, of no case yet.
rk_plan rk_new_plan(int64_t seed);
void rk_plan_close(rk_plan *plan);

// Adds the case on each of the topologies, or on its own if there is none. Topologies that are
// the same count once.
rk_status rk_plan_add(rk_plan *plan, const rk_case *subject, const char *const *topologies,
                      int count, rk_error *error);

// Why the case itself passes the cell over, or NULL.
const char *rk_reason_to_skip(rk_cell cell);

// Among the cells that will run: the most ranks, and the most devices over all of a cell's ranks.
// Each is at least 1.
typedef struct {
    int ranks, devices;
} rk_plan_demand;

rk_plan_demand rk_plan_demand_of(const rk_plan *plan);

int64_t rk_plan_size(const rk_plan *plan);
rk_cell rk_plan_cell(const rk_plan *plan, int64_t index);
