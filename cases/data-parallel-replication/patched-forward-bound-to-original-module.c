#include "harness/case/case.h"

// The closure that a mixed-precision library leaves on the module that it wraps. Replicas share it.
typedef struct {
    rk_forward old_forward;
    rk_module *bound_to; // a method taken from an object remembers that object
} patch;

static rk_tensor *cast_and_call(rk_context *ctx, const patch *closure, rk_module *module,
                                rk_tensor *x) {
    const rk_tensor *weight = rk_tensor_of(ctx, module, "weight");
    return weight ? closure->old_forward(ctx, module, rk_cast(ctx, x, weight->dtype)) : NULL;
}

static rk_tensor *call_running_module(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return cast_and_call(ctx, self->state, self, x);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    rk_module *layer = rk_child(ctx, scenario->recipe.model, "0");
    if (!layer)
        return;
    patch closure = {layer->forward, layer};
    layer->state = RK_COPY_OF(ctx, closure);
    layer->forward = call_running_module;
}

static rk_tensor *call_bound_module(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const patch *closure = self->state;
    return cast_and_call(ctx, closure, closure->bound_to, x);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_child(ctx, scenario->recipe.model, "0")->forward = call_bound_module;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dev == 1)
        return rk_hides("with one device per process nothing is replicated, so the original is the "
                        "module that runs");
    return rk_shows_unless(
        rk_largest_microbatch(topology) <= 1,
        "one row starts only the first replica, which is on the original's device");
}

RK_CASE({
    .name = "patched-forward-bound-to-original-module",
    .family = "data-parallel-replication",
    .summary = "A forward that was patched to cast its input runs the original on every replica",
    .source = "https://github.com/NVIDIA/apex/issues/659",
    .origin = RK_REPORTED,
    .seen_as =
        "Under DataParallel with Apex AMP at O2, forward failed on the second GPU. Other reports "
        "of it have the message \"RuntimeError: Expected tensor for argument #1 'input' to have "
        "the same device as tensor for argument #2 'weight'; but device 1 does not equal 0\".",
    .mechanism =
        "Apex's AMP sets a new forward on the model: a function that casts the input and calls the "
        "previous forward, a bound method. DataParallel gives each replica that very function, so "
        "they all end up in the original model. The second replica then meets weights on device 0 "
        "with rows on device 1.",
    .fix = "Call the previous forward on the module that is running. The thread has no fix, and "
           "points to PyTorch's own AMP.",
    .finding = RK_ERROR,
    .mentions = "on device 1 and another on device 0",
    .predict = predict,
    .topologies = {"dev=2", "pp=2,dev=2", "dp=2", "dev=2,accum=4", "dp=1"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
