// One rank's work under the ring engine: a warm-up of forwards, a steady state in which a backward
// follows each forward, and a cool-down of the backwards that remain.
//
// A rank works its table out alone. Yet the ticks agree: whatever a task produces, a neighbour's
// task consumes at the very next tick.
#pragma once

#include "runtime/parallel/pipeline/schedule.h"

typedef struct {
    rk_schedule schedule; // with more stages than ranks, 1F1B is interleaved too
    int stages;           // stage s belongs to rank s % ranks
    int ranks, rank;
    int microbatches;
} rk_table_request;

typedef struct {
    rk_task_list tasks; // in order; a forward and a backward may share a tick
    int cool_down;      // the index at which that begins
} rk_table;

// The length of the warm-up, given how many forwards it takes to fill the pipeline behind the
// rank, and how many the step has room for.
typedef int (*rk_warm_up_rule)(int depth, int forwards);

// The tasks belong to the scope.
rk_table rk_table_for(rk_context *ctx, rk_table_request request, rk_warm_up_rule warm_up);
