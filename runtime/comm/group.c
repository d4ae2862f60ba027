#include "runtime/comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"
#include "runtime/comm/queue.h"

static bool are_distinct_ranks(rk_context *ctx, const char *name, const int *members, int size) {
    bool listed[RK_MAX_RANKS] = {false};
    for (int i = 0; i < size; i++) {
        int rank = members[i];
        if (!rk_require(ctx, rank >= 0 && rank < ctx->comm->world_size, RK_INVALID,
                        "group %s: there is no rank %d in a world of %d", name, rank,
                        ctx->comm->world_size) ||
            !rk_require(ctx, !listed[rank], RK_INVALID, "group %s: rank %d is listed twice", name,
                        rank))
            return false;
        listed[rank] = true;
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

static uint64_t digest_of(const char *name, const int *members, int size) {
    uint64_t digest = rk_rng_for(size, name).key;
    for (int i = 0; i < size; i++)
        digest = rk_random_bits(digest, members[i]);
    return digest;
}

rk_group *rk_group_of(rk_context *ctx, const char *name, const int *members, int size) {
    int index = index_of(ctx->rank, members, size);
    if (!are_distinct_ranks(ctx, name, members, size) ||
        !rk_require(ctx, index >= 0, RK_INVALID, "group %s: rank %d is not a member", name,
                    ctx->rank) ||
        !rk_require(ctx, strlen(name) < RK_GROUP_NAME_SIZE, RK_INVALID,
                    "group %s: a name has at most %d letters", name, RK_GROUP_NAME_SIZE - 1))
        return NULL;
    uint64_t id = digest_of(name, members, size);
    RK_EACH(known, ctx->comm->groups)
        if ((*known)->id == id)
            return *known;

    rk_group *group = rk_allocated(ctx, calloc(1, sizeof *group + size * sizeof(int)));
    if (!group || !RK_APPEND(ctx, &ctx->comm->groups, group)) {
        free(group);
        return NULL;
    }
    *group = (rk_group){.id = id, .size = size, .index = index};
    rk_text_copy(group->name, sizeof group->name, name);
    memcpy(group->members, members, size * sizeof(int));
    rk_ledger_add_group(ctx, group);
    return group;
}

rk_group *rk_new_group_at(rk_context *ctx, const int *members, int size, rk_location where) {
    rk_label name = rk_label_of("#%d", ctx->comm->new_group_calls + 1);
    if (!are_distinct_ranks(ctx, name.text, members, size))
        return NULL;
    ctx->comm->new_group_calls++;

    rk_request meeting = rk_barrier_request(ctx->world);
    meeting.where = where;
    meeting.roster = (rk_roster){.digest = digest_of(name.text, members, size), .size = size};
    for (int i = 0; i < size && i < RK_LENGTH(meeting.roster.first); i++)
        meeting.roster.first[i] = members[i];
    rk_communicate(ctx, meeting);
    return index_of(ctx->rank, members, size) < 0 ? NULL
                                                  : rk_group_of(ctx, name.text, members, size);
}

rk_label rk_roster_label(const rk_roster *roster) {
    rk_label label = {"["};
    int shown = 0;
    for (; shown < roster->size && shown < RK_LENGTH(roster->first); shown++)
        rk_text_append(label.text, sizeof label.text, "%s%d", shown ? "," : "",
                       roster->first[shown]);
    if (shown < roster->size)
        rk_text_append(label.text, sizeof label.text, " and %d more", roster->size - shown);
    rk_text_append(label.text, sizeof label.text, "]");
    return label;
}
