// Measured tolerances on real training: narrow enough for small bugs, wide enough for rounding.
#include "harness/tests/cells.h"

typedef struct {
    int channels; // of a batchnorm after the first layer's bias; 0 for a model without one
    bool synchronized, both_kinds, adam, relu, frozen;
} design;

static void setup(rk_context *ctx, rk_scenario *scenario) {
    const design *model = rk_test_settings(scenario);
    int width = model->channels ? model->channels : 6;
    rk_module *layers[] = {
        rk_linear(ctx, 4, width, true),
        model->channels ? rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(width, model->synchronized))
                        : rk_gelu_layer(ctx),
        model->relu ? rk_relu_layer(ctx) : rk_tanh_layer(ctx),
        rk_linear(ctx, width, 3, true),
        rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, !model->synchronized)),
    };
    scenario->recipe.model = rk_sequential(ctx, layers, model->both_kinds ? 5 : 4);
    if (model->frozen)
        rk_freeze(ctx, layers[0]);
    if (model->adam)
        scenario->recipe.optimizer = rk_adamw(0.01);
    scenario->input = RK_SHAPE(4);
    scenario->target = RK_SHAPE(3);
    scenario->evaluates = true;
}

static void assert_quiet(design model, const char *topology, int seeds) {
    const rk_case subject = {"sound", .predict = rk_test_never_shows, .batch = 24, .setup = setup};
    for (int seed = 0; seed < rk_test_rounds(seeds); seed++)
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&subject, topology, RK_FIXED, seed, .settings = &model}));
}

static void assert_found(void (*mistake)(rk_context *, rk_scenario *), design model,
                         const char *topology, const char *tensor, int seeds) {
    const rk_case subject = {"mistaken",         .finding = RK_REFERENCE_DIVERGENCE,
                             .mentions = tensor, .predict = rk_test_always_shows,
                             .batch = 24,        .setup = setup,
                             .mistake = mistake, .covers = RK_KEY_DTYPE};
    for (int seed = 0; seed < rk_test_rounds(seeds); seed++)
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&subject, topology, RK_FAULTY, seed, .settings = &model}));
}

static rk_tensor *add_a_thousandth(rk_context *ctx, rk_tensor *gradient, void *user) {
    (void)user;
    return rk_scale(ctx, gradient, 1.001);
}

static rk_tensor *linear_with_a_skewed_gradient(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_tensor_of(ctx, self, "weight");
    return rk_apply_linear(ctx, x, rk_filter_gradient(ctx, weight, add_a_thousandth, NULL),
                           rk_tensor_of(ctx, self, "bias"));
}

static void skew_one_gradient(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "0")->forward = linear_with_a_skewed_gradient;
}

static void an_error_of_a_thousandth_in_one_gradient_is_found(void **state) {
    (void)state;
    assert_found(skew_one_gradient, (design){0}, "dp=2,accum=2", "0.weight.grad", 20);
    assert_found(skew_one_gradient, (design){.adam = true}, "pp=2", "0.weight.grad", 10);
    assert_found(skew_one_gradient, (design){.channels = 4, .synchronized = true, .adam = true},
                 "dp=2", "0.weight.grad", 10);
    assert_found(skew_one_gradient, (design){0}, "batch=512", "0.weight.grad", 2);
}

static rk_ticket sum_without_averaging(rk_context *ctx, rk_group *group, rk_tensor *bucket) {
    return rk_post(ctx, rk_all_reduce_request(group, bucket, RK_SUM));
}

static void drop_the_averaging(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->recipe.steps.ddp.reduce = sum_without_averaging;
}

static rk_status keep_local_sums(rk_context *ctx, rk_group *group, rk_tensor *sums,
                                 int64_t own_count, const rk_tensor *count) {
    (void)group;
    (void)own_count;
    return rk_map_into(ctx, sums, RK_DIV, (rk_operands){.a = sums, .b = count});
}

static void skip_the_backward_reduction(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->recipe.steps.sync_batchnorm.average_gradient_sums = keep_local_sums;
}

static void a_broken_step_of_the_runtime_is_found(void **state) {
    (void)state;
    for (int adam = 0; adam < 2; adam++) {
        design model = {.channels = 4, .synchronized = true, .adam = adam};
        assert_found(drop_the_averaging, model, "dp=2", ".grad", 3);
        assert_found(skip_the_backward_reduction, model, "dp=4,bn=2", "0.weight.grad", 3);
    }
}

