// The default reference: one rank, one device, each batch in one piece. It shares the layers, the
// optimizer and the rules for the rate and the loss scale with the trainer, and none of the
// parallel algorithms. The topology matters to it in two ways only: it says which rows share batch
// statistics, and whether a step can overflow.
#include <math.h>

#include "harness/case/group_statistics.h"
#include "harness/case/play_case.h"
#include "harness/case/random_data.h"
#include "harness/case/reference_mixture.h"

typedef struct {
    rk_batchnorm_options options; // first, where the plain layer looks for them
    const rk_topology *topology;
    bool keeps_tail, observes_all_buffers; // the scenario's
} partitioned_batchnorm;

// Rows that share their statistics.
typedef struct {
    int64_t first, end; // in the order of the partition
    int leader, device; // the lowest data-parallel index that has some of them, and its device
} row_set;

// A batch's rows, set after set.
typedef struct {
    int64_t *order, *place; // [rows]: each the inverse of the other
    int64_t rows;
    bool is_in_order;
    row_set *sets;
    int set_count;
    int microbatches;
} partition;

static rk_range rows_of(const rk_topology *topology, int64_t rows, int rank, int microbatches,
                        int microbatch, int device) {
    rk_range shard = rk_cut((rk_range){.count = rows}, topology->dp, rank);
    return rk_cut(rk_cut(shard, microbatches, microbatch), topology->dev, device);
}

// Copies of the layer's running statistics, on the host.
typedef struct {
    rk_slot_list buffers;
    rk_tensor **values;
} saved_statistics;

static saved_statistics save_statistics(rk_context *ctx, rk_module *self) {
    saved_statistics saved = {.buffers = rk_held_slots(ctx, self, RK_BUFFER)};
    saved.values = RK_NEW(ctx, rk_tensor *, saved.buffers.count);
    for (int i = 0; saved.values && i < saved.buffers.count; i++)
        saved.values[i] = rk_copy_to(ctx, saved.buffers.items[i]->tensor, ctx->host);
    return saved;
}

static void restore_statistics(rk_context *ctx, saved_statistics saved) {
    rk_scope scope = rk_scope_open(ctx);
    for (int i = 0; saved.values && i < saved.buffers.count; i++) {
        rk_preserve_version(ctx, saved.buffers.items[i]->tensor);
        rk_copy_into(ctx, saved.buffers.items[i]->tensor, saved.values[i]);
    }
    rk_scope_close(ctx, scope);
}

// The plain layer. Only the first replica's rows move the running statistics.
static rk_tensor *normalize(rk_context *ctx, rk_module *self, rk_tensor *x, const row_set *set) {
    if (set->leader == 0 && set->device == 0)
        return rk_batchnorm_forward(ctx, self, x);
    saved_statistics before = save_statistics(ctx, self);
    rk_tensor *y = rk_batchnorm_forward(ctx, self, x);
    restore_statistics(ctx, before);
    return rk_failed(ctx) ? NULL : y;
}

// A step begins with the first replica's running statistics on every rank. Each other group then
// moves them by its own rows of x, which is in the order of the partition.
static void observe_other_groups(rk_context *ctx, rk_module *self, rk_tensor *x,
                                 const partition *parts) {
    const partitioned_batchnorm *layer = self->state;
    for (int leader = 1; leader < layer->topology->dp; leader++) {
        if (rk_statistics_leader(&layer->options, layer->topology, leader) != leader)
            continue;
        rk_scope scope = rk_scope_open(ctx);
        saved_statistics before = save_statistics(ctx, self);
        for (const row_set *set = parts->sets; set < parts->sets + parts->set_count; set++)
            if (set->leader == leader && set->device == 0)
                rk_batchnorm_forward(ctx, self,
                                     rk_slice(ctx, x, 0, set->first, set->end - set->first));
        rk_observe_group_statistics(ctx, self, leader);
        restore_statistics(ctx, before);
        rk_scope_close(ctx, scope);
    }
}

// The rows of one microbatch and device, on `leader` and the ranks that share statistics with it.
static void add_set(partition *parts, const partitioned_batchnorm *layer, int64_t batch, int leader,
                    int microbatch, int device) {
    const rk_topology *topology = layer->topology;
    bool shares = layer->options.synchronized;
    if (rk_statistics_leader(&layer->options, topology, leader) != leader)
        return;
    int64_t first = parts->rows;
    for (int rank = leader, left = shares ? rk_bn_size(topology, leader) : 1; left > 0; rank++) {
        if (shares && rk_bn_leader(topology, rank) != leader)
            continue;
        left--;
        rk_range rows = rows_of(topology, batch, rank, parts->microbatches, microbatch, device);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
            parts->is_in_order = parts->is_in_order && row == parts->rows;
            parts->place[row] = parts->rows;
            parts->order[parts->rows++] = row;
        }
    }
    if (parts->rows > first)
        parts->sets[parts->set_count++] = (row_set){first, parts->rows, leader, device};
}

