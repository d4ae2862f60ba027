#include "harness/case/random_data.h"

#include "runtime/comm/queue.h"

// Indices below `classes`, or without any, numbers between -1 and 1.
static rk_tensor *draw(rk_context *ctx, rk_shape shape, int classes, rk_rng *rng) {
    return classes > 0 ? rk_uniform(ctx, ctx->host, RK_I64, shape, rng, 0, classes)
                       : rk_uniform(ctx, ctx->host, RK_F32, shape, rng, -1, 1);
}

static void ignore_first_class(rk_context *ctx, rk_tensor *targets) {
    int64_t *classes = RK_NEW(ctx, int64_t, rk_count(targets));
    if (rk_read(ctx, targets, classes) != RK_OK)
        return;
    for (int64_t i = 0; i < rk_count(targets); i++)
        if (classes[i] == 0)
            classes[i] = RK_IGNORED_INDEX;
    rk_write(ctx, targets, classes);
}

// Some rows of a random data set of `samples` rows. The set draws all its inputs and then all its
// targets from one counter-based generator, so any rows can be drawn alone.
static rk_batch rows_of_set(rk_context *ctx, const rk_scenario *scenario, const char *purpose,
                            int samples, rk_range rows) {
    rk_rng rng = rk_rng_for(scenario->seed, purpose);
    uint64_t row_inputs = rk_shape_count(scenario->input);
    rk_shape targets = rk_shape_of_rows(rows.count, scenario->target);
    rng.counter = rows.first * row_inputs;
    rk_batch batch = {.x = draw(ctx, rk_shape_of_rows(rows.count, scenario->input),
                                scenario->conformance.tokens, &rng)};
    rng.counter = samples * row_inputs + rows.first * (uint64_t)rk_shape_count(scenario->target);
    batch.y = draw(ctx, targets, scenario->classes, &rng);
    if (scenario->conformance.ignores_targets)
        ignore_first_class(ctx, batch.y);
    return batch;
}

static rk_batch random_rows(rk_context *ctx, const rk_scenario *scenario, const char *purpose,
                            int rows) {
    return rows_of_set(ctx, scenario, purpose, rows, (rk_range){.count = rows});
}

rk_batch rk_training_set(rk_context *ctx, const rk_scenario *scenario) {
    return random_rows(ctx, scenario, "training set", scenario->samples);
}

rk_sampling rk_sampling_of(const rk_scenario *scenario) {
    return (rk_sampling){.batch = scenario->topology->batch,
                         .shuffles = true,
                         .tail = scenario->keeps_tail ? RK_KEEP_TAIL : RK_DROP_TAIL,
                         .seed = scenario->seed};
}

// A step's places in the order of its epoch. It has none if the samples make no batch.
typedef struct {
    int epoch, epoch_length;
    int first, rows;
} epoch_part;

// From the step's number alone, without a sampler and its state.
static epoch_part part_of_epoch(const rk_scenario *scenario, int step) {
    int batch = scenario->topology->batch;
    int length = scenario->samples - (scenario->keeps_tail ? 0 : scenario->samples % batch);
    int batches = (length + batch - 1) / batch;
    if (batches == 0)
        return (epoch_part){0};
    int first = step % batches * batch;
    return (epoch_part){step / batches, length, first,
                        length - first < batch ? length - first : batch};
}

static int64_t sample_of_row(const rk_scenario *scenario, epoch_part part, int row) {
    rk_sampling sampling = rk_sampling_of(scenario);
    return rk_sample_at(&sampling, scenario->samples, part.epoch, part.first + row);
}

void rk_note_unbroken_samples(rk_context *ctx, const rk_scenario *scenario) {
    int64_t *samples =
        scenario->samples > 0 ? RK_NEW(ctx, int64_t, scenario->topology->batch) : NULL;
    for (; samples && ctx->step < scenario->steps; ctx->step++) {
        epoch_part part = part_of_epoch(scenario, ctx->step);
        for (int row = 0; row < part.rows; row++)
            samples[row] = sample_of_row(scenario, part, row);
        rk_note_samples(ctx, samples, part.rows);
    }
    ctx->step = 0;
}

