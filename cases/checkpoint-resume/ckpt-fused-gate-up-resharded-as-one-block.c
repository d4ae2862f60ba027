#include "harness/case/case.h"

enum { DIM = 6, HIDDEN = 12 };

// The run resumes with its tensor-parallel ranks as data-parallel ones.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_gated_mlp(ctx, DIM, HIDDEN, false), rk_layernorm(ctx, DIM, 1e-2));
    scenario->input = scenario->target = RK_SHAPE(DIM);
    rk_topology without_tp = *scenario->topology;
    without_tp.dp *= without_tp.tp;
    without_tp.tp = 1;
    without_tp.sp = false;
    scenario->resume.after = 2;
    scenario->resume.topology = RK_COPY_OF(ctx, without_tp);
}

// Puts the ranks' parts one after another, as for any other column-parallel weight.
static rk_tensor *join_as_one_block(rk_context *ctx, const rk_trainer *trainer, rk_slot *slot,
                                    const rk_tensor *part) {
    int blocks = slot->cut.blocks;
    slot->cut.blocks = 1;
    rk_tensor *whole = rk_whole_of(ctx, trainer, slot, part);
    slot->cut.blocks = blocks;
    return whole;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.checkpoint.join = join_as_one_block;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->tp == 1)
        return rk_hides("without tensor parallelism the weight is saved from one part, which has "
                        "its rows in order");
    return rk_shows_unless(
        HIDDEN % topology->tp != 0,
        "the ranks do not divide the hidden width evenly, so the layer stays whole on each");
}

RK_CASE({
    .name = "ckpt-fused-gate-up-resharded-as-one-block",
    .family = "checkpoint-resume",
    .summary = "A gated MLP that was saved under tensor parallelism loads with gate and up mixed",
    .source = "https://github.com/NVIDIA/Megatron-LM/pull/520",
    .origin = RK_REPORTED,
    .seen_as =
        "The fix reports no symptom. It says that with SwiGLU, a distributed checkpoint must split "
        "dense_h_to_4h (linear_fc1) in two before it shards it. A model loaded with another "
        "tensor-parallel size would give wrong outputs and a higher loss, with no error.",
    .mechanism = "One weight holds both projections, and a rank has its share of the gate's rows "
                 "above its share of the others. Stacking the ranks' parts therefore alternates "
                 "between the two. The same tp would cut that stack back into what each rank had. "
                 "A single rank takes its upper half for the gate, and half of those rows are not. "
                 "Every value is there, in the right shape, so nothing complains.",
    .fix = "Join the ranks' gates, join their up projections, and only then stack the two.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "loss",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"tp=2", "tp=3,accum=2", "dp=2,tp=2,zero=1", "pp=2,tp=2", "dp=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