// x has the rows of `count` sets. It goes by halves, since the gradient of every slice is as large
// as what it was cut from.
static rk_tensor *normalize_sets(rk_context *ctx, rk_module *self, rk_tensor *x,
                                 const row_set *sets, int count) {
    if (count == 1)
        return normalize(ctx, self, x, sets);
    int half = count / 2;
    int64_t first = sets->first;
    int64_t middle = sets[half].first;
    rk_tensor *earlier = rk_slice(ctx, x, 0, 0, middle - first);
    rk_tensor *later = rk_slice(ctx, x, 0, middle - first, sets[count - 1].end - middle);
    earlier = normalize_sets(ctx, self, earlier, sets, half);
    later = normalize_sets(ctx, self, later, sets + half, count - half);
    return rk_concat(ctx, (rk_tensor *[]){earlier, later}, 2, 0);
}

static rk_tensor *reorder(rk_context *ctx, rk_tensor *x, const int64_t *order) {
    if (rk_failed(ctx))
        return NULL;
    rk_shape rows = RK_SHAPE(rk_extent(x, 0));
    rk_tensor *indices = rk_tensor_from(ctx, x->device, RK_I64, rows, order);
    return rk_reshape(ctx, rk_take_rows(ctx, rk_reshape_rest(ctx, x, rows), indices), x->shape);
}

static rk_tensor *partitioned_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const partitioned_batchnorm *layer = self->state;
    const rk_topology *topology = layer->topology;
    if (!self->training)
        return rk_batchnorm_forward(ctx, self, x);
    if (rk_count(x) == 0)
        return x;
    int64_t batch = rk_extent(x, 0);
    partition parts = {.order = RK_NEW(ctx, int64_t, batch),
                       .place = RK_NEW(ctx, int64_t, batch),
                       .is_in_order = true,
                       .sets = RK_NEW(ctx, row_set, batch),
                       .microbatches =
                           layer->keeps_tail ? rk_window_length(topology, batch) : topology->accum};
    if (rk_failed(ctx))
        return NULL;
    for (int microbatch = 0; microbatch < parts.microbatches; microbatch++)
        for (int leader = 0; leader < topology->dp; leader++)
            for (int device = 0; device < topology->dev; device++)
                add_set(&parts, layer, batch, leader, microbatch, device);
    if (!parts.is_in_order)
        x = reorder(ctx, x, parts.order);
    if (layer->observes_all_buffers)
        observe_other_groups(ctx, self, rk_detach(ctx, x), &parts);
    rk_tensor *y = normalize_sets(ctx, self, x, parts.sets, parts.set_count);
    return parts.is_in_order ? y : reorder(ctx, y, parts.place);
}

static void partition_statistics(rk_context *ctx, rk_module *model, const rk_scenario *scenario) {
    const rk_topology *topology = scenario->topology;
    rk_module_list modules = rk_modules(ctx, model);
    RK_EACH(module, modules) {
        const rk_batchnorm_options *options = rk_batchnorm_options_of(*module);
        if (!options || !rk_require(ctx, !topology->auto_accum || !topology->mem, RK_UNSUPPORTED,
                                    "batch statistics depend on the count that accum=auto arrives "
                                    "at, which the reference cannot know"))
            continue;
        partitioned_batchnorm layer = {*options, topology, scenario->keeps_tail,
                                       scenario->conformance.observes_all_buffers};
        (*module)->state = RK_COPY_OF(ctx, layer);
        (*module)->forward = partitioned_forward;
    }
}

// With all blocks on one rank and no engine, a graph's program is ordinary code.
static rk_module *build_model(rk_context *ctx, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    rk_module *model = rk_model_of(scenario);
    if (recipe->graph) {
        RK_EACH(block, recipe->graph->blocks)
            block->owner = 0;
        rk_graph_place(ctx, recipe->graph,
                       rk_pipeline_new(ctx, ctx->world, &rk_default_pipeline_steps),
                       scenario->seed);
    } else {
        rk_materialize(ctx, model, scenario->seed);
    }
    if (recipe->initial_state)
        rk_load_state(ctx, model, recipe->initial_state);
    partition_statistics(ctx, model, scenario);
    return model;
}

