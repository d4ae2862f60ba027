#include "runtime/parallel/used_map.h"

// A rank that used every parameter knows the result, and need not wait for its device to say so.
void rk_all_reduce_used_map(rk_context *ctx, rk_group *group, rk_tensor *votes, int32_t *used,
                            rk_location where) {
    if (rk_write(ctx, votes, used) != RK_OK)
        return;
    bool used_all = true;
    for (int64_t i = 0; i < rk_count(votes); i++)
        used_all = used_all && used[i];
    rk_request request = rk_all_reduce_request(group, votes, RK_MAX);
    request.where = where;
    rk_communicate(ctx, request);
    if (!used_all)
        rk_read(ctx, votes, used);
}
