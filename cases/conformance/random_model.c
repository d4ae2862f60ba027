#include "cases/conformance/random_model.h"

#include <limits.h>

#include "cases/conformance/event_layers.h"

// Each can be cut among two or three ranks, or among four heads' worth of them.
enum { LENGTH = 12, HEADS = 4, EXPERTS = 4, MOST_LAYERS = 40 };

typedef struct {
    rk_context *ctx;
    rk_scenario *scenario;
    rk_traits traits;
    rk_rng *rng;
    rk_module *layers[MOST_LAYERS];
    int count;
} builder;

static bool flip(builder *self) {
    return rk_rng_below(self->rng, 2);
}

static rk_module *add(builder *self, rk_module *layer) {
    return self->layers[self->count++] = layer;
}

static void add_skip(builder *self, rk_skip_role role) {
    if (!(self->traits & RK_WITH_RING))
        add(self, rk_skip_layer(self->ctx, role));
}

static rk_module *add_recomputed(builder *self, rk_module *layer) {
    return add(self, self->traits & RK_WITH_RECOMPUTING ? rk_recomputed(layer) : layer);
}

static void add_activation(builder *self) {
    rk_module *(*const kinds[])(rk_context *) = {rk_gelu_layer, rk_tanh_layer, rk_relu_layer};
    add(self, kinds[rk_rng_below(self->rng, RK_LENGTH(kinds))](self->ctx));
}

static rk_module *draw_dropout(builder *self) {
    return rk_dropout(self->ctx, 0.1 * (1 + rk_rng_below(self->rng, 3)));
}

// A generator's masks are the reference's only if it meets all rows in order. Elsewhere they follow
// the samples' numbers.
static void add_drawing_dropout(builder *self) {
    const rk_topology *topology = self->scenario->topology;
    rk_module *dropout = add_recomputed(self, draw_dropout(self));
    rk_rng stream = rk_rng_for(self->scenario->seed, "dropout");
    if (dropout && topology->dp == 1 && topology->dev == 1 && !topology->restart &&
        !(self->traits & RK_WITH_RESHARDING))
        dropout->generator = RK_COPY_OF(self->ctx, stream);
}

static void tie_weights(rk_context *ctx, rk_module *later, rk_module *earlier) {
    if (!rk_failed(ctx))
        rk_tie(ctx, rk_find_slot(later, "weight"), rk_find_slot(earlier, "weight"));
}

static void freeze_if_asked(builder *self, rk_module *layer) {
    if (self->traits & RK_WITH_FROZEN)
        rk_freeze(self->ctx, layer);
}

static void add_batchnorm(builder *self, int64_t features, bool synchronized) {
    synchronized = synchronized && self->scenario->topology->dev == 1;
    if (self->traits & RK_WITH_BATCHNORM)
        add_recomputed(self, rk_batchnorm(self->ctx, RK_BATCHNORM_OPTIONS(features, synchronized)));
}

// Late in the model, since tensor and context parallelism stop cutting at a layer that they do not
// know, and so that a retry has buffers and generators to roll back.
static void add_event_layers(builder *self, int64_t dim) {
    const rk_topology *topology = self->scenario->topology;
    if (self->traits & RK_WITH_UNUSED) // so that a step has one such sample, or none
        add(self, rk_rare_branch(self->ctx, dim, 3 * topology->batch / 2,
                                 !(self->traits & RK_WITH_IRREGULARITIES)));
    if (topology->dtype == RK_F16)
        add(self, rk_overflowing_layer(self->ctx, dim));
    // Batch statistics show whether the first step's microbatches are kept, even over a resume.
    if (topology->mem)
        add(self, rk_workspace_layer(self->ctx, self->traits & RK_WITH_BATCHNORM ? 1 : INT_MAX));
}

// The transformer