static rk_tensor *forward(rk_context *ctx, const rk_recipe *recipe, rk_batch batch) {
    rk_tensor *x = rk_to(ctx, batch.x, ctx->device);
    ctx->first_sample = batch.first_sample;
    return recipe->graph ? rk_graph_forward(ctx, recipe->graph, x).tensor
                         : rk_call(ctx, recipe->model, x);
}

static rk_tensor *mean_loss(rk_context *ctx, const rk_recipe *recipe, rk_batch batch) {
    rk_tensor *sum =
        rk_smoothed_loss_sum(ctx, recipe->loss, recipe->label_smoothing,
                             forward(ctx, recipe, batch), rk_to(ctx, batch.y, ctx->device));
    double count = rk_item(ctx, rk_loss_count(ctx, recipe->loss, batch.y));
    return rk_scale(ctx, sum, count > 0 ? 1 / count : 0);
}

static rk_score score_of(rk_context *ctx, const rk_recipe *recipe, rk_batch data) {
    return (rk_score){.loss = rk_item(ctx, mean_loss(ctx, recipe, data)),
                      .targets = (int64_t)rk_item(ctx, rk_loss_count(ctx, recipe->loss, data.y))};
}

// The reference needs no loss scale, but must leave out the steps that one costs in float16.
static bool overflows_float16(rk_context *ctx, rk_slot_list parameters, double scale) {
    bool overflows = false;
    RK_EACH(slot, parameters) {
        const rk_tensor *gradient = (*slot)->tensor->grad;
        if (!gradient)
            continue;
        rk_tensor *scaled = rk_empty(ctx, gradient->device, RK_F16, gradient->shape);
        rk_map_into(ctx, scaled, RK_AFFINE, (rk_operands){.a = gradient, .p = scale});
        rk_tensor *sum = rk_empty(ctx, gradient->device, RK_F64, RK_SCALAR);
        rk_reduce_into(ctx, sum, RK_SUM, rk_expand(ctx, scaled, RK_F64, scaled->shape));
        overflows = overflows || !isfinite(rk_item(ctx, sum));
    }
    return overflows;
}

static void update(rk_context *ctx, const rk_recipe *recipe, rk_slot_list parameters,
                   rk_optimizer *optimizer, int earlier_updates) {
    if (recipe->clip_norm > 0)
        rk_clip_gradients(ctx, parameters, rk_gradient_squares(ctx, parameters), recipe->clip_norm);
    rk_set_learning_rate(optimizer, recipe->optimizer.learning_rate *
                                        rk_rate_factor(&recipe->rate, earlier_updates));
    rk_optimizer_step(ctx, optimizer);
}

rk_status rk_train_plainly(rk_context *ctx, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    rk_module *model = build_model(ctx, scenario);
    rk_dense_mixtures *mixtures = rk_make_mixtures_dense(ctx, model);
    rk_slot_list parameters = rk_trainable_slots(ctx, model);
    rk_optimizer *optimizer = rk_optimizer_new(ctx, parameters, recipe->optimizer);
    rk_scaler scaler = {.scale = recipe->scaling.initial_scale};
    int updates = 0;

    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        rk_scope scope = rk_scope_open(ctx);
        rk_clear_gradients(parameters);
        rk_batch batch = scenario->make_batch(ctx, scenario, step);
        rk_tensor *loss = mean_loss(ctx, recipe, batch);
        rk_backward(ctx, rk_balance_dense_mixtures(ctx, mixtures, loss, rk_extent(batch.x, 0)));
        bool skips =
            scenario->topology->dtype == RK_F16 && overflows_float16(ctx, parameters, scaler.scale);
        rk_adjust_scale(&scaler, recipe->scaling, skips);
        if (skips)
            rk_clear_gradients(parameters);
        else
            update(ctx, recipe, parameters, optimizer, updates++);
        rk_observe_step(ctx, model, loss, true);
        if (scenario->after_step && !rk_failed(ctx))
            scenario->after_step(ctx, scenario, NULL, batch);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
    }
    rk_set_training(model, false);
    if (scenario->held_out > 0)
        rk_observe_score(ctx, score_of(ctx, recipe, rk_held_out_set(ctx, scenario)));
    if (!scenario->evaluates || rk_failed(ctx))
        return rk_status_of(ctx);
    rk_observe(ctx, "output",
               forward(ctx, recipe, scenario->make_batch(ctx, scenario, scenario->steps)));
    return scenario->conformance.observes_all_buffers ? rk_observe_state(ctx, model, RK_BUFFER)
                                                      : rk_status_of(ctx);
}
