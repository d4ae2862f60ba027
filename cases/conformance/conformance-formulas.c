// What the reference shares with the trainer, and no workload has.
#include <math.h>

#include "cases/conformance/definitions.h"

enum { WARM_UP = 2, UPDATES = 7, POSITIONS = UPDATES + 2, SAMPLES = 24, IN = 3, OUT = 2 };
#define DROPPED 0.3

static void observe_reals(rk_context *ctx, const char *name, const float *values, int count) {
    rk_observe(ctx, name, rk_tensor_from(ctx, ctx->host, RK_F32, RK_SHAPE(count), values));
}

static void observe_count(rk_context *ctx, const char *name, double count) {
    rk_observe(ctx, name, rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, round(count)));
}

static const char *const schedules[] = {[RK_CONSTANT_RATE] = "constant rate",
                                        [RK_LINEAR_DECAY] = "linear decay",
                                        [RK_COSINE_DECAY] = "cosine decay"};

// Learning rates

static void compute_rates(rk_context *ctx) {
    for (int kind = 0; kind < RK_LENGTH(schedules); kind++) {
        float factors[POSITIONS];
        for (int i = 0; i < POSITIONS; i++)
            factors[i] = (float)rk_rate_factor(&(rk_rate_schedule){kind, WARM_UP, UPDATES}, i);
        observe_reals(ctx, schedules[kind], factors, POSITIONS);
    }
}

static void define_rates(rk_context *ctx) {
    float factors[RK_LENGTH(schedules)][POSITIONS];
    for (int i = 0; i < POSITIONS; i++) {
        double risen = fmin(1, (i + 1.0) / (WARM_UP + 1));
        double left = fmin(1, fmax(0, (double)(UPDATES - i) / (UPDATES - WARM_UP)));
        factors[RK_CONSTANT_RATE][i] = (float)risen;
        factors[RK_LINEAR_DECAY][i] = (float)(risen * left);
        factors[RK_COSINE_DECAY][i] = (float)(risen * pow(sin(left * M_PI / 2), 2));
    }
    for (int kind = 0; kind < RK_LENGTH(schedules); kind++)
        observe_reals(ctx, schedules[kind], factors[kind], POSITIONS);
}

// Dropout. Shares are counted in tenths, and lie over ten standard deviations from another tenth.

static double tenths_of_mean(rk_context *ctx, rk_tensor *x) {
    return 10 * rk_item(ctx, rk_mean_to(ctx, x, RK_SCALAR));
}

static void compute_dropout(rk_context *ctx, uint64_t seed) {
    rk_module *model = RK_SEQUENTIAL(ctx, rk_dropout(ctx, DROPPED), rk_dropout(ctx, DROPPED));
    rk_materialize(ctx, model, seed);
    rk_module *layer = rk_child(ctx, model, "0");
    rk_tensor *ones = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(2, 1 << 14), 1);
    rk_tensor *y = rk_call(ctx, layer, ones);
    rk_tensor *largest = rk_empty(ctx, ctx->device, RK_F32, RK_SCALAR);
    rk_reduce_into(ctx, largest, RK_MAX, y);
    rk_observe(ctx, "dropout's gain", largest);
    rk_tensor *kept = rk_scale(ctx, y, 1 - DROPPED);
    observe_count(ctx, "tenths kept", tenths_of_mean(ctx, kept));
    observe_count(ctx, "tenths kept in both rows",
                  tenths_of_mean(ctx, rk_mul(ctx, rk_slice(ctx, kept, 0, 0, 1),
                                             rk_slice(ctx, kept, 0, 1, 1))));
    observe_count(ctx, "tenths kept by both layers",
                  tenths_of_mean(ctx, rk_scale(ctx, rk_call(ctx, rk_child(ctx, model, "1"), kept),
                                               1 - DROPPED)));
    if (!rk_failed(ctx))
        rk_set_training(model, false);
    observe_count(ctx, "tenths kept in evaluation", tenths_of_mean(ctx, rk_call(ctx, layer, kept)));
}

static void define_dropout(rk_context *ctx) {
    double kept = 1 - DROPPED;
    rk_observe(ctx, "dropout's gain", rk_full(ctx, ctx->host, RK_F32, RK_SCALAR, 1 / kept));
    observe_count(ctx, "tenths kept", 10 * kept);
    observe_count(ctx, "tenths kept in both rows", 10 * kept * kept);
    observe_count(ctx, "tenths kept by both layers", 10 * kept * kept);
    observe_count(ctx, "tenths kept in evaluation", 10 * kept);
}

// The sampler's order. That of one epoch is also the next one's once in 24! seeds.

