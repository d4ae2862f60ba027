#include "harness/diagnose/operation_family.h"

#include <string.h>
#include <strings.h>

// The first whose prefix fits. A family's variants share a name, since they can meet each other.
static const rk_operation_family families[] = {
    {"all_reduce_barrier", "barrier", RK_BARRIER, RK_ANY_SIZE, true},
    {"barrier", "barrier", RK_BARRIER, RK_ANY_SIZE, true},
    {"all_reduce", "all_reduce", RK_ALL_REDUCE, RK_BY_INPUT, true},
    {"allreduce", "all_reduce", RK_ALL_REDUCE, RK_BY_INPUT, true},
    {"sparse_all_reduce", "sparse_all_reduce", RK_ALL_REDUCE, RK_BY_INPUT, true},
    {"all_gather_v", "all_gather", RK_ALL_GATHER, RK_ANY_SIZE, true},
    {"all_gather", "all_gather", RK_ALL_GATHER, RK_BY_INPUT, true},
    {"allgather", "all_gather", RK_ALL_GATHER, RK_BY_INPUT, true},
    {"reduce_scatter", "reduce_scatter", RK_REDUCE_SCATTER, RK_BY_INPUT, true},
    {"reducescatter", "reduce_scatter", RK_REDUCE_SCATTER, RK_BY_INPUT, true},
    {"alltoall", "all_to_all", RK_ALL_GATHER, RK_ANY_SIZE, true},
    {"all_to_all", "all_to_all", RK_ALL_GATHER, RK_ANY_SIZE, true},
    {"broadcast", "broadcast", RK_BROADCAST, RK_BY_OUTPUT, false},
    {"reduce", "reduce", RK_REDUCE, RK_BY_INPUT, false},
    {"gather", "gather", RK_REDUCE, RK_BY_INPUT, false},
    {"scatter", "scatter", RK_BROADCAST, RK_BY_OUTPUT, false},
    {"send", "send", RK_SEND, RK_BY_INPUT, false},
    {"recv", "recv", RK_RECEIVE, RK_BY_OUTPUT, false},
    {"", NULL, RK_ALL_REDUCE, RK_ANY_SIZE, false},
};

const rk_operation_family *rk_family_of(const char *name) {
    name += *name == '_';
    const rk_operation_family *family = families;
    while (strncasecmp(name, family->prefix, strlen(family->prefix)) != 0)
        family++;
    return family;
}
