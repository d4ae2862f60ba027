#include "harness/case/data.h"

static rk_batch random_rows(rk_context *ctx, const rk_scenario *scenario, const char *purpose,
                            int rows) {
    rk_rng rng = rk_rng_for(scenario->seed, purpose);
    rk_shape targets = rk_shape_of_rows(rows, scenario->target);
    rk_batch batch = {.x = rk_uniform(ctx, ctx->host, RK_F32,
                                      rk_shape_of_rows(rows, scenario->input), &rng, -1, 1)};
    batch.y = scenario->classes > 0
                  ? rk_uniform(ctx, ctx->host, RK_I64, targets, &rng, 0, scenario->classes)
                  : rk_uniform(ctx, ctx->host, RK_F32, targets, &rng, -1, 1);
    return batch;
}

rk_batch rk_training_set(rk_context *ctx, const rk_scenario *scenario) {
    return random_rows(ctx, scenario, "training set", scenario->samples);
}

rk_sampling rk_sampling_of(const rk_scenario *scenario) {
    return (rk_sampling){.batch = scenario->topology->batch,
                         .shuffles = true,
                         .tail = RK_DROP_TAIL,
                         .seed = scenario->seed};
}

// From the step's number alone, without a sampler and its state.
static rk_batch batch_of_epoch(rk_context *ctx, const rk_scenario *scenario, int step) {
    rk_sampling sampling = rk_sampling_of(scenario);
    int batches = scenario->samples / sampling.batch;
    if (!rk_require(ctx, batches > 0, RK_UNSUPPORTED, "%d samples make no batch of %d",
                    scenario->samples, sampling.batch))
        return (rk_batch){0};
    return rk_samples_at(ctx, rk_training_set(ctx, scenario), &sampling, step / batches,
                         (rk_range){(int64_t)(step % batches) * sampling.batch, sampling.batch});
}

rk_batch rk_random_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    int rows = scenario->topology->batch;
    rk_batch batch = scenario->samples > 0
                         ? batch_of_epoch(ctx, scenario, step)
                         : random_rows(ctx, scenario, rk_label_of("batch %d", step).text, rows);
    batch.first_sample = (int64_t)step * rows;
    return batch;
}

rk_batch rk_held_out_set(rk_context *ctx, const rk_scenario *scenario) {
    return random_rows(ctx, scenario, "held out", scenario->held_out);
}

rk_status rk_observe_score(rk_context *ctx, rk_score score) {
    rk_observe(ctx, "score", rk_full(ctx, ctx->host, RK_F32, RK_SCALAR, score.loss));
    return rk_observe(ctx, "score.targets",
                      rk_tensor_from(ctx, ctx->host, RK_I64, RK_SCALAR, &score.targets));
}
