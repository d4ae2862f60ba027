// Calling blocks without an engine.
#include "runtime/nn/layers.h"
#include "runtime/parallel/pipeline/graph.h"
#include "runtime/parallel/tests/probes.h"

static rk_pipeline *pipeline_of_world(rk_context *ctx) {
    return rk_pipeline_new(ctx, ctx->world, &rk_default_pipeline_steps);
}

static rk_value held(rk_context *ctx, int holder, rk_tensor *tensor) {
    return holder == ctx->rank ? rk_tensor_value(tensor) : rk_pointer_value(holder);
}

static rk_values sum_and_difference(rk_context *ctx, const rk_block *block,
                                    const rk_values *inputs) {
    (void)block;
    rk_tensor *a = rk_tensor_named(ctx, inputs, "a");
    rk_tensor *b = rk_tensor_named(ctx, inputs, "b");
    return RK_VALUES({"difference", rk_tensor_value(rk_sub(ctx, a, b))},
                     {"sum", rk_tensor_value(rk_add(ctx, a, b))});
}

static rk_block mixer_on(int owner) {
    return (rk_block){.name = "mix",
                      .owner = owner,
                      .inputs = {"a", "b"},
                      .outputs = {"sum", "difference"},
                      .compute = sum_and_difference};
}

RANK_TEST(the_owner_computes_and_the_others_get_pointers, .world_size = 3) {
    rk_pipeline *pipeline = pipeline_of_world(ctx);
    for (int placement = 0; placement < 27; placement++) {
        rk_block mix = mixer_on(placement / 9);
        rk_named_value a = {"a", held(ctx, placement % 3, TENSOR(ctx, RK_F32, RK_SHAPE(2), 5, 7))};
        rk_named_value b = {"b",
                            held(ctx, placement / 3 % 3, TENSOR(ctx, RK_F32, RK_SHAPE(2), 1, 2))};
        rk_values inputs = ctx->rank % 2 ? RK_VALUES(a, b) : RK_VALUES(b, a);
        rk_values outputs = rk_call_block(ctx, pipeline, &mix, inputs);
        rk_value difference = outputs.items[1].value;
        if (ctx->rank == mix.owner)
            expect_close(ctx, difference.tensor, TENSOR(ctx, RK_F32, RK_SHAPE(2), 4, 5), 0);
        else
            expect_true(ctx, difference.kind == RK_POINTER && difference.holder == mix.owner);
    }
}

static rk_values echo(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    (void)ctx, (void)block;
    return *inputs;
}

RANK_TEST(a_calls_tensors_travel_together_whatever_their_shapes, .world_size = 2) {
    rk_block block = {"echo", 1, {"a", "b", "c"}, {"a", "b", "c"}, .compute = echo};
    rk_tensor *sent[] = {
        rk_slice(ctx, rk_test_seeded_input(ctx, 0, RK_SHAPE(4, 2, 3)), 0, 1, 2),
        rk_copy_to(ctx, TENSOR(ctx, RK_I32, RK_SCALAR, 7), ctx->host),
        rk_empty(ctx, ctx->device, RK_F64, RK_SHAPE(0, 5)),
    };
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_values inputs = RK_VALUES({"a", held(ctx, 0, sent[0])}, {"b", held(ctx, 0, sent[1])},
                                 {"c", held(ctx, 0, sent[2])});
    rk_values outputs = rk_call_block(ctx, pipeline_of_world(ctx), &block, inputs);
    if (!expect_true(ctx, tap->ledger.count == 6))
        return;
    // The sender posts one batch; the receiver one for the headers and one for the data.
    expect_true(ctx, tap->ledger.items[5].batch - tap->ledger.items[0].batch == ctx->rank);
    for (int i = 0; ctx->rank == 1 && i < 3; i++) {
        const rk_tensor *got = outputs.items[i].value.tensor;
        if (expect_close(ctx, got, sent[i], 0))
            expect_true(ctx, got->dtype == sent[i]->dtype && got->device == ctx->device);
    }
}