static void compute_order(rk_context *ctx, uint64_t seed) {
    rk_sampling sampling = {.shuffles = true, .seed = seed};
    float visits[SAMPLES] = {0};
    bool differs = false;
    for (int place = 0; place < SAMPLES; place++) {
        int64_t sample = rk_sample_at(&sampling, SAMPLES, 0, place);
        visits[sample % SAMPLES]++;
        differs = differs || sample != rk_sample_at(&sampling, SAMPLES, 1, place);
    }
    observe_reals(ctx, "visits of each sample", visits, SAMPLES);
    observe_count(ctx, "orders of two epochs", 1 + differs);
}

static void define_order(rk_context *ctx) {
    rk_observe(ctx, "visits of each sample", rk_full(ctx, ctx->host, RK_F32, RK_SHAPE(SAMPLES), 1));
    observe_count(ctx, "orders of two epochs", 2);
}

// A short last batch keeps the microbatches' usual size, and so takes the fewest that hold it.

enum { BATCH = 12, MICROBATCH = 3 };

static void compute_windows(rk_context *ctx) {
    const rk_topology topology = {.batch = BATCH, .accum = BATCH / MICROBATCH};
    float lengths[BATCH];
    for (int i = 0; i < BATCH; i++)
        lengths[i] = (float)rk_window_length(&topology, i + 1);
    observe_reals(ctx, "microbatches of a short batch", lengths, BATCH);
}

static void define_windows(rk_context *ctx) {
    float lengths[BATCH];
    for (int i = 0; i < BATCH; i++)
        lengths[i] = ceilf((float)(i + 1) / MICROBATCH);
    observe_reals(ctx, "microbatches of a short batch", lengths, BATCH);
}

// A step is skipped if any gradient, which is summed in float32, would be no number in float16. The
// random models overflow only with infinities.

static const float gradients[][2] = {{65504, -65504}, {65519, 1}, {1, 65520},
                                     {-65520, 1},     {1, NAN},   {-INFINITY, 1}};

static void compute_skips(rk_context *ctx) {
    rk_module *layer = rk_linear(ctx, 2, 1, false);
    rk_materialize(ctx, layer, 0);
    rk_tensor *weight = rk_tensor_of(ctx, layer, "weight");
    float skips[RK_LENGTH(gradients)] = {0};
    for (int i = 0; i < RK_LENGTH(gradients) && !rk_failed(ctx); i++) {
        rk_hold(&weight->grad,
                rk_tensor_from(ctx, ctx->device, RK_F32, weight->shape, gradients[i]));
        skips[i] = (float)!rk_unscale(ctx, &(rk_scaler){.scale = 1}, rk_trainable_slots(ctx, layer),
                                      ctx->world, (rk_scaling){0}, &rk_default_scaler_steps);
    }
    observe_reals(ctx, "skipped steps", skips, RK_LENGTH(skips));
}

static void define_skips(rk_context *ctx) {
    const float halfway = (65504 + 65536) / 2.0F; // from the largest float16 to the next
    float skips[RK_LENGTH(gradients)];
    for (int i = 0; i < RK_LENGTH(gradients); i++)
        skips[i] = (float)!(fabsf(gradients[i][0]) < halfway && fabsf(gradients[i][1]) < halfway);
    observe_reals(ctx, "skipped steps", skips, RK_LENGTH(skips));
}

// Two layers with given tensors, on one row. All numbers are positive, so that nothing cancels.

static const float row[IN] = {0.9F, 1.7F, 2.3F};
static const float means[IN] = {0.2F, 0.5F, 0.3F}, variances[IN] = {0.002F, 1.5F, 0.7F};
static const float gains[IN] = {0.1F, 1.2F, 0.8F}, biases[IN] = {0.3F, 0.6F, 0.4F};
static const float matrix[OUT][IN] = {{0.5F, 0.1F, 0.9F}, {0.2F, 1.1F, 0.3F}},
                   guess[OUT] = {1, 0.2F};

static void set(rk_context *ctx, const rk_module *layer, const char *name, const void *values) {
    rk_write(ctx, rk_tensor_of(ctx, layer, name), values);
}

static void compute_layers(rk_context *ctx) {
    rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_F32, RK_SHAPE(1, IN), row);
    rk_module *norm = rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(IN, false));
    rk_module *spectral = rk_spectral_linear(ctx, IN, OUT);
    if (rk_materialize(ctx, RK_SEQUENTIAL(ctx, norm, spectral), 0) != RK_OK)
        return;
    set(ctx, norm, "running_mean", means);
    set(ctx, norm, "running_var", variances);
    set(ctx, norm, "weight", gains);
    set(ctx, norm, "bias", biases);
    rk_set_training(norm, false);
    rk_observe(ctx, "batchnorm in evaluation",
               rk_reshape(ctx, rk_call(ctx, norm, x), RK_SHAPE(IN)));

    set(ctx, spectral, "weight", matrix);
    set(ctx, spectral, "bias", biases);
    set(ctx, spectral, "weight_u", guess);
    rk_observe(ctx, "spectral_linear", rk_reshape(ctx, rk_call(ctx, spectral, x), RK_SHAPE(OUT)));
    rk_set_training(spectral, false); // which must leave the vector alone
    rk_call(ctx, spectral, x);
    rk_observe(ctx, "weight_u", rk_tensor_of(ctx, spectral, "weight_u"));
}

