#include "harness/case/case.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 16, true), rk_tanh_layer(ctx),
                                           rk_dropout(ctx, 0.5), rk_linear(ctx, 16, 3, true));
    scenario->recipe.lasting_copies = true;
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
    scenario->evaluates = true;
}

// This reaches the module and its children. The copies are not among them.
static void set_mode_of_module_only(rk_replicas *replicas, bool training) {
    rk_set_training(replicas->module, training);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.replicas.set_training = set_mode_of_module_only;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dev == 1)
        return rk_hides(
            "a process with one device has no copies, however many processes there are");
    return rk_shows_unless(topology->batch <= topology->dp,
                           "no rank has a second row to evaluate, so only the module itself runs");
}

RK_CASE({
    .name = "ddp-mode-misses-module-copies",
    .family = "data-parallel-replication",
    .summary = "Switching to evaluation leaves the copies on other devices training",
    .source = "https://github.com/pytorch/pytorch/pull/58595",
    .origin = RK_GUARD,
    .seen_as = "After model.eval(), the rows that run on a process's second and later devices "
               "would still go through dropout. Evaluation would give other outputs each time, and "
               "be right only for the first device's rows.",
    .mechanism = "A process that drives several devices keeps a copy of the module on each, in "
                 "a plain list outside the module's tree. Forward refreshes their tensors but "
                 "not their mode, so DDP's train() looped over them. Without the loop, their "
                 "rows still go through dropout in evaluation. PyTorch could drop it safely, "
                 "because by then a process had only one device.",
    .fix = "Set the mode on every copy, or allow only one device a process.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "output",
    .predict = predict,
    .topologies = {"dev=2", "dp=2,dev=3", "dp=4", "dev=2,batch=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
