// Cases that put the harness through what the real ones never do. They run in this order.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/tests/cases/test_case.h"

static void fail_to_set_up(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    rk_fail(ctx, RK_ASSERTION, "no model today");
}

static void chatter_and_fail(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    puts("chatter");
    if (ctx->rank > 0)
        rk_fail(ctx, RK_ASSERTION, "only rank 0 has the file");
}

static void crash(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1 && setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0)
        abort();
}

static void spin(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    for (volatile bool spins = ctx->rank == 1; spins;)
        continue;
}

// Every other time, by a mark in the current folder.
static void fail_or_not(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1 && rmdir("wavered") != 0 && mkdir("wavered", 0700) == 0)
        rk_fail(ctx, RK_ASSERTION, "not today");
}

static void fail_rudely(rk_context *ctx, rk_scenario *scenario) {
    (void)scenario;
    if (ctx->rank == 1)
        rk_fail(ctx, RK_ASSERTION,
                "'); DROP TABLE cells; -- </script><b a=\"&\"> ]]> `@x` \033[2J\a\n# \xff \u00e9");
}

static rk_prediction shows_on_several_ranks(const rk_topology *topology) {
    return topology->pp > 1 ? rk_skip("no pipelines here") : rk_shows_if(topology->dp > 1);
}

#define TEST_CASE(case_name, kind, its_setup, its_mistake)                                         \
    RK_TEST_CASE(case_name, .family = "troubles", .finding = kind,                                 \
                 .predict = shows_on_several_ranks, .topologies = {"dp=2", "dp=1"}, .batch = 2,    \
                 .setup = its_setup, .mistake = its_mistake)

TEST_CASE("chatters", RK_ERROR, rk_test_set_up_one_layer, chatter_and_fail);
TEST_CASE("crashes", RK_CRASH, rk_test_set_up_one_layer, crash);
TEST_CASE("lacks-a-reference", RK_ERROR, fail_to_set_up, chatter_and_fail);
TEST_CASE("mispredicts", RK_DEADLOCK, rk_test_set_up_one_layer, chatter_and_fail);
TEST_CASE("spins", RK_TIMEOUT, rk_test_set_up_one_layer, spin);
TEST_CASE("swears", RK_DEADLOCK, rk_test_set_up_one_layer, fail_rudely);
TEST_CASE("wavers", RK_ERROR, rk_test_set_up_one_layer, fail_or_not);
