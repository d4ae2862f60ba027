#include "runtime/parallel/join.h"

static int find_first_active(rk_context *ctx, rk_group *group, rk_join_intent intent) {
    int32_t first = intent == RK_JOINED ? group->size : group->index;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *votes = rk_tensor_from(ctx, ctx->device, RK_I32, RK_SCALAR, &first);
    rk_all_reduce(ctx, group, votes, RK_MIN);
    rk_read(ctx, votes, &first);
    rk_scope_close(ctx, scope);
    return first;
}

static bool announce_reduction(rk_context *ctx, rk_group *group, rk_join_intent intent) {
    int32_t counts[] = {intent == RK_REDUCES, intent == RK_ACCUMULATES};
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *votes = rk_tensor_from(ctx, ctx->device, RK_I32, RK_SHAPE(2), counts);
    rk_all_reduce(ctx, group, votes, RK_SUM);
    rk_read(ctx, votes, counts);
    rk_scope_close(ctx, scope);
    return rk_require(
               ctx, !counts[0] || !counts[1], RK_INVALID,
               "join: this pass reduces on %d of the %d active ranks; it must on all or none",
               counts[0], counts[0] + counts[1]) &&
           counts[0] > 0;
}

const rk_join_steps rk_default_join_steps = {
    .roll_call = find_first_active,
    .will_reduce = announce_reduction,
};

struct rk_join {
    rk_ddp *ddp;
    rk_join_steps steps;
    int leader; // the first member that ran the latest pass: its buffers are the group's
};

rk_join *rk_join_new(rk_context *ctx, rk_ddp *ddp, const rk_join_steps *steps) {
    if (!rk_require(ctx, ddp, RK_INVALID, "join: there is no DDP to shadow") ||
        !rk_require(ctx, !rk_communicates(ddp->model), RK_UNSUPPORTED,
                    "join: the model communicates, and a rank without data can shadow only DDP"))
        return NULL;
    rk_join join = {.ddp = ddp, .steps = *steps};
    return RK_COPY_OF(ctx, join);
}

// Returns what the group does next. The buffers come from the previous pass's leader, which has
// the newest, even if it has joined since.
static rk_join_intent agree_on_pass(rk_context *ctx, rk_join *join, rk_join_intent intent) {
    if (rk_failed(ctx))
        return RK_JOINED;
    rk_group *group = join->ddp->group;
    int first_active = join->steps.roll_call(ctx, group, intent);
    if (rk_ddp_broadcast_buffers_from(ctx, join->ddp, join->leader) != RK_OK ||
        first_active == group->size)
        return RK_JOINED;
    join->leader = first_active;
    return join->steps.will_reduce(ctx, group, intent) ? RK_REDUCES : RK_ACCUMULATES;
}

rk_status rk_join_begin_pass(rk_context *ctx, rk_join *join, bool reduces) {
    if (agree_on_pass(ctx, join, reduces ? RK_REDUCES : RK_ACCUMULATES) == RK_REDUCES)
        rk_ddp_arm(join->ddp);
    return rk_status_of(ctx);
}

bool rk_join_shadow(rk_context *ctx, rk_join *join) {
    rk_join_intent pass;
    do
        pass = agree_on_pass(ctx, join, RK_JOINED);
    while (pass == RK_ACCUMULATES);
    return pass == RK_REDUCES && rk_ddp_finish_idle(ctx, join->ddp) == RK_OK;
}
