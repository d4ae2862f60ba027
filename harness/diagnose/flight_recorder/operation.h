// The collective, send or receive that an entry of a dump records.
#pragma once

#include "harness/diagnose/flight_recorder/rank_dump.h"

// An entry's profiling_name, such as "nccl:send 0->1", with its sizes and dtypes.
typedef struct {
    char backend[16];
    bool closes_batch; // it is no operation, but carries the state of those before it
    int own, peer;     // a message's ends, as ranks within the group; -1 if not given
    int gathered_from; // the size of the group, where the output's shape shows it; or 0
    rk_snapshot_call call;
} rk_dumped_operation;

rk_status rk_read_operation(rk_dump *dump, const rk_parsed *entry, rk_dumped_operation *operation);