static void add_attention(builder *self, int64_t dim) {
    add_skip(self, RK_PUSH_SKIP);
    add(self, rk_layernorm(self->ctx, dim, 1e-5));
    add_recomputed(self, rk_attention(self->ctx, dim, HEADS, rk_rng_below(self->rng, 3) > 0));
    add_drawing_dropout(self);
    add_skip(self, RK_ADD_SKIP);
}

static void add_feed_forward(builder *self, int64_t dim) {
    int64_t hidden = flip(self) ? 6 : 12;
    add_skip(self, RK_PUSH_SKIP);
    freeze_if_asked(self, add(self, rk_linear(self->ctx, dim, hidden, flip(self))));
    add_activation(self);
    add(self, draw_dropout(self));
    add(self, rk_linear(self->ctx, hidden, dim, true));
    add_skip(self, RK_ADD_SKIP);
}

static void add_gated_block(builder *self, int64_t dim) {
    enum { HIDDEN = 6 };
    bool option = flip(self);
    // The routing bias moves by whole steps. Half precision may rightly route a token otherwise,
    // and turn a step round.
    bool is_half = rk_dtype_is_half(self->scenario->topology->dtype);
    rk_mixture_options mixture = {.dim = dim,
                                  .hidden = HIDDEN,
                                  .experts = EXPERTS,
                                  .top_k = 2,
                                  .normalize = option,
                                  .capacity_factor = self->traits & RK_WITH_CAPACITY ? 0.8 : 0,
                                  .aux_loss_weight = 0.1,
                                  .bias_rate = is_half ? 0 : 0.01};
    add_skip(self, RK_PUSH_SKIP);
    add(self, rk_layernorm(self->ctx, dim, 1e-5));
    add_recomputed(self, self->traits & RK_WITH_MIXTURE
                             ? rk_mixture(self->ctx, mixture)
                             : rk_gated_mlp(self->ctx, dim, HIDDEN, option));
    add_skip(self, RK_ADD_SKIP);
}

static void add_transformer(builder *self) {
    rk_context *ctx = self->ctx;
    rk_scenario *scenario = self->scenario;
    int64_t dim = flip(self) ? 2 * HEADS : 3 * HEADS;
    int width = flip(self) ? 6 : 12; // the tokens, or the features of the data
    bool has_tokens = self->traits & RK_WITH_TOKENS;

    rk_module *first =
        add(self, has_tokens ? rk_embedding(ctx, width, dim) : rk_linear(ctx, dim, dim, true));
    if (first && !has_tokens) // so that one layer has both kinds of parameter
        rk_find_slot(first, "bias")->frozen = self->traits & RK_WITH_FROZEN;
    add(self, rk_axial_position(ctx, 3, LENGTH / 3, dim));
    void (*const blocks[])(builder *, int64_t) = {add_attention, add_feed_forward, add_gated_block};
    for (int i = 0, start = rk_rng_below(self->rng, RK_LENGTH(blocks)); i < RK_LENGTH(blocks); i++)
        blocks[(start + i) % RK_LENGTH(blocks)](self, dim);
    add_batchnorm(self, LENGTH, true);
    add(self, rk_layernorm(ctx, dim, 1e-5));
    add_batchnorm(self, LENGTH, false);
    add_event_layers(self, dim);
    tie_weights(ctx, add(self, rk_linear(ctx, dim, has_tokens ? width : dim, flip(self))), first);

    scenario->input = scenario->target = has_tokens ? RK_SHAPE(LENGTH) : RK_SHAPE(LENGTH, dim);
    if (!has_tokens)
        return;
    scenario->recipe.loss = RK_CROSS_ENTROPY;
    scenario->recipe.label_smoothing = 0.1;
    scenario->classes = scenario->conformance.tokens = width;
    scenario->conformance.ignores_targets = true;
}

// The convolutional network

