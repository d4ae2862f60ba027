#include "runtime/parallel/sync_batchnorm.h"

#include "runtime/nn/batchnorm.h"

typedef struct {
    rk_batchnorm_options options; // first, where the local layer's code looks for them
    rk_group *group;
    rk_sync_batchnorm_steps steps;
} sync_layer;

// One over a count, which may be zero if what it divides is.
static rk_tensor *share_of(rk_context *ctx, const rk_tensor *count) {
    return rk_map(ctx, RK_RATIO, (rk_operands){.a = count, .p = 1, .q = 1});
}

static bool is_training(const rk_module *layer) {
    return layer->training;
}

// Deviations from the rank's own mean are squared, never the values themselves: that would lose a
// small variance beside a large mean.
static rk_tensor *summarize(rk_context *ctx, rk_tensor *x, rk_shape per_channel) {
    if (!rk_given(ctx, x, "sync_batchnorm"))
        return NULL;
    int64_t channels = per_channel.extent[0];
    int64_t count = rk_count(x) / channels;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *summary = rk_full(ctx, x->device, RK_F64, RK_SHAPE(2 * channels + 1), (double)count);
    rk_tensor *mean = rk_alias(ctx, summary, 0, per_channel);
    rk_reduce_into(ctx, mean, RK_SUM, x);
    rk_scale_in_place(ctx, mean, count ? 1 / (double)count : 0);
    rk_tensor *deviations = rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = mean});
    rk_reduce_into(ctx, rk_alias(ctx, summary, channels, per_channel), RK_SUM_OF_SQUARES,
                   deviations);
    return rk_scope_return(ctx, scope, summary);
}

static rk_status gather(rk_context *ctx, rk_group *group, rk_tensor *summaries, rk_tensor *own) {
    return rk_all_gather(ctx, group, summaries, own);
}

// The summary of the group's whole batch, f64 [1, 2C + 1]. Its mean has to be known before a rank
// can say how far its own values lie from it.
static rk_tensor *pool(rk_context *ctx, rk_group *group, const rk_tensor *own, int64_t channels) {
    rk_tensor *own_mean = rk_alias(ctx, own, 0, RK_SHAPE(channels));
    rk_tensor *own_count = rk_alias(ctx, own, 2 * channels, RK_SCALAR);
    rk_tensor *pooled = rk_expand(ctx, own, RK_F64, RK_SHAPE(1, 2 * channels + 1));
    rk_tensor *mean = rk_alias(ctx, pooled, 0, RK_SHAPE(channels));
    rk_map_into(ctx, mean, RK_MUL, (rk_operands){.a = own_mean, .b = own_count});
    rk_all_reduce(ctx, group, pooled, RK_SUM);
    rk_tensor *share = share_of(ctx, rk_alias(ctx, pooled, 2 * channels, RK_SCALAR));
    rk_map_into(ctx, mean, RK_MUL, (rk_operands){.a = mean, .b = share});

    rk_tensor *offset = rk_sub(ctx, own_mean, mean);
    rk_tensor *between = rk_mul(ctx, rk_mul(ctx, offset, offset), own_count);
    rk_all_reduce(ctx, group, between, RK_SUM);
    rk_tensor *squares = rk_alias(ctx, pooled, channels, RK_SHAPE(channels));
    rk_map_into(ctx, squares, RK_ADD, (rk_operands){.a = squares, .b = between});
    return pooled;
}

static rk_tensor *exchange(rk_context *ctx, const sync_layer *layer, rk_tensor *own) {
    if (layer->group->size > RK_MOST_GATHERED)
        return pool(ctx, layer->group, own, layer->options.features);
    rk_tensor *summaries =
        rk_empty(ctx, ctx->device, RK_F64, RK_SHAPE(layer->group->size, rk_count(own)));
    layer->steps.gather(ctx, layer->group, summaries, own);
    return summaries;
}

// The spread within ranks plus the spread between them, each rank weighing as much as its count.
// So an empty rank drops out by itself.
static rk_channel_statistics merge_by_count(rk_context *ctx, const rk_module *layer,
                                            rk_tensor *summaries, rk_tensor *own) {
    (void)layer;
    (void)own;
    int64_t channels = rk_extent(summaries, 1) / 2;
    rk_tensor *means = rk_slice(ctx, summaries, 1, 0, channels);         // [ranks, C]
    rk_tensor *within = rk_slice(ctx, summaries, 1, channels, channels); // [ranks, C]
    rk_tensor *counts = rk_slice(ctx, summaries, 1, 2 * channels, 1);    // [ranks, 1]

    rk_tensor *count = rk_sum_to(ctx, counts, RK_SCALAR);
    rk_tensor *share = share_of(ctx, count);
    rk_tensor *total = rk_sum_to(ctx, rk_mul(ctx, means, counts), RK_SHAPE(channels));
    rk_tensor *mean = rk_mul(ctx, total, share);
    rk_tensor *offsets = rk_sub(ctx, means, mean);
    rk_tensor *between = rk_mul(ctx, rk_mul(ctx, offsets, offsets), counts);
    rk_tensor *squares = rk_sum_to(ctx, rk_add(ctx, within, between), RK_SHAPE(channels));
    return (rk_channel_statistics){mean, rk_mul(ctx, squares, share), count};
}

