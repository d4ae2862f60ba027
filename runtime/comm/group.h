// Process groups. Naming one takes no communication: the same name and members are the same group
// on every rank, and it lasts as long as the rank does.
#pragma once

#include "runtime/base/context.h"

enum { RK_MAX_RANKS = 1024, RK_GROUP_NAME_SIZE = 32 };

typedef struct rk_group {
    uint64_t id;
    char name[RK_GROUP_NAME_SIZE];
    int size;
    int index; // of this rank among the members

    // How many operations this rank has posted here: they match by these numbers alone.
    int64_t collectives;
    int64_t *sends, *receives; // [size], or NULL before the first

    int members[]; // ranks of the world, in the group's order
} rk_group;

// The calling rank must be among the members.
rk_group *rk_group_of(rk_context *ctx, const char *name, const int *members, int size);