// Batchnorm takes the mean away, and the bias before it with the mean.
static void a_gradient_that_is_zero_but_for_rounding_is_quiet(void **state) {
    (void)state;
    for (int adam = 0; adam < 2; adam++)
        for (int channels = 1; channels <= 4; channels += 3) {
            design model = {.channels = channels, .adam = adam};
            assert_quiet(model, "dp=2,accum=2", 6);
            model.synchronized = true;
            assert_quiet(model, "dp=3", 10);
            assert_quiet(model, "dp=2,accum=3,batch=13", 6);
            assert_quiet(model, "dp=2,batch=3", 10);
        }
}

static void long_sums_are_quiet(void **state) {
    (void)state;
    assert_quiet((design){0}, "dp=3,batch=4096", 1);
    assert_quiet((design){0}, "accum=400,batch=400", 2);
    assert_quiet((design){.adam = true}, "dp=2,accum=200,batch=1000", 1);
    assert_quiet((design){0}, "dp=64,batch=64", 1);
    assert_quiet((design){.channels = 2, .synchronized = true}, "dp=2,batch=2048", 1);
}

static void both_kinds_of_batchnorm_in_one_model_match_the_reference(void **state) {
    (void)state;
    const char *const topologies[] = {"dp=2", "dp=3,bn=2,batch=14", "dp=4,bn=0+3/1+2,accum=2",
                                      "dp=2,pp=2,accum=2"};
    for (int i = 0; i < RK_LENGTH(topologies); i++)
        for (int first = 0; first < 2; first++)
            assert_quiet((design){.channels = 4, .synchronized = first, .both_kinds = true},
                         topologies[i], 2);
}

static rk_label in_dtype(const char *topology, rk_dtype dtype) {
    return rk_label_of("%s,dtype=%s", topology, rk_dtype_name(dtype));
}

// Rounding may flip a ReLU's gate, or the sign of Adam's step. The output and the frozen layer are
// observed in half precision.
static void correct_half_precision_is_quiet(void **state) {
    (void)state;
    for (rk_dtype dtype = RK_BF16; dtype <= RK_F16; dtype++) {
        assert_quiet((design){.relu = true}, in_dtype("dp=2,accum=2", dtype).text, 10);
        assert_quiet((design){.relu = true, .adam = true}, in_dtype("pp=2,accum=3", dtype).text,
                     10);
        assert_quiet((design){.frozen = true}, in_dtype("dev=2", dtype).text, 5);
        assert_quiet((design){.channels = 4, .synchronized = true, .adam = true},
                     in_dtype("dp=3", dtype).text, 5);
        assert_quiet((design){0}, in_dtype("dp=2,accum=100,batch=1000", dtype).text, 1);
    }
}

// It still counts toward the loss, so only the gradients can tell.
static rk_tensor *detach_the_first_microbatch(rk_context *ctx, const rk_passes *passes,
                                              rk_tensor *sum, const rk_tensor *targets) {
    (void)targets;
    rk_tensor *loss = rk_mul(ctx, sum, passes->loss_weight);
    if (ctx->first_sample != passes->shard.first_sample)
        return loss;
    return rk_add(ctx, rk_detach(ctx, loss), rk_scale(ctx, loss, 0));
}

static void drop_a_microbatch(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->recipe.steps.weigh_loss = detach_the_first_microbatch;
}

static void real_mistakes_are_found_in_half_precision(void **state) {
    (void)state;
    for (rk_dtype dtype = RK_BF16; dtype <= RK_F16; dtype++) {
        assert_found(drop_the_averaging, (design){0}, in_dtype("dp=2", dtype).text, ".grad", 5);
        assert_found(drop_a_microbatch, (design){0}, in_dtype("accum=8", dtype).text, ".grad", 5);
        assert_found(skip_the_backward_reduction, (design){.channels = 4, .synchronized = true},
                     in_dtype("dp=4,bn=2", dtype).text, ".grad", 5);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_of_a_thousandth_in_one_gradient_is_found),
        cmocka_unit_test(a_broken_step_of_the_runtime_is_found),
        cmocka_unit_test(a_gradient_that_is_zero_but_for_rounding_is_quiet),
        cmocka_unit_test(long_sums_are_quiet),
        cmocka_unit_test(both_kinds_of_batchnorm_in_one_model_match_the_reference),
        cmocka_unit_test(correct_half_precision_is_quiet),
        cmocka_unit_test(real_mistakes_are_found_in_half_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
