#include "cases/gradient-accumulation/shared_stack_unet.h"

static rk_tensor *clear_and_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_unet *unet = self->state;
    rk_skip_stack_clear(unet->skips);
    return rk_unet_run_layers(ctx, self, x);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_unet_setup(ctx, scenario, clear_and_forward);
}

// The reporter's workaround, `self.skips = []`. The layers go on using the stack they were built
// with, and the assertion on exit now looks at one that nothing touches.
static rk_tensor *rebind_and_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_unet *unet = self->state;
    unet->skips = rk_skip_stack_new(ctx);
    return rk_unet_run_layers(ctx, self, x);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model->forward = rebind_and_forward;
}

RK_CASE({
    .name = "oom-retry-leaks-rebound-stack",
    .family = "gradient-accumulation",
    .summary = "Rebinding the skip stack silences the assertion and leaks its activations",
    .source = "https://github.com/mosaicml/composer/issues/1329",
    .origin = RK_REPORTED,
    .seen_as = "The thread does not report the leak, which was found by reading the reporter's "
               "workaround. GPU memory would stay allocated after each retry of "
               "grad_accum=\"auto\", and the job would run out of memory sooner.",
    .mechanism =
        "A retry after running out of memory finds stale entries on the model's skip stack. The "
        "reporter's workaround binds the model's attribute to a new list at the start of forward. "
        "But the layers still hold the old list, and push and pop above the stale entries. The "
        "results are right, and the failed attempt's activations stay on the device for good.",
    .fix = "Empty the stack in place, so that every holder sees it.",
    .finding = RK_LEAK,
    .mentions = "outlived the step",
    .predict = rk_unet_predict,
    .covers = RK_KEY_MEM,
    .topologies = {"accum=auto,mem=48K", "dp=2,accum=auto,batch=9,mem=22K", "accum=auto",
                   "accum=auto,mem=1M", "accum=auto,mem=80K"},
    .batch = 16,
    .setup = setup,
    .mistake = mistake,
});