static rk_status average_over_all_values(rk_context *ctx, rk_group *group, rk_tensor *sums,
                                         int64_t own_count, const rk_tensor *count) {
    (void)own_count;
    rk_all_reduce(ctx, group, sums, RK_SUM);
    return rk_map_into(ctx, sums, RK_MUL, (rk_operands){.a = sums, .b = share_of(ctx, count)});
}

const rk_sync_batchnorm_steps rk_default_sync_batchnorm_steps = {
    .is_shared = is_training,
    .summarize = summarize,
    .gather = gather,
    .merge = merge_by_count,
    .average_gradient_sums = average_over_all_values,
};

// dx = (dy - mean(dy) - normal mean(dy normal)) / deviation, with both means over the whole group:
// this rank's x moved the statistics that every member used.
static rk_tensor *normalize_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                       int input) {
    (void)input;
    const sync_layer *layer = node->settings;
    rk_tensor *normal = node->saved[0];
    const rk_tensor *inverse_deviation = node->saved[1];
    rk_shape per_channel = inverse_deviation->shape;
    int64_t channels = per_channel.extent[0];

    rk_tensor *sums = rk_empty(ctx, gradient->device, RK_F64, RK_SHAPE(2, channels));
    rk_tensor *of_gradient = rk_alias(ctx, sums, 0, per_channel);
    rk_tensor *of_product = rk_alias(ctx, sums, channels, per_channel);
    rk_tensor *dx = rk_mul(ctx, gradient, normal);
    rk_reduce_into(ctx, of_gradient, RK_SUM, gradient);
    rk_reduce_into(ctx, of_product, RK_SUM, dx);
    layer->steps.average_gradient_sums(ctx, layer->group, sums, rk_count(normal) / channels,
                                       node->saved[2]);

    rk_map_into(ctx, dx, RK_SUB, (rk_operands){.a = gradient, .b = of_gradient});
    rk_map_into(ctx, dx, RK_SUB_PRODUCT, (rk_operands){.a = dx, .b = normal, .c = of_product});
    rk_map_into(ctx, dx, RK_MUL, (rk_operands){.a = dx, .b = inverse_deviation});
    return dx;
}

// A rank with two values of its own knows that the group has enough, without waiting for its
// device.
static void track(rk_context *ctx, rk_module *self, rk_channel_statistics batch,
                  int64_t own_count) {
    if (!rk_batchnorm_can_track(ctx,
                                own_count > 1 ? own_count : (int64_t)rk_item(ctx, batch.count)))
        return;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *one_less = rk_map(ctx, RK_AFFINE, (rk_operands){.a = batch.count, .p = 1, .q = -1});
    rk_tensor *unbiased = rk_mul(
        ctx, batch.variance, rk_map(ctx, RK_DIV, (rk_operands){.a = batch.count, .b = one_less}));
    rk_batchnorm_track(ctx, self, batch.mean, unbiased, 1);
    rk_scope_close(ctx, scope);
}

static rk_tensor *sync_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const sync_layer *layer = self->state;
    if (!layer->steps.is_shared(self))
        return rk_batchnorm_forward(ctx, self, x);
    rk_shape per_channel;
    if (!rk_batchnorm_channels(ctx, self, x, &per_channel))
        return NULL;
    const rk_dtype dtype = x->dtype;
    x = rk_upcast(ctx, x);
    if (!x)
        return NULL;

    rk_tensor *own = layer->steps.summarize(ctx, x, per_channel);
    rk_channel_statistics batch = layer->steps.merge(ctx, self, exchange(ctx, layer, own), own);
    track(ctx, self, batch, rk_count(x) / layer->options.features);

    rk_tensor *inverse_deviation =
        rk_rsqrt(ctx, rk_reshape(ctx, batch.variance, per_channel), layer->options.epsilon);
    rk_tensor *normal =
        rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = rk_reshape(ctx, batch.mean, per_channel)});
    rk_map_into(ctx, normal, RK_MUL, (rk_operands){.a = normal, .b = inverse_deviation});
    normal = rk_record(ctx, normal,
                       (rk_operation){.name = "sync_batchnorm",
                                      .derivative = normalize_derivative,
                                      .saved = {normal, inverse_deviation, batch.count},
                                      RK_INPUTS(x),
                                      RK_SETTINGS(*layer)});
    // The weight's and bias's gradients stay local: DDP averages them with all the others.
    return rk_cast(ctx, rk_batchnorm_affine(ctx, self, normal, per_channel), dtype);
}

static bool is_synchronized(const rk_module *module) {
    const rk_batchnorm_options *options = rk_batchnorm_options_of(module);
    return options && options->synchronized;
}

bool rk_has_sync_batchnorm(const rk_module *root) {
    if (!root)
        return false;
    bool any = is_synchronized(root);
    RK_EACH(child, root->children)
        any = any || rk_has_sync_batchnorm(*child);
    return any;
}

rk_status rk_sync_batchnorm_attach(rk_context *ctx, rk_module *root, rk_group *group,
                                   const rk_sync_batchnorm_steps *steps) {
    rk_module_list modules = rk_modules(ctx, root);
    RK_EACH(module, modules) {
        if (!is_synchronized(*module) || group->size == 1)
            continue;
        sync_layer layer = {*rk_batchnorm_options_of(*module), group, *steps};
        void *state = RK_COPY_OF(ctx, layer);
        if (!state)
            break;
        (*module)->state = state;
        (*module)->forward = sync_forward;
        (*module)->communicates = true;
    }
    return rk_status_of(ctx);
}
