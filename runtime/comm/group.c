#include "runtime/comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"
#include "runtime/comm/queue.h"

// This rank's place among the members, or -1 after a failure.
static int find_self(rk_context *ctx, const char *name, const int *members, int size) {
    bool listed[RK_MAX_RANKS] = {false};
    int index = -1;
    for (int i = 0; i < size; i++) {
        int rank = members[i];
        if (!rk_require(ctx, rank >= 0 && rank < ctx->comm->world_size, RK_INVALID,
                        "group %s: there is no rank %d in a world of %d", name, rank,
                        ctx->comm->world_size) ||
            !rk_require(ctx, !listed[rank], RK_INVALID, "group %s: rank %d is listed twice", name,
                        rank))
            return -1;
        listed[rank] = true;
        if (rank == ctx->rank)
            index = i;
    }
    return rk_require(ctx, index >= 0, RK_INVALID, "group %s: rank %d is not a member", name,
                      ctx->rank)
               ? index
               : -1;
}

rk_group *rk_group_of(rk_context *ctx, const char *name, const int *members, int size) {
    int index = find_self(ctx, name, members, size);
    if (!rk_require(ctx, strlen(name) < RK_GROUP_NAME_SIZE, RK_INVALID,
                    "group %s: a name has at most %d letters", name, RK_GROUP_NAME_SIZE - 1))
        return NULL;
    uint64_t id = rk_rng_for(size, name).key;
    for (int i = 0; i < size; i++)
        id = rk_random_bits(id, members[i]);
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