static void define_layers(rk_context *ctx) {
    float normal[IN];
    double v[IN];
    for (int i = 0; i < IN; i++) {
        normal[i] = (float)((row[i] - means[i]) / sqrt(variances[i] + 1e-5) * gains[i] + biases[i]);
        v[i] = (double)guess[0] * matrix[0][i] + (double)guess[1] * matrix[1][i];
    }
    observe_reals(ctx, "batchnorm in evaluation", normal, IN);

    double image[OUT] = {0}; // of v, scaled to length 1
    double product[OUT] = {0};
    for (int o = 0; o < OUT; o++)
        for (int i = 0; i < IN; i++) {
            image[o] += matrix[o][i] * v[i] / hypot(hypot(v[0], v[1]), v[2]);
            product[o] += (double)matrix[o][i] * row[i];
        }
    double singular_value = hypot(image[0], image[1]);
    float y[OUT];
    float u[OUT];
    for (int o = 0; o < OUT; o++) {
        y[o] = (float)(product[o] / singular_value + biases[o]);
        u[o] = (float)(image[o] / singular_value);
    }
    observe_reals(ctx, "spectral_linear", y, OUT);
    observe_reals(ctx, "weight_u", u, OUT);
}

// Without running statistics, BatchNorm takes the batch's in evaluation too.

static void compute_untracked(rk_context *ctx) {
    rk_module *norm =
        rk_batchnorm(ctx, (rk_batchnorm_options){.features = 1, .epsilon = 0.5, .untracked = true});
    rk_materialize(ctx, norm, 0);
    rk_set_training(norm, false);
    rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_F32, RK_SHAPE(2, 1), (float[]){1, 5});
    rk_observe(ctx, "untracked batchnorm", rk_reshape(ctx, rk_call(ctx, norm, x), RK_SHAPE(2)));
}

static void define_untracked(rk_context *ctx) {
    float distance = 2 / sqrtf(2 * 2 + 0.5F);
    observe_reals(ctx, "untracked batchnorm", (float[]){-distance, distance}, 2);
}

// A short sequence takes the first places of the grid of positions, row by row.

enum { GRID_ROWS = 2, GRID_COLUMNS = 3, SHORT_LENGTH = 4 };
static const float of_rows[GRID_ROWS] = {10, 20}, of_columns[GRID_COLUMNS] = {1, 2, 3};

static void compute_positions(rk_context *ctx) {
    rk_module *layer = rk_axial_position(ctx, GRID_ROWS, GRID_COLUMNS, 1);
    if (rk_materialize(ctx, layer, 0) != RK_OK)
        return;
    set(ctx, rk_child(ctx, layer, "weights"), "0", of_rows);
    set(ctx, rk_child(ctx, layer, "weights"), "1", of_columns);
    rk_tensor *x = rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(1, SHORT_LENGTH, 1), 0);
    rk_observe(ctx, "positions", rk_reshape(ctx, rk_call(ctx, layer, x), RK_SHAPE(SHORT_LENGTH)));
}

static void define_positions(rk_context *ctx) {
    float positions[SHORT_LENGTH];
    for (int i = 0; i < SHORT_LENGTH; i++)
        positions[i] = of_rows[i / GRID_COLUMNS] + of_columns[i % GRID_COLUMNS];
    observe_reals(ctx, "positions", positions, SHORT_LENGTH);
}

static rk_status compute(rk_context *ctx, const rk_scenario *scenario) {
    rk_scope scope = rk_scope_open(ctx);
    compute_rates(ctx);
    compute_dropout(ctx, scenario->seed);
    compute_order(ctx, scenario->seed);
    compute_windows(ctx);
    compute_skips(ctx);
    compute_layers(ctx);
    compute_untracked(ctx);
    compute_positions(ctx);
    return rk_scope_close(ctx, scope);
}

static rk_status define(rk_context *ctx, const rk_scenario *scenario) {
    define_rates(ctx);
    define_dropout(ctx);
    define_order(ctx);
    define_windows(ctx);
    define_skips(ctx);
    define_layers(ctx);
    define_untracked(ctx);
    define_positions(ctx);
    return rk_status_of(ctx);
}

RK_DEFINITIONS_CASE(
    compute, define, .name = "conformance-formulas",
    .summary = "Schedules, dropout, shuffling, overflow and three layers follow their definitions");
