#include "runtime/train/tests/trials.h"

#include <math.h>

#include "runtime/train/masters.h"

enum { MOST_STEPS = 8, MOST_SLOTS = 96, MOST_ELEMENTS = 64, MOST_RANKS = 8 };

typedef struct {
    bool present;
    double values[MOST_ELEMENTS];
} kept_tensor;

typedef struct {
    rk_test_trial trial;
    kept_tensor losses[MOST_STEPS], state[MOST_SLOTS], gradients[MOST_SLOTS]; // the plain loop's
} comparison;

rk_topology rk_test_topology(rk_topology topology) {
    int *const counts[] = {&topology.dp,    &topology.pp, &topology.tp, &topology.dev,
                           &topology.accum, &topology.ep, &topology.cp};
    for (int i = 0; i < RK_LENGTH(counts); i++)
        *counts[i] += *counts[i] == 0;
    return topology;
}

rk_batch rk_test_square_rows(rk_context *ctx, int64_t rows, rk_rng *rng) {
    rk_tensor *x = rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(rows, 3, 3), rng, -1, 2);
    return (rk_batch){x, rk_uniform(ctx, ctx->host, RK_F32, RK_SHAPE(rows, 3, 3), rng, -2, 1), 0};
}

rk_batch rk_test_masked_tokens(rk_context *ctx, int64_t rows, rk_rng *rng) {
    int64_t *targets = RK_NEW(ctx, int64_t, 4 * rows);
    for (int64_t i = 0; targets && i < 4 * rows; i++)
        targets[i] = i % 4 < i / 4 % 5 ? rk_rng_below(rng, 5) : RK_IGNORED_INDEX;
    return (rk_batch){.x = rk_uniform(ctx, ctx->host, RK_I64, RK_SHAPE(rows, 4), rng, 0, 5),
                      .y = rk_tensor_from(ctx, ctx->host, RK_I64, RK_SHAPE(rows, 4), targets)};
}

static rk_recipe recipe_of(rk_context *ctx, const rk_test_trial *trial) {
    rk_recipe recipe = rk_default_recipe();
    trial->describe(ctx, &recipe, trial->user);
    return recipe;
}

static rk_batch batch_of(rk_context *ctx, const rk_test_trial *trial, int step) {
    rk_rng rng = rk_rng_for(trial->seed + step, "data");
    rk_batch batch = trial->data(ctx, trial->topology.batch, &rng);
    batch.first_sample = (int64_t)step * trial->topology.batch;
    return batch;
}

static void keep(rk_context *ctx, kept_tensor *kept, const rk_tensor *x) {
    kept->present = x != NULL;
    if (!x || !expect_true(ctx, rk_count(x) <= MOST_ELEMENTS))
        return;
    rk_read(ctx, rk_expand(ctx, x, RK_F64, x->shape), kept->values);
}

// What a batch or a part of it adds to the step's mean loss, whose gradient it accumulates.
static double plain_pass(rk_context *ctx, const rk_test_trial *trial, const rk_recipe *recipe,
                         rk_batch rows, double targets) {
    ctx->first_sample = rows.first_sample;
    rk_tensor *x = rk_to(ctx, rows.x, ctx->device);
    rk_tensor *output = trial->plain_forward
                            ? trial->plain_forward(ctx, recipe->model, x, trial->user)
                            : rk_call(ctx, recipe->model, x);
    rk_tensor *sum = rk_smoothed_loss_sum(ctx, recipe->loss, recipe->label_smoothing, output,
                                          rk_to(ctx, rows.y, ctx->device));
    rk_tensor *loss = rk_scale(ctx, sum, 1 / fmax(1, targets));
    rk_backward(ctx, loss);
    return rk_item(ctx, loss);
}

static rk_batch rows_sharing_statistics(rk_context *ctx, const rk_topology *topology,
                                        rk_batch batch, int leader, int microbatch, int device) {
    rk_tensor *x[MOST_RANKS] = {0};
    rk_tensor *y[MOST_RANKS] = {0};
    int members = 0;
    int64_t first_row = 0;
    for (int index = leader; index < topology->dp; index++) {
        if (rk_bn_leader(topology, index) != leader)
            continue;
        rk_range shard = rk_cut((rk_range){.count = topology->batch}, topology->dp, index);
        rk_range rows = rk_cut(rk_cut(shard, topology->accum, microbatch), topology->dev, device);
        first_row = members ? first_row : rows.first;
        x[members] = rk_slice(ctx, batch.x, 0, rows.first, rows.count);
        y[members++] = rk_slice(ctx, batch.y, 0, rows.first, rows.count);
    }
    return (rk_batch){rk_concat(ctx, x, members, 0), rk_concat(ctx, y, members, 0),
                      batch.first_sample + first_row};
}

