#include "cases/expert-parallel/routed_model.h"

// In both variants the checkpointer takes its reference to the bias once, before any update. The
// reference is the model's `state`.

static void release_reference(void *reference) {
    rk_release(*(rk_tensor **)reference);
}

static rk_slot *bias_of(rk_context *ctx, const rk_trainer *trainer) {
    return rk_find_slot(rk_child(ctx, trainer->recipe.model, "1"), "expert_bias");
}

// It is taken in the trainer's first step or its first save, whichever comes first.
static rk_tensor *reference_of(rk_context *ctx, const rk_trainer *trainer) {
    rk_tensor **reference = trainer->recipe.model->state;
    const rk_slot *bias = bias_of(ctx, trainer);
    if (bias && !*reference)
        rk_hold(reference, bias->tensor);
    return *reference;
}

static rk_status build_checkpointer_and_run(rk_context *ctx, rk_passes *passes) {
    reference_of(ctx, passes->trainer);
    return rk_default_recipe().steps.run_passes(ctx, passes);
}

static rk_tensor *save_what_is_referred_to(rk_context *ctx, const rk_trainer *trainer,
                                           rk_slot *slot, const rk_tensor *part) {
    bool is_bias = slot == bias_of(ctx, trainer);
    return rk_whole_of(ctx, trainer, slot, is_bias ? reference_of(ctx, trainer) : part);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){.bias_rate = 0.01});
    rk_tensor **reference = RK_NEW_OBJECT(ctx, rk_tensor *, release_reference);
    if (!reference)
        return;
    scenario->recipe.model->state = reference;
    scenario->recipe.steps.run_passes = build_checkpointer_and_run;
    scenario->recipe.steps.checkpoint.join = save_what_is_referred_to;
    scenario->resume.after = 2;
}

static rk_status rebind_to_the_sum(rk_context *ctx, rk_slot *bias, const rk_tensor *change) {
    rk_tensor *sum = rk_map(ctx, RK_ADD, (rk_operands){.a = bias->tensor, .b = change});
    if (sum)
        rk_hold(&bias->tensor, sum);
    return rk_status_of(ctx);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.update_bias = rebind_to_the_sum;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_if(true);
}

RK_CASE({
    .name = "moe-expert-bias-rebound-away-from-checkpointer",
    .family = "expert-parallel",
    .summary = "The routing bias is rebound to a new tensor, and checkpoints keep saving the zeros",
    .source = "https://github.com/pytorch/torchtitan/pull/1226",
    .origin = RK_REPORTED,
    .seen_as = "In training Llama 4, expert_bias changed from step to step when it was printed in "
               "forward, but it was all zeros in every saved checkpoint.",
    .mechanism = "The checkpointer takes references to the model's tensors once, when it is built. "
                 "The balancing update computes the new routing bias as a new tensor, and rebinds "
                 "the module's attribute to it. Training uses the new tensor, but every checkpoint "
                 "saves the original, which is still all zeros. So a resumed run starts as if no "
                 "balancing had happened, on any topology.",
    .fix = "Update the bias in place.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "1.expert_bias",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_CP | RK_KEY_SHARD | RK_KEY_DTYPE,
    .topologies = {"dp=1", "dp=2,ep=2", "pp=2,accum=2", "dp=4,zero=3,ep=2"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
