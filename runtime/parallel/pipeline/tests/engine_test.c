#include "runtime/parallel/pipeline/engine.h"

#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/pipeline/graph.h"
#include "runtime/parallel/tests/probes.h"

enum { ROWS = 32, WIDTH = 4 };

// Three layers over the world, then a loss on the last rank.
typedef struct {
    rk_graph *graph;
    rk_module *twin;
    rk_tensor *x; // on the host, with ROWS rows a microbatch
    int results, last_backwards;
} chain;

static rk_module *three_layers(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_linear(ctx, WIDTH, WIDTH, true),
                         rk_linear(ctx, WIDTH, WIDTH, true), rk_linear(ctx, WIDTH, WIDTH, true));
}

static rk_values compute_loss(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    (void)block;
    const double *weight = rk_value_named(ctx, inputs, "weight").plain;
    rk_tensor *x = rk_tensor_named(ctx, inputs, "x");
    rk_tensor *loss = rk_sum_to(ctx, rk_mul(ctx, x, x), RK_SCALAR);
    return RK_VALUES({"y", rk_tensor_value(weight ? rk_scale(ctx, loss, *weight) : NULL)});
}

static chain new_chain(rk_context *ctx) {
    int ranks = ctx->world->size;
    rk_rng rng = rk_rng_for(0, "x");
    chain model = {.graph = rk_graph_of_layers(ctx, three_layers(ctx), ranks, ranks)};
    model.twin = rk_test_materialized(ctx, three_layers(ctx));
    model.x = rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(32, ROWS, WIDTH), &rng, -1, 1);
    rk_graph_add(ctx, model.graph,
                 (rk_block){"loss", ranks - 1, {"x", "weight"}, .compute = compute_loss});
    rk_graph_place(ctx, model.graph, rk_pipeline_new(ctx, ctx->world, &rk_default_pipeline_steps),
                   1);
    return model;
}

static rk_value without_loss(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    (void)pipeline;
    const chain *model = user;
    return rk_graph_forward(ctx, model->graph, rk_slice(ctx, model->x, 0, microbatch, 1));
}

static rk_value with_loss(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    static const double weight = 1.0 / ROWS;
    return rk_graph_call(ctx, ((chain *)user)->graph, "loss",
                         {"x", without_loss(ctx, pipeline, microbatch, user)},
                         {"weight", rk_plain_value(&weight)});
}

static rk_tensor *twin_output(rk_context *ctx, const chain *model, int microbatch) {
    return rk_call(ctx, model->twin,
                   rk_to(ctx, rk_slice(ctx, model->x, 0, microbatch, 1), ctx->device));
}

static rk_status run(rk_context *ctx, chain *model, rk_engine engine) {
    engine.user = model;
    return rk_failed(ctx) ? rk_status_of(ctx) : rk_run_engine(ctx, model->graph->pipeline, &engine);
}

static void count_last_backward(void *user) {
    ((chain *)user)->last_backwards++;
}

RANK_TEST(every_schedule_gives_the_gradients_of_one_rank, .world_size = 3) {
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++)
        for (int microbatches = 1; microbatches <= 5; microbatches++) {
            chain model = new_chain(ctx);
            run(ctx, &model,
                (rk_engine){schedule, microbatches, .describe = with_loss,
                            .before_last_backward = count_last_backward});
            for (int i = 0; i < microbatches; i++)
                rk_test_backward_squares(ctx, twin_output(ctx, &model, i), 1.0 / ROWS);
            if (expect_true(ctx, model.last_backwards == 1))
                expect_same_model(ctx, model.graph->root, model.twin, ROUNDING);
        }
}

static void check_output(rk_context *ctx, int microbatch, rk_tensor *result, void *user) {
    chain *model = user;
    expect_true(ctx, microbatch == model->results++ && !result->requires_grad);
    expect_close(ctx, result, twin_output(ctx, model, microbatch), 0);
}

RANK_TEST(a_forward_only_engine_gives_results_and_sends_nothing_back, .world_size = 3) {
    chain model = new_chain(ctx);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    run(ctx, &model,
        (rk_engine){.microbatches = 4,
                    .forward_only = true,
                    .describe = without_loss,
                    .on_result = check_output});
    expect_true(ctx, model.results == (ctx->rank == 2 ? 4 : 0) && ctx->records_gradients);
    expect_true(ctx, rk_test_count_posted(tap, RK_SEND, RK_F32) == (ctx->rank < 2 ? 4 : 0));
    if (!rk_failed(ctx))
        expect_same_model(ctx, model.graph->root, model.twin, 0);
}

static int64_t peak_of(rk_context *ctx, rk_engine engine, int microbatches, bool frozen_start) {
    rk_scope scope = rk_scope_open(ctx);
    chain model = new_chain(ctx);
    if (frozen_start && !rk_failed(ctx))
        rk_freeze(ctx, rk_child(ctx, model.graph->root, "0"));
    engine.microbatches = microbatches;
    engine.describe = with_loss;
    ctx->device->peak_bytes = 0;
    run(ctx, &model, engine);
    rk_scope_close(ctx, scope);
    return ctx->device->peak_bytes;
}

