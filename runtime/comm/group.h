// Process groups. One is either named by its members alone, or created by all ranks together. It
// lasts as long as the rank does.
#pragma once

#include "runtime/base/context.h"
#include "runtime/base/text.h"

// A job whose ranks are processes has the lower limit.
enum { RK_MAX_RANKS = 131072, RK_MAX_PROCESSES = 1024, RK_GROUP_NAME_SIZE = 32 };

typedef struct {
    int peer; // an index into the group
    int64_t sends, receives;
} rk_message_counts;

typedef struct rk_group {
    uint64_t id;
    char name[RK_GROUP_NAME_SIZE];
    int size;
    int index; // of this rank among the members

    // Two groups that add up the same numbers may round them differently, unless both have this
    // set. It costs bandwidth under NCCL. Every member must set it before its first sum.
    bool has_ordered_sums;

    // How many operations this rank has posted here: they match by these numbers alone.
    int64_t collectives;
    RK_ARRAY(rk_message_counts) messages; // for each peer so far

    const int *members; // [size]: ranks of the world, in the group's order
} rk_group;

// Takes no communication: the same name and members are the same group on every rank. The calling
// rank must be among the members.
rk_group *rk_group_of(rk_context *ctx, const char *name, const int *members, int size);

// The same for the ranks `first`, `first + stride` and so on, in a time that is independent of
// their number.
rk_group *rk_strided_group(rk_context *ctx, const char *name, int first, int stride, int size);

// As torch.distributed's new_group: every rank of the world makes the call, member or not, and the
// Nth call makes the group "#N". NULL for a rank that is not a member, which is no failure.
//
// The call is a barrier on the world whose signature has the members. So calls that list different
// ones never meet, and no backend sees two groups under one identity.
#define rk_new_group(ctx, ...) rk_new_group_at(ctx, __VA_ARGS__, RK_HERE)
rk_group *rk_new_group_at(rk_context *ctx, const int *members, int size, rk_location where);

// The digest of a group's members, which fits in a ledger entry. Zeroed, there is none.
typedef struct {
    uint64_t digest; // of all of them, in order
    int size;
    int first[5]; // for messages
} rk_roster;

// "[2,3]", "[0,1,2,3,4 and 3 more]".
rk_label rk_roster_label(const rk_roster *roster);
