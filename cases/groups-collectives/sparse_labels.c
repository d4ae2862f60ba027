#include "cases/groups-collectives/sparse_labels.h"

enum { LABEL_EVERY = 3 };

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    int rows = scenario->topology->batch;
    int64_t *labels = RK_NEW(ctx, int64_t, rows);
    for (int row = 0; labels && row < rows; row++)
        labels[row] = row % LABEL_EVERY ? RK_IGNORED_INDEX : (row / LABEL_EVERY + step) % 3;
    rk_rng rng = rk_rng_for(scenario->seed, rk_label_of("batch %d", step).text);
    return (rk_batch){
        .x = rk_uniform(ctx, ctx->host, RK_F32, rk_shape_of_rows(rows, scenario->input), &rng, -1,
                        1),
        .y = rk_tensor_from(ctx, ctx->host, RK_I64, RK_SHAPE(rows), labels),
        .first_sample = (int64_t)step * rows,
    };
}

static void log_metrics(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                        rk_batch shard) {
    const rk_logger *logger = scenario->state;
    if (trainer)
        logger->log(ctx, trainer->grid.dp, shard.y);
    else
        logger->log_plainly(ctx, shard.y);
}

void rk_sparse_labels_setup(rk_context *ctx, rk_scenario *scenario, rk_logger logger) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->state = RK_COPY_OF(ctx, logger);
    scenario->make_batch = make_batch;
    scenario->after_step = log_metrics;
}

rk_prediction rk_sparse_labels_predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank has no peer to disagree with");
    for (int index = 0; index < topology->dp; index++) {
        rk_range shard = rk_cut((rk_range){.count = topology->batch}, topology->dp, index);
        int64_t rows_before_a_label = (LABEL_EVERY - shard.first % LABEL_EVERY) % LABEL_EVERY;
        if (shard.count <= rows_before_a_label)
            return rk_shows_if(true);
    }
    return rk_hides("every rank has a labelled row, so all take the same path through the logger");
}
