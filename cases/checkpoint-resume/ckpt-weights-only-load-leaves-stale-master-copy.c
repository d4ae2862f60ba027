#include "harness/case/case.h"
#include "runtime/nn/state.h"

// Without momentum, the weights are all that a run needs to go on as if unbroken.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.optimizer = rk_sgd(0.1, 0);
    scenario->resume.after = 1;
    scenario->resume.weights_only = true;
}

static rk_status load_into_the_model(rk_context *ctx, rk_trainer *trainer,
                                     const rk_checkpoint *checkpoint) {
    return rk_load_state(ctx, trainer->recipe.model, checkpoint);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.checkpoint.load_weights = load_into_the_model;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->zero == 3)
        return rk_cannot_tell("under zero=3 the model has no weights of its own to load into");
    return rk_shows_unless(!topology->zero && topology->dtype == RK_F32,
                           "in float32 and without ZeRO there are no master copies, and the "
                           "optimizer updates the model's own tensors");
}

RK_CASE({
    .name = "ckpt-weights-only-load-leaves-stale-master-copy",
    .family = "checkpoint-resume",
    .summary = "The first update after loading weights puts the random ones back",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/762",
    .origin = RK_REPORTED,
    .seen_as = "After load_checkpoint without the ZeRO optimizer states, the fp16 weights were "
               "right but the fp32 master weights were still random. It spoiled the reporter's "
               "fine-tuning for over a month.",
    .mechanism = "The optimizer takes its float32 masters from the model as it is built, before "
                 "anything has been loaded. A checkpoint for fine-tuning comes without optimizer "
                 "files, so loading it reaches only the weights that forward uses. The first loss "
                 "and gradients are right. Then the update goes to the masters, which are still "
                 "random, and those overwrite the model.",
    .fix = "Refresh the masters whenever weights are loaded without them.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "0.weight on",
    .predict = predict,
    .covers = RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"dtype=f16", "dp=2,zero=1", "dp=2,pp=2,zero=2,dtype=bf16", "dp=2", "dp=1"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
