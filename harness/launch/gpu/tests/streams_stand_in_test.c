// What only the stand-ins can show: that each wait between streams is needed, and that the host
// neither waits nor allocates in a step. This program is its own ranks.
#include <dlfcn.h>
#include <poll.h>
#include <stdlib.h>

#include "harness/launch/gpu/tests/support.h"
#include "harness/tests/scenarios.h"
#include "reports/tests/support.h"
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/tests/stand-in/counts.h"
#include "runtime/train/trainer.h"

static rk_stand_in_counts counts_now(void) {
    rk_stand_in_counts (*count)(void) = NULL;
    *(void **)&count = dlsym(dlopen("libstand-in.so", RTLD_NOW | RTLD_NOLOAD), "rk_stand_in_count");
    return count();
}

static rk_tensor *scalar(rk_context *ctx, double value) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, value);
}

// Each of these reads the stream that has to wait first, so that nothing else orders its work.

static void copy_and_read(rk_context *ctx, void *user) {
    (void)user;
    expect_true(ctx, rk_item(ctx, rk_copy_to(ctx, scalar(ctx, 3), ctx->devices[1])) == 3);
}

static void copy_and_overwrite(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *source = scalar(ctx, 3);
    rk_tensor *copy = rk_copy_to(ctx, source, ctx->devices[1]);
    rk_fill(ctx, source, 4);
    expect_true(ctx, rk_item(ctx, source) == 4 && rk_item(ctx, copy) == 3);
}

static void sum_and_read(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = scalar(ctx, 3);
    rk_all_reduce(ctx, ctx->world, x, RK_SUM);
    expect_true(ctx, rk_item(ctx, x) == 6);
}

static void sum_and_send_eagerly(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = scalar(ctx, 3);
    rk_tensor *received = scalar(ctx, 0);
    rk_post(ctx, rk_all_reduce_request(ctx->world, x, RK_SUM));
    rk_send(ctx, ctx->world, x, 1 - ctx->rank);
    rk_receive(ctx, ctx->world, received, 1 - ctx->rank);
    expect_true(ctx, rk_item(ctx, received) == 6);
}

// The sender is late, so that the sum is posted before the letter has been written. Only the sender
// reads, since the receiver would thereby run its own write.
static void receive_eagerly_and_sum(rk_context *ctx, void *user) {
    (void)user;
    bool sends = ctx->rank == 0;
    rk_tensor *x = scalar(ctx, sends ? 3 : 0);
    poll(NULL, 0, sends ? 500 : 0);
    rk_post(ctx, sends ? rk_send_request(ctx->world, x, 1) : rk_receive_request(ctx->world, x, 0));
    rk_all_reduce(ctx, ctx->world, x, RK_SUM);
    expect_true(ctx, !sends || rk_item(ctx, x) == 6);
    rk_barrier(ctx, ctx->world);
}

static rk_module *every_kind_of_layer(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_embedding(ctx, 5, 4), rk_attention(ctx, 4, 2, true),
                         rk_dropout(ctx, 0.1), rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true)),
                         rk_layernorm(ctx, 4, 1e-5), rk_linear(ctx, 4, 5, true));
}

static void step_without_waiting(rk_context *ctx, void *user) {
    (void)user;
    rk_topology topology = RK_ONE_RANK;
    topology.dp = ctx->world->size;
    topology.accum = 2;
    rk_recipe recipe = rk_default_recipe();
    recipe.model = every_kind_of_layer(ctx);
    recipe.loss = RK_CROSS_ENTROPY;
    recipe.clip_norm = 1;
    recipe.ddp = (rk_ddp_options){.bucket_bytes = 64, .find_unused = true};
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
    rk_rng rng = rk_rng_for(ctx->rank, "tokens");
    rk_tensor *tokens = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(4, 3), &rng, 0, 5);
    rk_stand_in_counts before = {0};
    for (int step = 0; step < 4; step++) {
        if (step == 2)
            before = counts_now();
        rk_trainer_step(ctx, trainer, (rk_batch){.x = tokens, .y = tokens});
    }
    rk_stand_in_counts after = counts_now();
    expect_true(ctx, after.host_waits == 0 && after.mallocs == before.mallocs && after.frees == 0);
    expect_true(ctx,
                after.launches > before.launches && after.nccl_operations > before.nccl_operations);
    expect_true(ctx, rk_item(ctx, trainer->loss) > 0 && counts_now().host_waits > 0);
}

// The GPU holds 1 GiB.
static void outgrow_the_cache(rk_context *ctx, void *user) {
    (void)user;
    for (int64_t mebibytes = 300; mebibytes <= 700; mebibytes += 200) {
        rk_scope scope = rk_scope_open(ctx);
        rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(mebibytes << 18));
        rk_scope_close(ctx, scope);
    }
    expect_true(ctx, counts_now().frees > 0);
}

// Each order of the members is a communicator of its own.
static void use_many_groups(rk_context *ctx, void *user) {
    (void)user;
    rk_rng rng = rk_rng_for(0, "orders");
    int members[] = {0, 1, 2, 3};
    for (int round = 0; round < 100; round++) {
        int other = rk_rng_below(&rng, RK_LENGTH(members));
        int first = members[0];
        members[0] = members[other];
        members[other] = first;
        rk_tensor *x = scalar(ctx, ctx->rank);
        rk_broadcast(ctx, rk_group_of(ctx, "some", members, RK_LENGTH(members)), x, 0);
        expect_true(ctx, rk_item(ctx, x) == members[0]);
    }
}

