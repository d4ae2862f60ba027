#include "cases/gradient-accumulation/shared_stack_unet.h"

// The reporter's forward. It takes for granted that every call runs to its end.
static rk_tensor *forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_unet *unet = self->state;
    if (!rk_require(ctx, unet->skips->count == 0, RK_ASSERTION,
                    "the skip stack is not empty on entry"))
        return NULL;
    return rk_unet_run_layers(ctx, self, x);
}

static rk_tensor *forward_that_unwinds(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_unet *unet = self->state;
    rk_tensor *y = forward(ctx, self, x);
    if (!y)
        rk_skip_stack_clear(unet->skips);
    return y;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_unet_setup(ctx, scenario, forward_that_unwinds);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model->forward = forward;
}

RK_CASE({
    .name = "oom-retry-stale-skip-stack",
    .family = "gradient-accumulation",
    .summary = "A retry after running out of memory finds the last attempt's skips",
    .source = "https://github.com/mosaicml/composer/issues/1329",
    .origin = RK_REPORTED,
    .seen_as = "With grad_accum=\"auto\", the model's own prints showed \"start forward\" twice "
               "with no \"end forward\" between them, and then it crashed. The reporter asked "
               "whether the model was being called in parallel.",
    .mechanism = "Automatic accumulation catches an out-of-memory failure and starts the batch "
                 "again in smaller pieces. The model's layers share a stack of skip connections, "
                 "and a failure between a push and its pop leaves entries on it. The retry enters "
                 "forward again, and the model crashes: going by its code, on its own assertion.",
    .fix = "Empty the stack when forward fails, or make it local to each call.",
    .finding = RK_ERROR,
    .mentions = "not empty on entry",
    .predict = rk_unet_predict,
    .covers = RK_KEY_MEM,
    .topologies = {"accum=auto,mem=48K", "dp=2,accum=auto,batch=9,mem=22K", "accum=auto",
                   "accum=auto,mem=1M", "accum=auto,mem=80K"},
    .batch = 16,
    .setup = setup,
    .mistake = mistake,
});
