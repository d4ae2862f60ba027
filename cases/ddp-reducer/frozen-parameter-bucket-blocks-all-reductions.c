#include "harness/case/case.h"

// The frozen parameter is registered last, and its dtype gets it a bucket to itself.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *head = rk_linear(ctx, 8, 3, true);
    rk_add_slot(ctx, head, "constant",
                (rk_slot){.role = RK_PARAMETER, .dtype = RK_F64, .center = 1, .frozen = true});
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx), head);
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static rk_slot_list frozen_ones_too(rk_context *ctx, rk_module *model) {
    return rk_held_slots(ctx, model, RK_PARAMETER);
}

// Only gradient hooks launch buckets, and nothing asks whether all have left.
static void trust_the_hooks(rk_context *ctx, rk_ddp *ddp) {
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.select = frozen_ones_too;
    scenario->recipe.steps.ddp.flush = trust_the_hooks;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp > 1 && topology->auto_accum)
        return rk_cannot_tell("under accum=auto no hook launches a bucket, frozen or not");
    return rk_shows_unless(
        topology->dp == 1,
        "a single data-parallel rank has no gradients to average, so it misses no all-reduce");
}

RK_CASE({
    .name = "frozen-parameter-bucket-blocks-all-reductions",
    .family = "ddp-reducer",
    .summary = "A frozen parameter's bucket never fills, so no gradient is ever averaged",
    .source = "https://github.com/pytorch/pytorch/pull/14675",
    .origin = RK_REPORTED,
    .seen_as = "DistributedDataParallel never started an all-reduce for a translation model, and "
               "raised no error. The model's last parameter had requires_grad=False and a dtype "
               "that no other had.",
    .mechanism = "DDP gave frozen parameters a place in its buckets, which hold one dtype each and "
                 "leave in order, last parameter first. A model ended with a frozen parameter of "
                 "a dtype of its own. No gradient hook ever ran for that first bucket, so it "
                 "held up all the others. Nothing checked that they had left, and every rank "
                 "trained on its own gradients.",
    .fix = "Put only trainable parameters in buckets, and fail if a step ends with a bucket "
           "that has not left.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "dp=1", "pp=2,dev=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
