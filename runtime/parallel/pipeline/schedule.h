// Schedules: which stage works on which microbatch at each tick of an imagined common clock.
#pragma once

#include "runtime/parallel/topology.h"

typedef struct {
    int tick, stage, microbatch;
    bool backward;
} rk_task;

typedef RK_ARRAY(rk_task) rk_task_list;

typedef struct {
    rk_schedule schedule;
    const int *owners; // [stages]: any placement, each below `ranks`
    int stages, ranks, microbatches;
    bool forward_only;
} rk_schedule_request;

// Every rank's tasks, by tick and then by stage. A rank has at most one a tick, and each comes at
// a later tick than the tasks it depends on. The list belongs to the scope.
rk_task_list rk_schedule_tasks(rk_context *ctx, rk_schedule_request request);