static rk_batch batch_of_epoch(rk_context *ctx, const rk_scenario *scenario, int step) {
    epoch_part part = part_of_epoch(scenario, step);
    if (!rk_require(ctx, part.rows > 0, RK_UNSUPPORTED, "%d samples make no batch of %d",
                    scenario->samples, scenario->topology->batch))
        return (rk_batch){0};
    // Of the right shapes and dtypes. Each row is then replaced.
    rk_batch batch = random_rows(ctx, scenario, "training set", part.rows);
    batch.first_sample = (int64_t)part.epoch * part.epoch_length + part.first;
    for (int row = 0; row < part.rows && !rk_failed(ctx); row++) {
        rk_scope scope = rk_scope_open(ctx);
        int64_t index = sample_of_row(scenario, part, row);
        rk_batch sample =
            rows_of_set(ctx, scenario, "training set", scenario->samples, (rk_range){index, 1});
        rk_copy_into(ctx, rk_slice(ctx, batch.x, 0, row, 1), sample.x);
        rk_copy_into(ctx, rk_slice(ctx, batch.y, 0, row, 1), sample.y);
        rk_scope_close(ctx, scope);
    }
    return batch;
}

rk_batch rk_random_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    if (scenario->samples > 0)
        return batch_of_epoch(ctx, scenario, step);
    int rows = scenario->topology->batch;
    rk_batch batch = random_rows(ctx, scenario, rk_label_of("batch %d", step).text, rows);
    batch.first_sample = (int64_t)step * rows;
    return batch;
}

typedef struct {
    int64_t first_sample;
    struct {
        rk_dtype dtype;
        rk_shape shape;
        size_t offset; // in `values`
    } parts[2];        // x and y
    char values[];
} common_batch;

static const common_batch *make_common(rk_context *ctx, const rk_scenario *scenario, int step,
                                       uint64_t key) {
    rk_scope scope = rk_scope_open(ctx);
    rk_batch batch = rk_batch_piece(ctx, scenario->make_batch(ctx, scenario, step), 1, 0);
    const rk_tensor *parts[] = {batch.x, batch.y};
    common_batch *common = NULL;
    if (!rk_failed(ctx))
        common = rk_allocated(
            ctx, rk_commons_add(ctx->comm->commons, key,
                                sizeof *common + rk_bytes(batch.x) + rk_bytes(batch.y)));
    for (int i = 0; common && i < RK_LENGTH(parts); i++) {
        common->first_sample = batch.first_sample;
        common->parts[i].dtype = parts[i]->dtype;
        common->parts[i].shape = parts[i]->shape;
        common->parts[i].offset = i ? rk_bytes(batch.x) : 0;
        rk_read(ctx, parts[i], common->values + common->parts[i].offset);
    }
    return rk_scope_close(ctx, scope) == RK_OK ? common : NULL;
}

static rk_range own_rows(const common_batch *common, int part, const rk_group *dp) {
    return rk_cut((rk_range){.count = common->parts[part].shape.extent[0]}, dp->size, dp->index);
}

static rk_tensor *copy_own_rows(rk_context *ctx, const common_batch *common, int part,
                                const rk_group *dp) {
    rk_range rows = own_rows(common, part, dp);
    rk_dtype dtype = common->parts[part].dtype;
    rk_shape row = rk_shape_of_row(common->parts[part].shape);
    return rk_tensor_from(ctx, ctx->host, dtype, rk_shape_of_rows(rows.count, row),
                          common->values + common->parts[part].offset +
                              rows.first * rk_shape_count(row) * rk_dtype_size(dtype));
}

rk_batch rk_rows_of_step(rk_context *ctx, const rk_scenario *scenario, const rk_group *dp, int step,
                         int64_t *first_row) {
    // After a resume, the batch may have another size.
    uint64_t key = rk_random_bits(rk_rng_for(step, "batch").key, scenario->topology->batch);
    const common_batch *common = rk_commons_find(ctx->comm->commons, key);
    if (!common)
        common = make_common(ctx, scenario, step, key);
    if (!common)
        return (rk_batch){0};
    int64_t first = own_rows(common, 0, dp).first;
    if (first_row)
        *first_row = first;
    return (rk_batch){copy_own_rows(ctx, common, 0, dp), copy_own_rows(ctx, common, 1, dp),
                      common->first_sample + first};
}

rk_batch rk_held_out_set(rk_context *ctx, const rk_scenario *scenario) {
    return random_rows(ctx, scenario, "held out", scenario->held_out);
}

rk_status rk_observe_score(rk_context *ctx, rk_score score) {
    rk_observe(ctx, "score", rk_full(ctx, ctx->host, RK_F32, RK_SCALAR, score.loss));
    return rk_observe(ctx, "score.targets",
                      rk_tensor_from(ctx, ctx->host, RK_I64, RK_SCALAR, &score.targets));
}
