#include "cases/context-parallel/sequence_model.h"

// The ranks compute one loss between them, so each has a part of its gradient.
static rk_tensor *join_into_one_loss(rk_context *ctx, rk_group *group, rk_tensor *sum) {
    return rk_fan_in(ctx, group, sum);
}

// As DeepSpeed's engine does. Without ZeRO, it sums the gradients over the data-parallel and the
// context-parallel ranks at once, and divides them itself.
static rk_status run_and_reduce(rk_context *ctx, rk_passes *passes, int divisor) {
    const rk_trainer *trainer = passes->trainer;
    passes->no_sync = true;
    if (trainer->recipe.graph)
        rk_run_pipelined(ctx, passes);
    else
        for (int i = 0; i < passes->microbatches; i++)
            rk_run_microbatch(ctx, passes, i, false);
    if (trainer->zero)
        return rk_reduce_now(ctx, passes);
    RK_EACH(slot, trainer->parameters) {
        rk_scale_in_place(ctx, (*slot)->tensor->grad, 1.0 / divisor);
        rk_all_reduce(ctx, trainer->grid.gradients, (*slot)->tensor->grad, RK_SUM);
    }
    return rk_status_of(ctx);
}

static rk_status divide_by_the_replicas(rk_context *ctx, rk_passes *passes) {
    return run_and_reduce(ctx, passes, passes->trainer->grid.dp->size);
}

// ZeRO has a reduction of its own, which the default `join_loss` makes right.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_sequences(ctx, scenario, rk_sequence_linear(ctx));
    if (!scenario->topology->zero)
        scenario->recipe.steps.cp.join_loss = join_into_one_loss;
    scenario->recipe.steps.run_passes = divide_by_the_replicas;
}

static rk_status divide_by_the_whole_group(rk_context *ctx, rk_passes *passes) {
    return run_and_reduce(ctx, passes, passes->trainer->grid.gradients->size);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.run_passes = divide_by_the_whole_group;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->cp > 1 && !rk_sequences_are_cut(topology))
        return rk_skip("this reducer takes every rank to have a piece, so cp must divide 24");
    if (topology->zero)
        return rk_cannot_tell(
            "ZeRO has a reducer of its own, so the one with the mistake does not run");
    return rk_shows_unless(
        topology->cp == 1,
        "without context parallelism, the whole group is just the data-parallel replicas");
}

RK_CASE({
    .name = "cp-partial-gradients-averaged-instead-of-summed",
    .family = "context-parallel",
    .summary = "The parts of one sequence's gradient are averaged, as those of different rows are",
    .source = "https://github.com/deepspeedai/DeepSpeed/pull/5555",
    .origin = RK_REPORTED,
    .seen_as = "With Ulysses sequence parallelism on 4 ranks, the gradient norm under ZeRO's stage "
               "0 was a quarter of that under stage 1: 3.956 against 15.825 in the first step.",
    .mechanism = "Ranks that share a sequence each have a part of the gradient of one loss. Those "
                 "parts must be added, while the gradients of different rows are averaged. The "
                 "reducer for ZeRO's stage 0 sums over both kinds of rank at once, and divides by "
                 "the size of that whole group. The loss is right, and every gradient is cp times "
                 "too small.",
    .fix = "Sum over the whole group, but divide by the number of data-parallel replicas only.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = ".grad",
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"cp=2", "dp=2,accum=2,cp=4", "pp=2,tp=2,cp=2", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
