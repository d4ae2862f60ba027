#include "harness/case/case.h"

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_layernorm(ctx, 6, 1e-5), rk_linear(ctx, 6, 12, true),
                      rk_gelu_layer(ctx), rk_linear(ctx, 12, 3, false));
    scenario->recipe.clip_norm = 0.01; // below the norm of any step
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

// One list serves both purposes. It is the right one for the norm.
static rk_status clip_what_was_counted(rk_context *ctx, const rk_trainer *trainer) {
    return rk_clip_gradients(ctx, trainer->counted, rk_trainer_norm_squared(ctx, trainer),
                             trainer->recipe.clip_norm);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.clip = clip_what_was_counted;
}

static rk_prediction predict(const rk_topology *topology) {
    return rk_shows_unless(topology->tp == 1, "without tensor parallelism there are no copies to "
                                              "leave out, so the norm's list has every gradient");
}

RK_CASE({
    .name = "tp-replicated-grads-clipped-only-on-rank0",
    .family = "tensor-sequence-parallel",
    .summary = "Only the first tensor-parallel rank clips the gradients of replicated weights",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/1801",
    .origin = RK_REPORTED,
    .seen_as = "In the training of BLOOM-176B in bf16, the LayerNorm weights went out of sync "
               "between the tensor-parallel ranks, which should have had equal copies. There was "
               "no error, and the loss looked healthy.",
    .mechanism = "Every tensor-parallel rank has a copy of a LayerNorm, so the global norm takes "
                 "its gradient from the first rank alone. DeepSpeed's bf16 optimizer then scaled "
                 "that same list of gradients. The other ranks stepped their copies unclipped, "
                 "while the norm stayed right. Nothing in the mistake depends on the dtype, and "
                 "this runtime clips in one way for all.",
    .fix = "Leave the copies out of the norm only, and scale every gradient that the rank holds.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "0.weight",
    .predict = predict,
    .covers = RK_KEY_TP | RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"tp=2,dtype=bf16", "dp=2,tp=2,zero=1,dtype=bf16", "pp=2,tp=3,accum=2,dtype=bf16",
                   "dp=2,dtype=bf16", "pp=2,accum=2,dtype=bf16"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
