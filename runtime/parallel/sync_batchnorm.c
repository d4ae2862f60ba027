#include "runtime/parallel/sync_batchnorm.h"

#include "runtime/nn/batchnorm.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/ops.h"

typedef struct {
    rk_batchnorm_options options; // first, where the local layer's code looks for them
    rk_group *group;
    rk_sync_batchnorm_steps steps;
} sync_layer;

static double share_of(int64_t count) {
    return count ? 1 / (double)count : 0;
}

// Deviations from the rank's own mean are squared, never the values themselves: that would lose a
// small variance beside a large mean.
static rk_tensor *summarize(rk_context *ctx, const rk_tensor *x, rk_shape per_channel) {
    int64_t channels = per_channel.extent[0];
    int64_t count = rk_count(x) / channels;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *summary = rk_full(ctx, x->device, RK_F64, RK_SHAPE(2 * channels + 1), (double)count);
    rk_tensor *mean = rk_alias(ctx, summary, 0, per_channel);
    rk_reduce_into(ctx, mean, RK_SUM, x);
    rk_scale_in_place(ctx, mean, share_of(count));
    rk_tensor *deviations = rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = mean});
    rk_reduce_into(ctx, rk_alias(ctx, summary, channels, per_channel), RK_SUM_OF_SQUARES,
                   deviations);
    return rk_scope_return(ctx, scope, summary);
}

static rk_status gather(rk_context *ctx, rk_group *group, rk_tensor *summaries, rk_tensor *own) {
    return rk_all_gather(ctx, group, summaries, own);
}

// The spread within ranks plus the spread between them, each rank weighing as much as its count.
// So an empty rank drops out by itself.
static rk_channel_statistics merge_by_count(rk_context *ctx, rk_tensor *summaries) {
    int64_t channels = rk_extent(summaries, 1) / 2;
    rk_tensor *means = rk_slice(ctx, summaries, 1, 0, channels);         // [ranks, C]
    rk_tensor *within = rk_slice(ctx, summaries, 1, channels, channels); // [ranks, C]
    rk_tensor *counts = rk_slice(ctx, summaries, 1, 2 * channels, 1);    // [ranks, 1]

    int64_t count = (int64_t)rk_item(ctx, rk_sum_to(ctx, counts, RK_SCALAR));
    rk_tensor *total = rk_sum_to(ctx, rk_mul(ctx, means, counts), RK_SHAPE(channels));
    rk_tensor *mean = rk_scale(ctx, total, share_of(count));
    rk_tensor *offsets = rk_sub(ctx, means, mean);
    rk_tensor *between = rk_mul(ctx, rk_mul(ctx, offsets, offsets), counts);
    rk_tensor *squares = rk_sum_to(ctx, rk_add(ctx, within, between), RK_SHAPE(channels));
    return (rk_channel_statistics){mean, rk_scale(ctx, squares, share_of(count)), count};
}

static rk_status sum_over_group(rk_context *ctx, rk_group *group, rk_tensor *sums) {
    return rk_all_reduce(ctx, group, sums, RK_SUM);
}

const rk_sync_batchnorm_steps rk_default_sync_batchnorm_steps = {
    .gather = gather,
    .merge = merge_by_count,
    .reduce_gradient_sums = sum_over_group,
};

typedef struct {
    const sync_layer *layer;
    int64_t count; // over the group
} normalize_settings;

// dx = (dy - mean(dy) - normal mean(dy normal)) / deviation, with both means over the whole group:
// this rank's x moved the statistics that every member used.
static rk_tensor *normalize_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                       int input) {
    (void)input;
    const normalize_settings *settings = node->settings;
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
    settings->layer->steps.reduce_gradient_sums(ctx, settings->layer->group, sums);
    rk_scale_in_place(ctx, sums, share_of(settings->count));

    rk_map_into(ctx, dx, RK_SUB, (rk_operands){.a = gradient, .b = of_gradient});
    rk_map_into(ctx, dx, RK_SUB_PRODUCT, (rk_operands){.a = dx, .b = normal, .c = of_product});
    rk_map_into(ctx, dx, RK_MUL, (rk_operands){.a = dx, .b = inverse_deviation});
    return dx;
}

static rk_tensor *sync_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const sync_layer *layer = self->state;
    if (!self->training)
        return rk_batchnorm_forward(ctx, self, x);
    rk_shape per_channel;
    if (!rk_batchnorm_channels(ctx, self, x, &per_channel))
        return NULL;

    rk_tensor *own = summarize(ctx, x, per_channel);
    rk_tensor *summaries =
        rk_empty(ctx, x->device, RK_F64, RK_SHAPE(layer->group->size, rk_count(own)));
    layer->steps.gather(ctx, layer->group, summaries, own);
    rk_channel_statistics batch = layer->steps.merge(ctx, summaries);
    rk_batchnorm_track(ctx, self, batch.mean, batch.variance, batch.count);

    rk_tensor *inverse_deviation =
        rk_rsqrt(ctx, rk_reshape(ctx, batch.variance, per_channel), layer->options.epsilon);
    rk_tensor *normal =
        rk_map(ctx, RK_SUB, (rk_operands){.a = x, .b = rk_reshape(ctx, batch.mean, per_channel)});
    rk_map_into(ctx, normal, RK_MUL, (rk_operands){.a = normal, .b = inverse_deviation});
    normalize_settings settings = {layer, batch.count};
    normal = rk_record(ctx, normal,
                       (rk_operation){.name = "sync_batchnorm",
                                      .derivative = normalize_derivative,
                                      .saved = {normal, inverse_deviation},
                                      RK_INPUTS(x),
                                      RK_SETTINGS(settings)});
    // The weight's and bias's gradients stay local: DDP averages them with all the others.
    return rk_batchnorm_affine(ctx, self, normal, per_channel);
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