static rk_values scale(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    (void)block;
    const double *factor = rk_value_named(ctx, inputs, "factor").plain;
    rk_tensor *y = factor ? rk_scale(ctx, rk_tensor_named(ctx, inputs, "x"), *factor) : NULL;
    return RK_VALUES({"y", rk_tensor_value(y)});
}

RANK_TEST(a_plain_value_passes_through_and_is_never_sent, .world_size = 2) {
    rk_block block = {"scale", 1, {"x", "factor"}, {"y"}, .compute = scale};
    double factor = ctx->rank == 1 ? 3 : -1;
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_values inputs = RK_VALUES({"x", held(ctx, 0, TENSOR(ctx, RK_F32, RK_SCALAR, 2))},
                                 {"factor", rk_plain_value(&factor)});
    rk_values outputs = rk_call_block(ctx, pipeline_of_world(ctx), &block, inputs);
    expect_true(ctx, tap->ledger.count == 2);
    if (ctx->rank == 1)
        expect_close(ctx, rk_tensor_named(ctx, &outputs, "y"), TENSOR(ctx, RK_F32, RK_SCALAR, 6),
                     0);
}

RANK_TEST(every_rank_rejects_a_bad_call_before_any_transfer, .world_size = 2) {
    rk_pipeline *pipeline = pipeline_of_world(ctx);
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_value x = held(ctx, 0, TENSOR(ctx, RK_F32, RK_SCALAR, 1));
    rk_block mix = mixer_on(1);
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"c", x}));
    expect_failure(ctx, RK_INVALID, "block 'mix': it declares the inputs {a, b}, but got {a, c}");
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"b", x}, {"a", x}));
    expect_failure(ctx, RK_INVALID, "but got {a, b, a}");
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"b", rk_tensor_value(NULL)}));
    expect_failure(ctx, RK_INVALID, "the input 'b' has no value");
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"b", rk_pointer_value(ctx->rank)}));
    expect_failure(ctx, RK_INVALID, "the input 'b' points at pipeline rank");
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"b", rk_pointer_value(2)}));
    expect_failure(ctx, RK_INVALID, "points at pipeline rank 2");
    mix.owner = 2;
    rk_call_block(ctx, pipeline, &mix, RK_VALUES({"a", x}, {"b", x}));
    expect_failure(ctx, RK_INVALID, "its owner is rank 2, but the pipeline has 2 ranks");
    expect_true(ctx, tap->ledger.count == 0);
}

RANK_TEST(a_block_must_give_the_tensors_that_it_declares, .world_size = 1) {
    rk_pipeline *pipeline = pipeline_of_world(ctx);
    rk_values inputs = RK_VALUES({"x", rk_tensor_value(TENSOR(ctx, RK_F32, RK_SCALAR, 1))});
    rk_block renamed = {"echo", 0, {"x"}, {"y"}, .compute = echo};
    rk_call_block(ctx, pipeline, &renamed, inputs);
    expect_failure(ctx, RK_INVALID, "block 'echo': it declares the outputs {y}, but got {x}");

    rk_block bare = {"relu", 0, {"x"}, {"y", "z"}, .module = rk_relu_layer(ctx)};
    rk_call_block(ctx, pipeline, &bare, inputs);
    expect_failure(ctx, RK_INVALID, "a module takes and gives one bare tensor");

    rk_block plain = {"echo", 0, {"x"}, {"x"}, .compute = echo};
    rk_call_block(ctx, pipeline, &plain, RK_VALUES({"x", rk_plain_value("text")}));
    expect_failure(ctx, RK_INVALID, "'x' is not a tensor");
}