static void add_convnet(builder *self) {
    enum { COLORS = 2, SIDE = 4, CLASSES = 6 };
    rk_context *ctx = self->ctx;
    int64_t channels = 2 + rk_rng_below(self->rng, 3);
    rk_window same = {.kernel = {3, 3}, .stride = {1, 1}, .padding = {1, 1}};
    rk_window halving = {.kernel = {2, 2}, .stride = {2, 2}};

    freeze_if_asked(self, add(self, rk_conv2d(ctx, COLORS, channels, same, true)));
    add_skip(self, RK_PUSH_SKIP);
    rk_module *first = add_recomputed(self, rk_conv2d(ctx, channels, channels, same, false));
    add_batchnorm(self, channels, true);
    add_activation(self);
    add_drawing_dropout(self);
    tie_weights(ctx, add(self, rk_conv2d(ctx, channels, channels, same, true)), first);
    add_skip(self, RK_CONCAT_SKIP);
    add(self, rk_conv2d(ctx, self->traits & RK_WITH_RING ? channels : 2 * channels, channels,
                        halving, false));
    add_batchnorm(self, channels, false);
    add_activation(self);
    bool pools = flip(self);
    add(self, pools ? rk_mean_pool(ctx) : rk_flatten(ctx));
    int64_t features = pools ? channels : channels * SIDE * SIDE / 4;
    add(self, draw_dropout(self));
    add_event_layers(self, features);
    add(self, rk_linear(ctx, features, CLASSES, true));

    self->scenario->input = RK_SHAPE(COLORS, SIDE, SIDE);
    self->scenario->recipe.loss = RK_CROSS_ENTROPY;
    self->scenario->classes = CLASSES;
    self->scenario->conformance.ignores_targets = true;
}

// The irregular network

static void hold_in_evaluation(builder *self, rk_module *layer) {
    rk_set_training(add(self, layer), false);
}

static void add_irregular_network(builder *self) {
    rk_context *ctx = self->ctx;
    const rk_topology *topology = self->scenario->topology;
    int64_t dim = flip(self) ? 6 : 12;

    // Its input needs no gradient, and only its children have weights.
    add_recomputed(self, RK_SEQUENTIAL(ctx, rk_linear(ctx, dim, dim, true), draw_dropout(self),
                                       rk_tanh_layer(ctx)));
    // Three layers take that block's output, and a pipeline has them on different stages.
    add_skip(self, RK_PUSH_SKIP);
    add_skip(self, RK_PUSH_SKIP);
    rk_module *tied = add(self, rk_linear(ctx, dim, dim, true));
    add_activation(self);
    add_drawing_dropout(self);
    add_skip(self, RK_ADD_SKIP);
    add(self, rk_linear(ctx, dim, dim, false));
    hold_in_evaluation(self, draw_dropout(self));
    add_skip(self, RK_ADD_SKIP);
    // The first layer that needs whole sequences lies within a skip.
    add(self, rk_layernorm(ctx, dim, 1e-5));
    add_skip(self, RK_PUSH_SKIP);
    tie_weights(ctx, add(self, rk_linear(ctx, dim, dim, true)), tied);
    add_batchnorm(self, LENGTH, true);
    add_skip(self, RK_ADD_SKIP);
    add(self, rk_keyed_layer(ctx, ctx->rank % (topology->dp * topology->tp)));
    // Three stages can hold the tie, and in some steps the last has no gradient for it.
    tie_weights(
        ctx, rk_child(ctx, add(self, rk_rare_branch(ctx, dim, 2 * topology->batch, false)), "rare"),
        tied);
    add_event_layers(self, dim);

    self->scenario->input = self->scenario->target = RK_SHAPE(LENGTH, dim);
}

void rk_draw_model(rk_context *ctx, rk_scenario *scenario, rk_traits traits, rk_rng *rng) {
    builder self = {.ctx = ctx, .scenario = scenario, .traits = traits, .rng = rng};
    if (traits & RK_WITH_IRREGULARITIES)
        add_irregular_network(&self);
    else if (traits & RK_WITH_IMAGES)
        add_convnet(&self);
    else
        add_transformer(&self);
    scenario->recipe.model = rk_sequential(ctx, self.layers, self.count);
}
