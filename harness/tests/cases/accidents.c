// Cases for ranks that are processes. In each, rank 1 goes wrong while the others wait for it.
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "harness/tests/cases/test_case.h"

static void disagree(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(ctx->rank == 1 ? 3 : 2), 1);
    rk_all_reduce(ctx, ctx->world, x, RK_SUM);
}

static void wait_for_nothing(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1)
        rk_receive(ctx, ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2), 0), 0);
}

static void call_exit(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1)
        exit(0);
}

static void get_killed(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    rk_barrier(ctx, ctx->world);
    if (ctx->rank == 1)
        raise(SIGKILL);
}

static void stop(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1)
        raise(SIGSTOP);
}

// The group is new, so the others are left in the middle of setting it up.
static void post_and_spin(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    rk_group *group = rk_group_of(ctx, "new", ctx->world->members, ctx->world->size);
    poll(NULL, 0, ctx->rank == 1 ? 0 : 100);
    rk_ticket ticket = rk_post(ctx, rk_barrier_request(group));
    for (volatile bool spins = ctx->rank == 1; spins;)
        continue;
    rk_wait(ctx, ticket);
}

// Rank 0's send is never received, so it is still seeing that through when rank 1 dies.
static void fail_before_a_peer_dies(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 0 && ctx->world->size > 1) {
        rk_post(ctx,
                rk_send_request(ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 0), 1));
        rk_fail(ctx, RK_ASSERTION, "the real cause");
    }
    if (ctx->rank == 1 && rk_end_step(ctx) == RK_OK && poll(NULL, 0, 500) == 0)
        raise(SIGKILL);
}

static rk_prediction shows_on_several_ranks(const rk_topology *topology) {
    return rk_shows_if(topology->dp > 1);
}

#define TEST_CASE(case_name, kind, its_mistake)                                                    \
    RK_TEST_CASE(case_name, .family = "accidents", .finding = kind,                                \
                 .predict = shows_on_several_ranks, .topologies = {"dp=3", "dp=1"}, .batch = 3,    \
                 .setup = rk_test_set_up_one_layer, .mistake = its_mistake)

TEST_CASE("deadlocks", RK_DEADLOCK, wait_for_nothing);
TEST_CASE("disagrees", RK_COLLECTIVE_MISMATCH, disagree);
TEST_CASE("exits", RK_CRASH, call_exit);
TEST_CASE("fails-first", RK_ERROR, fail_before_a_peer_dies);
TEST_CASE("is-killed", RK_CRASH, get_killed);
TEST_CASE("posts-and-spins", RK_TIMEOUT, post_and_spin);
TEST_CASE("stops", RK_TIMEOUT, stop);