// The terms' sum is 0 or 1 by the order, and rank 2 sees both groups' results.
static void sum_in_two_groups(rk_context *ctx, void *user) {
    (void)user;
    double sums[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (ctx->rank < 2 * i || ctx->rank > 2 * i + 2)
            continue;
        rk_group *group = rk_strided_group(ctx, "some", 2 * i, 1, 3);
        rk_tensor *x = scalar(ctx, (double[]){1e9, -1e9, 1}[group->index]);
        rk_all_reduce(ctx, group, x, RK_SUM);
        sums[i] = rk_item(ctx, x);
    }
    expect_true(ctx, ctx->rank != 2 || sums[0] != sums[1]);
}

enum {
    TWO_GROUPS,
    MANY_GROUPS,
    COPY_AND_READ,
    COPY_AND_OVERWRITE,
    SUM_AND_READ,
    SUM_AND_SEND,
    RECEIVE_AND_SUM,
    STEP,
    OUTGROW
};

static const rk_test_scenario scenarios[] = {
    [COPY_AND_READ] = {"copy and read",
                       .job = {.main = copy_and_read, .world_size = 1, .devices = 2}},
    [COPY_AND_OVERWRITE] = {"copy and overwrite",
                            .job = {.main = copy_and_overwrite, .world_size = 1, .devices = 2}},
    [SUM_AND_READ] = {"sum and read", .job = {.main = sum_and_read, .world_size = 2}},
    [SUM_AND_SEND] = {"sum and send",
                      .job = {.main = sum_and_send_eagerly, .world_size = 2, .eager = 4}},
    [RECEIVE_AND_SUM] = {"receive and sum",
                         .job = {.main = receive_eagerly_and_sum, .world_size = 2, .eager = 4}},
    [MANY_GROUPS] = {"many groups", .job = {.main = use_many_groups, .world_size = 4}},
    [TWO_GROUPS] = {"two groups", .job = {.main = sum_in_two_groups, .world_size = 5}},
    [STEP] = {"step", .job = {.main = step_without_waiting, .world_size = 2}},
    [OUTGROW] = {"outgrow", .job = {.main = outgrow_the_cache, .world_size = 1}},
};

static void play(rk_context *ctx, void *user) {
    rk_test_play_scenario(ctx, scenarios, user);
}

static const rk_rank_program program = {"streams", play};

// In new processes, each of which leaves out its Nth wait between streams, unless N is 0.
static rk_exit_event ending_without(int scenario, int wait) {
    setenv("RANKLE_STAND_IN_SKIP_WAIT", rk_label_of("%d", wait).text, 1);
    rk_platform platform;
    rk_test_gpu_platform("nccl", scenarios[scenario].job.world_size, &platform);
    rk_exit_event ending = rk_test_run_scenario(&platform, &program, scenarios, scenario);
    rk_platform_close(&platform);
    return ending;
}

static void assert_passes(int scenario) {
    rk_exit_event ending = ending_without(scenario, 0);
    if (ending.status != RK_OK)
        fail_msg("%s: %s: %s", scenarios[scenario].name, ending.location, ending.message);
}

static void leaving_out_any_one_stream_wait_gives_wrong_numbers(void **state) {
    (void)state;
    static const struct {
        int scenario, wait;
    } needs[] = {{COPY_AND_READ, 1}, {COPY_AND_OVERWRITE, 2}, {SUM_AND_READ, 1},
                 {SUM_AND_READ, 2},  {SUM_AND_SEND, 2},       {RECEIVE_AND_SUM, 4}};
    for (int i = 0; i < RK_LENGTH(needs); i++) {
        assert_passes(needs[i].scenario);
        if (ending_without(needs[i].scenario, needs[i].wait).status != RK_ASSERTION)
            fail_msg("%s did without wait %d", scenarios[needs[i].scenario].name, needs[i].wait);
    }
}

static void a_data_parallel_step_neither_waits_for_the_gpu_nor_allocates(void **state) {
    (void)state;
    assert_passes(STEP);
}

static void two_groups_may_round_one_sum_differently(void **state) {
    (void)state;
    assert_passes(TWO_GROUPS);
    assert_int_equal(rk_test_job(scenarios[TWO_GROUPS].job).status, RK_OK); // under `sim`
}

static void the_cache_makes_way_when_the_gpu_is_full(void **state) {
    (void)state;
    assert_passes(OUTGROW);
}

static void without_the_cache_every_step_allocates(void **state) {
    (void)state;
    setenv("RANKLE_NO_GPU_CACHE", "1", 1);
    assert_passes(SUM_AND_READ);
    assert_mentions(ending_without(STEP, 0).message, "mallocs");
    unsetenv("RANKLE_NO_GPU_CACHE");
}

static void ranks_with_many_communicators_make_way_for_new_ones(void **state) {
    (void)state;
    unsetenv("RANKLE_STAND_IN_SKIP_WAIT");
    rk_platform platform;
    rk_test_gpu_platform("nccl", 4, &platform);
    assert_int_equal(rk_test_run_scenario(&platform, &program, scenarios, MANY_GROUPS).status,
                     RK_OK);
    assert_null(platform.cluster.sockets);
    assert_int_equal(rk_test_run_scenario(&platform, &program, scenarios, SUM_AND_READ).status,
                     RK_OK);
    assert_non_null(platform.cluster.sockets);
    rk_platform_close(&platform);
}

int main(int count, char **arguments) {
    if (rk_test_is_a_rank(count, arguments))
        return rk_test_serve_as_rank(arguments, &program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(leaving_out_any_one_stream_wait_gives_wrong_numbers),
        cmocka_unit_test(a_data_parallel_step_neither_waits_for_the_gpu_nor_allocates),
        cmocka_unit_test(without_the_cache_every_step_allocates),
        cmocka_unit_test(ranks_with_many_communicators_make_way_for_new_ones),
        cmocka_unit_test(two_groups_may_round_one_sum_differently),
        cmocka_unit_test(the_cache_makes_way_when_the_gpu_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
