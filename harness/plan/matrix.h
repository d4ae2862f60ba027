// A matrix: a plan for each backend and device, built up from selections.
#pragma once

#include "harness/plan/plan.h"

typedef RK_ARRAY(const char *) rk_words;

// The word that stands for each case's own topologies.
#define RK_OWN_TOPOLOGIES "own"

// Every combination of these; all is borrowed. To select, an empty list is the default: the cases
// that need no pattern, their own topologies, both variants, `sim`, the backend's device, seed 0.
// To exclude, it is any.
typedef struct {
    const rk_case *subject; // to select: if set, in place of the patterns
    rk_words patterns, variants, backends, devices;
    rk_words topologies;
    rk_words partial_topologies; // to exclude, these match on the keys that they name alone
    RK_ARRAY(rk_seeds) seeds;    // never to exclude
    int64_t gpus_over;           // to exclude: only cells whose ranks have more devices than this
} rk_selection;

// Zeroed, it is empty.
typedef struct {
    RK_ARRAY(rk_plan) plans;
    // Once it is sealed.
    int64_t cells;   // of all shards
    int64_t samples; // of its own
    rk_shard shard;
    int repeats;
    rk_label digest; // the same for the same cells in the same order, and repeats
} rk_matrix;

void rk_matrix_close(rk_matrix *matrix);

// What narrows a selection. Zeroed, nothing does.
typedef struct {
    rk_words patterns;                      // a case must match one of these too, if there is any
    const char *variant, *backend, *device; // each the only one, or NULL
    bool is_on_installed;                   // only the cases that are
    const rk_selection *exclusions;
    int exclusion_count;
} rk_cell_filter;

// `nccl` with `cpu` is left out, unless the selection has no other device. Commands have a plan
// of their own and seed 0, whatever backends, devices and seeds are asked for.
rk_status rk_matrix_add(rk_matrix *matrix, const rk_catalogue *catalogue,
                        const rk_selection *selection, const rk_cell_filter *filter,
                        rk_error *error);

void rk_matrix_seal(rk_matrix *matrix, rk_shard shard, int repeats);