static bool memory_grows(rk_context *ctx, rk_engine engine, bool frozen_start) {
    int64_t with_few = peak_of(ctx, engine, 8, frozen_start);
    return peak_of(ctx, engine, 32, frozen_start) > with_few;
}

RANK_TEST(only_afab_needs_more_memory_for_more_microbatches, .world_size = 3) {
    expect_true(ctx, memory_grows(ctx, (rk_engine){.schedule = RK_AFAB}, false));
    expect_true(ctx, !memory_grows(ctx, (rk_engine){.schedule = RK_1F1B}, false));
    expect_true(ctx, !memory_grows(ctx, (rk_engine){.schedule = RK_INTERLEAVED}, false));
}

RANK_TEST(a_rank_that_only_sends_does_not_pile_up_its_activations, .world_size = 3) {
    expect_true(ctx, !memory_grows(ctx, (rk_engine){.forward_only = true}, false));
    expect_true(ctx, !memory_grows(ctx, (rk_engine){.schedule = RK_1F1B}, true));
}

RANK_TEST(the_loss_must_be_one_differentiable_number, .world_size = 1) {
    chain model = new_chain(ctx);
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = without_loss});
    if (!expect_failure(ctx, RK_INVALID, "the loss, from block '2', must be one differentiable"))
        return;
    rk_freeze(ctx, model.graph->root);
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = with_loss});
    expect_failure(ctx, RK_INVALID, "the loss, from block 'loss', must be one differentiable");
}

static rk_value nested(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    run(ctx, user, (rk_engine){.microbatches = 1, .describe = with_loss});
    return with_loss(ctx, pipeline, microbatch, user);
}

static rk_value no_blocks(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    (void)ctx, (void)microbatch;
    return rk_held_by(pipeline, 0, ((chain *)user)->x);
}

static rk_value changing(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    return (microbatch ? without_loss : with_loss)(ctx, pipeline, microbatch, user);
}

// Every microbatch reads the first call of the first.
static rk_value reaching_back(rk_context *ctx, rk_pipeline *pipeline, int microbatch, void *user) {
    with_loss(ctx, pipeline, microbatch, user);
    return rk_graph_call(ctx, ((chain *)user)->graph, "1", {"x", {.kind = RK_POINTER, .call = 1}});
}

RANK_TEST(a_bad_description_fails_on_every_rank_and_leaves_the_pipeline_usable, .world_size = 2) {
    chain model = new_chain(ctx);
    run(ctx, &model, (rk_engine){.microbatches = 0, .describe = with_loss});
    expect_failure(ctx, RK_INVALID, "a step needs a microbatch");
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = nested});
    expect_failure(ctx, RK_INVALID, "an engine is already running");
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = no_blocks});
    expect_failure(ctx, RK_INVALID, "must be an output of one of its blocks");
    run(ctx, &model, (rk_engine){.microbatches = 2, .describe = changing});
    expect_failure(ctx, RK_INVALID, "every microbatch must make as many block calls");
    run(ctx, &model, (rk_engine){.microbatches = 2, .describe = reaching_back});
    expect_failure(ctx, RK_INVALID, "the input 'x' belongs to another microbatch");
    run(ctx, &model, (rk_engine){.microbatches = 2, .describe = with_loss});
}

RANK_TEST(an_input_from_outside_the_blocks_cannot_need_a_gradient, .world_size = 1) {
    chain model = new_chain(ctx);
    if (model.x)
        model.x->requires_grad = true;
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = with_loss});
    expect_failure(ctx, RK_INVALID, "the input 'x' needs a gradient, so a block must compute it");
}

static int one_too_far(int waiting) {
    return waiting;
}

RANK_TEST(backward_cannot_take_a_microbatch_that_is_not_waiting, .world_size = 1) {
    chain model = new_chain(ctx);
    if (!rk_failed(ctx))
        model.graph->pipeline->steps.next_backward = one_too_far;
    run(ctx, &model, (rk_engine){.microbatches = 1, .describe = with_loss});
    expect_failure(ctx, RK_INVALID, "backward wants microbatch 1 of the 1 that are waiting");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_gives_the_gradients_of_one_rank),
        cmocka_unit_test(a_forward_only_engine_gives_results_and_sends_nothing_back),
        cmocka_unit_test(only_afab_needs_more_memory_for_more_microbatches),
        cmocka_unit_test(a_rank_that_only_sends_does_not_pile_up_its_activations),
        cmocka_unit_test(the_loss_must_be_one_differentiable_number),
        cmocka_unit_test(a_bad_description_fails_on_every_rank_and_leaves_the_pipeline_usable),
        cmocka_unit_test(an_input_from_outside_the_blocks_cannot_need_a_gradient),
        cmocka_unit_test(backward_cannot_take_a_microbatch_that_is_not_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
