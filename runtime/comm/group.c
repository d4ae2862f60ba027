#include "runtime/comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"
#include "runtime/comm/queue.h"

static bool are_distinct_ranks(rk_context *ctx, const char *name, const int *members, int size) {
    uint64_t listed[RK_MAX_RANKS / 64];
    memset(listed, 0, (ctx->comm->world_size + 63) / 64 * sizeof *listed);
    for (int i = 0; i < size; i++) {
        int rank = members[i];
        if (!rk_require(ctx, rank >= 0 && rank < ctx->comm->world_size, RK_INVALID,
                        "group %s: there is no rank %d in a world of %d", name, rank,
                        ctx->comm->world_size) ||
            !rk_require(ctx, !(listed[rank / 64] >> rank % 64 & 1), RK_INVALID,
                        "group %s: rank %d is listed twice", name, rank))
            return false;
        listed[rank / 64] |= (uint64_t)1 << rank % 64;
    }
    return rk_require(ctx, size > 0, RK_INVALID, "group %s: it needs a member", name);
}

// -1 if the rank is not a member.
static int index_of(int rank, const int *members, int size) {
    for (int i = 0; i < size; i++)
        if (members[i] == rank)
            return i;
    return -1;
}

// Members as a progression, and a list of them if they may depart from it.
typedef struct {
    int first, stride, size;
    const int *list;
} membership;

static membership listed_as(const int *members, int size) {
    return (membership){members[0], size > 1 ? members[1] - members[0] : 0, size, members};
}

static uint64_t digest_of(const char *name, membership who) {
    uint64_t digest = rk_random_bits(rk_rng_for(who.size, name).key, who.first);
    digest = rk_random_bits(digest, who.size > 1 ? who.stride : 0);
    for (int i = 2; who.list && i < who.size; i++)
        if (who.list[i] != who.first + i * who.stride)
            digest = rk_random_bits(rk_random_bits(digest, i), who.list[i]);
    return digest;
}

// The first of a process's ranks to need a group lists its members, and tells the ledger.
static bool find_members(rk_context *ctx, rk_group *group, membership who) {
    rk_commons *commons = ctx->comm->commons;
    group->members = rk_commons_find(commons, group->id);
    if (group->members)
        return true;
    int *members = rk_allocated(ctx, rk_commons_add(commons, group->id, who.size * sizeof(int)));
    if (!members)
        return false;
    for (int i = 0; i < who.size; i++)
        members[i] = who.list ? who.list[i] : who.first + i * who.stride;
    group->members = members;
    rk_ledger_add_group(ctx, group);
    return true;
}

static rk_group *join(rk_context *ctx, const char *name, membership who, int index) {
    if (!rk_require(ctx, index >= 0, RK_INVALID, "group %s: rank %d is not a member", name,
                    ctx->rank) ||
        !rk_require(ctx, strlen(name) < RK_GROUP_NAME_SIZE, RK_INVALID,
                    "group %s: a name has at most %d letters", name, RK_GROUP_NAME_SIZE - 1))
        return NULL;
    uint64_t id = digest_of(name, who);
    RK_EACH(known, ctx->comm->groups)
        if ((*known)->id == id)
            return *known;

    rk_group *group = rk_allocated(ctx, malloc(sizeof *group));
    if (!group)
        return NULL;
    *group = (rk_group){.id = id, .size = who.size, .index = index};
    rk_text_copy(group->name, sizeof group->name, name);
    if (find_members(ctx, group, who) && RK_APPEND(ctx, &ctx->comm->groups, group))
        return group;
    free(group);
    return NULL;
}

rk_group *rk_group_of(rk_context *ctx, const char *name, const int *members, int size) {
    if (!are_distinct_ranks(ctx, name, members, size))
        return NULL;
    return join(ctx, name, listed_as(members, size), index_of(ctx->rank, members, size));
}

rk_group *rk_strided_group(rk_context *ctx, const char *name, int first, int stride, int size) {
    if (!rk_require(ctx,
                    first >= 0 && stride > 0 && size > 0 &&
                        first + (int64_t)(size - 1) * stride < ctx->comm->world_size,
                    RK_INVALID,
                    "group %s: a world of %d lacks %d ranks that are %d apart from %d on", name,
                    ctx->comm->world_size, size, stride, first))
        return NULL;
    int offset = ctx->rank - first;
    bool is_member = offset >= 0 && offset % stride == 0 && offset / stride < size;
    return join(ctx, name, (membership){first, stride, size, NULL},
                is_member ? offset / stride : -1);
}

rk_group *rk_new_group_at(rk_context *ctx, const int *members, int size, rk_location where) {
    rk_label name = rk_label_of("#%d", ctx->comm->new_group_calls + 1);
    if (!are_distinct_ranks(ctx, name.text, members, size))
        return NULL;
    ctx->comm->new_group_calls++;

    rk_request meeting = rk_barrier_request(ctx->world);
    meeting.where = where;
    meeting.roster =
        (rk_roster){.digest = digest_of(name.text, listed_as(members, size)), .size = size};
    for (int i = 0; i < size && i < RK_LENGTH(meeting.roster.first); i++)
        meeting.roster.first[i] = members[i];
    rk_communicate(ctx, meeting);
    return index_of(ctx->rank, members, size) < 0 ? NULL
                                                  : rk_group_of(ctx, name.text, members, size);
}