static double plain_passes(rk_context *ctx, const rk_test_trial *trial, const rk_recipe *recipe,
                           rk_batch batch) {
    const rk_topology *topology = &trial->topology;
    double targets = rk_item(ctx, rk_loss_count(ctx, recipe->loss, batch.y));
    rk_slot_list buffers = rk_held_slots(ctx, recipe->model, RK_BUFFER);
    if (buffers.count == 0)
        return plain_pass(ctx, trial, recipe, batch, targets);

    double loss = 0;
    rk_tensor *first_replicas[MOST_SLOTS] = {0};
    for (int place = 0; place < topology->dp * topology->dev; place++) {
        int leader = place / topology->dev;
        for (int i = 0; rk_bn_leader(topology, leader) == leader && i < topology->accum; i++)
            loss += plain_pass(
                ctx, trial, recipe,
                rows_sharing_statistics(ctx, topology, batch, leader, i, place % topology->dev),
                targets);
        for (int i = 0; place == 0 && i < buffers.count; i++)
            first_replicas[i] = rk_copy_to(ctx, buffers.items[i]->tensor, ctx->host);
    }
    for (int i = 0; i < buffers.count; i++)
        rk_copy_into(ctx, buffers.items[i]->tensor, first_replicas[i]);
    return loss;
}

static void train_plainly(rk_context *ctx, void *user) {
    comparison *expected = user;
    const rk_test_trial *trial = &expected->trial;
    rk_recipe recipe = recipe_of(ctx, trial);
    if (recipe.graph)
        recipe.model = recipe.graph->root;
    rk_materialize(ctx, recipe.model, trial->seed);
    rk_slot_list slots = rk_slots(ctx, recipe.model);
    rk_slot_list parameters = rk_trainable_slots(ctx, recipe.model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, recipe.optimizer);
    expect_true(ctx, slots.count <= MOST_SLOTS && trial->steps <= MOST_STEPS &&
                         trial->topology.dp <= MOST_RANKS);

    for (int step = 0; step < trial->steps && !rk_failed(ctx); step++) {
        rk_clear_gradients(parameters);
        double loss = plain_passes(ctx, trial, &recipe, batch_of(ctx, trial, step));
        expected->losses[step] = (kept_tensor){.present = true, .values = {loss}};
        if (recipe.clip_norm > 0)
            rk_clip_gradients(ctx, parameters, rk_gradient_squares(ctx, parameters),
                              recipe.clip_norm);
        rk_optimizer_step(ctx, optimizer);
    }
    for (int i = 0; i < slots.count && !rk_failed(ctx); i++) {
        keep(ctx, &expected->state[i], slots.items[i]->tensor);
        keep(ctx, &expected->gradients[i], slots.items[i]->tensor->grad);
    }
}

// Uses no device memory, which the trial may be short of.
static void compare(rk_context *ctx, const rk_tensor *x, const kept_tensor *kept, rk_shape shape,
                    const char *what, rk_label name) {
    if (rk_failed(ctx) || (!x && !kept->present))
        return;
    const rk_tensor *expected =
        kept->present ? rk_tensor_from(ctx, ctx->host, RK_F64, shape, kept->values) : NULL;
    if (!expect_close(ctx, x, expected, ROUNDING))
        rk_error_prefix(&ctx->error, "the %s of %s", what, name.text);
}

static void train_and_compare(rk_context *ctx, void *user) {
    const comparison *expected = user;
    const rk_test_trial *trial = &expected->trial;
    rk_recipe recipe = recipe_of(ctx, trial);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &trial->topology, trial->seed);
    if (!trainer)
        return;
    for (int step = 0; step < trial->steps; step++) {
        rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch_of(ctx, trial, step)));
        compare(ctx, trainer->loss, &expected->losses[step], RK_SCALAR, "loss",
                rk_label_of("step %d", step));
    }
    rk_slot_list slots = rk_slots(ctx, trainer->recipe.model);
    for (int i = 0; i < slots.count; i++) {
        rk_slot *slot = slots.items[i];
        if (!slot->tensor || (slot->role == RK_BUFFER && trainer->grid.dp->index > 0))
            continue;
        rk_label name = rk_slot_path(slot);
        rk_shape whole = rk_whole_shape(slot->cut, slot->shape);
        const rk_tensor *master = rk_master_of(trainer, slot)->tensor;
        compare(ctx, rk_whole_of(ctx, trainer, slot, master->grad), &expected->gradients[i], whole,
                "gradient", name);
        compare(ctx, rk_whole_of(ctx, trainer, slot, master), &expected->state[i], whole, "value",
                name);
    }
}

rk_error rk_test_try(rk_test_trial trial) {
    trial.topology = rk_test_topology(trial.topology);
    trial.steps += trial.steps == 0;
    comparison both = {.trial = trial};
    rk_error error = rk_test_job((rk_job){.main = train_plainly, .user = &both});
    if (error.status != RK_OK) {
        rk_error_prefix(&error, "the plain loop");
        return error;
    }
    rk_job job = rk_job_for(&trial.topology);
    job.main = train_and_compare;
    job.user = &both;
    job.seed = trial.seed;
    job.driver = trial.driver;
    job.recorder = trial.recorder;
    return rk_test_job(job);
}

void rk_test_matches(rk_test_trial trial) {
    rk_error error = rk_test_try(trial);
    rk_topology topology = rk_test_topology(trial.topology);
    if (error.status != RK_OK)
        fail_msg("dp=%d pp=%d tp=%d dev=%d accum=%d schedule=%d batch=%d zero=%d seed=%llu: %s",
                 topology.dp, topology.pp, topology.tp, topology.dev, topology.accum,
                 topology.schedule, topology.batch, topology.zero, (unsigned long long)trial.seed,
                 error.message);
}