RANK_TEST(both_ends_refuse_a_differentiable_tensor_and_stay_in_step, .world_size = 2) {
    rk_pipeline *pipeline = pipeline_of_world(ctx);
    rk_block block = {"echo", 1, {"x"}, {"x"}, .compute = echo};
    rk_tensor *x = TENSOR(ctx, RK_F32, RK_SCALAR, 4);
    if (!x)
        return;
    x->requires_grad = true;
    rk_call_block(ctx, pipeline, &block, RK_VALUES({"x", held(ctx, 0, x)}));
    expect_failure(ctx, RK_REFUSED, "run the step under a pipeline engine");

    ctx->records_gradients = false;
    rk_values outputs = rk_call_block(ctx, pipeline, &block, RK_VALUES({"x", held(ctx, 0, x)}));
    if (ctx->rank == 1)
        expect_close(ctx, outputs.items[0].value.tensor, x, 0);
}

RANK_TEST(a_stray_message_is_not_taken_for_a_header, .world_size = 2) {
    if (ctx->rank == 0) {
        rk_send(ctx, ctx->world, rk_full(ctx, ctx->device, RK_I64, RK_SHAPE(10), 99), 1);
        return;
    }
    rk_block block = {"echo", 1, {"x"}, {"x"}, .compute = echo};
    rk_call_block(ctx, pipeline_of_world(ctx), &block, RK_VALUES({"x", rk_pointer_value(0)}));
    expect_failure(ctx, RK_INVALID, "rank 0 sent something else where a header was due");
}

static rk_value first_then_missing(rk_context *ctx, rk_graph *graph, rk_value x) {
    return rk_graph_call(ctx, graph, "missing",
                         {"x", rk_graph_call(ctx, graph, "first", {"x", x})});
}

RANK_TEST(a_graph_builds_only_its_own_blocks_and_names_its_mistakes, .world_size = 2) {
    rk_graph *graph = rk_graph_new(ctx, first_then_missing);
    rk_module *layer = rk_linear(ctx, 2, 2, false);
    rk_tensor *x = rk_test_seeded_input(ctx, 0, RK_SHAPE(1, 2));
    rk_graph_add(ctx, graph, (rk_block){.name = "first", .owner = 1, .module = layer});
    rk_graph_add(ctx, graph, (rk_block){.name = "first"});
    expect_failure(ctx, RK_INVALID, "a block needs a name of its own");
    rk_graph_forward(ctx, graph, x);
    expect_failure(ctx, RK_INVALID, "has not been placed");

    rk_graph_place(ctx, graph, pipeline_of_world(ctx), 0);
    expect_true(ctx, rk_trainable_slots(ctx, layer).count == ctx->rank);
    rk_graph_forward(ctx, graph, x);
    expect_failure(ctx, RK_INVALID, "there is no block named 'missing'");
}

RANK_TEST(after_a_failure_calls_do_nothing, .world_size = 1) {
    rk_fail(ctx, RK_SYSTEM, "the first failure");
    rk_graph *graph = rk_graph_new(ctx, first_then_missing);
    rk_pipeline *pipeline = pipeline_of_world(ctx);
    rk_graph_add(ctx, graph, mixer_on(0));
    rk_graph_place(ctx, graph, pipeline, 0);
    rk_graph_forward(ctx, graph, NULL);
    rk_call_block(ctx, pipeline, rk_graph_block(ctx, graph, "mix"),
                  RK_VALUES({"a", rk_held_by(pipeline, 0, NULL)}));
    expect_failure(ctx, RK_SYSTEM, "the first failure");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_owner_computes_and_the_others_get_pointers),
        cmocka_unit_test(a_calls_tensors_travel_together_whatever_their_shapes),
        cmocka_unit_test(a_plain_value_passes_through_and_is_never_sent),
        cmocka_unit_test(every_rank_rejects_a_bad_call_before_any_transfer),
        cmocka_unit_test(a_block_must_give_the_tensors_that_it_declares),
        cmocka_unit_test(both_ends_refuse_a_differentiable_tensor_and_stay_in_step),
        cmocka_unit_test(a_stray_message_is_not_taken_for_a_header),
        cmocka_unit_test(a_graph_builds_only_its_own_blocks_and_names_its_mistakes),
        cmocka_unit_test(after_a_failure_calls_do_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
