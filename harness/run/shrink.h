// Finding the topologies that show a bug, and the smallest, by running the case's faulty variant,
// or its only one. Only the finding says whether it shows.
#pragma once

#include "harness/run/run_matrix.h"

// What one topology gave, on all the seeds.
typedef struct {
    rk_label topology;            // in its one form, cut short if it is long
    rk_finding_kind kind;         // on the lowest seed that shows the bug, or else that found any
    int64_t seed;                 // that one
    bool shows;                   // whether it is the finding that was looked for
    bool has_mention;             // whether its message has the case's `mentions`
    bool has_run;                 // on some seed
    char reason[RK_MESSAGE_SIZE]; // why not
} rk_search_step;

typedef struct {
    rk_run_settings settings;
    int64_t first_seed, seeds; // 0 seeds are one
    const rk_case *subject;

    // What shows the bug. With RK_NO_FINDING, any finding does.
    rk_finding_kind kind;
    const char *mentions; // optional

    // Both are optional. The first gets each cell, and whether it is the lowest seed so far that
    // shows the bug. The second gets each topology, after its cells.
    void (*on_cell)(void *user, const rk_plan *plan, const rk_result *result, bool is_best);
    void (*on_step)(void *user, const rk_search_step *step);
    void *user;
} rk_search;

rk_status rk_try_topology(const rk_search *search, const rk_topology *topology,
                          rk_search_step *step, rk_error *error);

// Replaces a topology that shows the bug with the smallest of its candidates that does.
rk_status rk_shrink(const rk_search *search, rk_topology *topology, rk_error *error);
