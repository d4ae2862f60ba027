// Operations by the names that ProcessGroupGloo, ProcessGroupNCCL, its watchdog and NCCL give them.
#pragma once

#include "runtime/comm/comm.h"

// Which of a call's sizes its members must agree on.
typedef enum { RK_BY_INPUT, RK_BY_OUTPUT, RK_ANY_SIZE } rk_size_rule;

typedef struct {
    const char *prefix;
    const char *name; // NULL for an operation that is not known
    rk_comm_op op;    // the nearest of ours
    rk_size_rule rule;
    bool needs_all; // no member can finish it before all have called it
} rk_operation_family;

// "all_gather_into_tensor", "_ALLGATHER_BASE" and "AllGather" are of one family. Never NULL.
const rk_operation_family *rk_family_of(const char *name);
