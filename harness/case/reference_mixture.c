#include "harness/case/reference_mixture.h"

#include <math.h>

#include "runtime/parallel/expert/mixture.h"

typedef struct {
    rk_mixture_options options; // first, where rk_mixture_options_of looks for them
    rk_module *module;
    rk_tensor *loss; // retained: the sum over this step's sequences
    int64_t *tokens; // [experts]: how many chose each in this step
} dense_mixture;

struct rk_dense_mixtures {
    dense_mixture *items;
    int count;
};

// Each is [sequences, length, experts].
typedef struct {
    float *chosen, *served; // 1 or 0
} masks;

// An expert is chosen if fewer than top_k others beat it.
static bool is_chosen(const rk_mixture_options *options, const float *probabilities,
                      const float *bias, int expert) {
    double own = (double)probabilities[expert] + bias[expert];
    int better = 0;
    for (int other = 0; other < options->experts; other++) {
        double score = (double)probabilities[other] + bias[other];
        better += score > own || (score == own && other < expert);
    }
    return better < options->top_k;
}

static masks route(rk_context *ctx, const dense_mixture *layer, const rk_tensor *probabilities) {
    const rk_mixture_options *options = &layer->options;
    int64_t length = rk_extent(probabilities, 1);
    masks found = {RK_NEW(ctx, float, rk_count(probabilities)),
                   RK_NEW(ctx, float, rk_count(probabilities))};
    float *values = RK_NEW(ctx, float, rk_count(probabilities));
    float *bias = RK_NEW(ctx, float, options->experts);
    rk_read(ctx, probabilities, values);
    if (options->bias_rate > 0)
        rk_read(ctx, rk_tensor_of(ctx, layer->module, "expert_bias"), bias);
    double capacity =
        options->capacity_factor > 0
            ? ceil(options->capacity_factor * options->top_k * (double)length / options->experts)
            : INFINITY;
    for (int64_t row = 0; row < rk_extent(probabilities, 0) && !rk_failed(ctx); row++)
        for (int expert = 0; expert < options->experts; expert++)
            for (int64_t token = row * length, taken = 0; token < (row + 1) * length; token++) {
                int64_t first = token * options->experts;
                if (!is_chosen(options, values + first, bias, expert))
                    continue;
                found.chosen[first + expert] = 1;
                found.served[first + expert] = (double)taken++ < capacity ? 1 : 0;
                layer->tokens[expert] += layer->module->training;
            }
    return found;
}

static rk_tensor *expert_output(rk_context *ctx, const dense_mixture *layer, rk_tensor *x,
                                int expert) {
    const rk_module *experts = rk_child(ctx, layer->module, "experts");
    int64_t dim = layer->options.dim;
    int64_t hidden = layer->options.hidden;
    rk_tensor *gate_up = rk_slice(ctx, rk_tensor_of(ctx, experts, "gate_up"), 0, expert, 1);
    rk_tensor *down = rk_slice(ctx, rk_tensor_of(ctx, experts, "down"), 0, expert, 1);
    rk_tensor *both = rk_project(ctx, x, rk_reshape(ctx, gate_up, RK_SHAPE(2 * hidden, dim)), NULL);
    rk_tensor *gate = rk_gelu(ctx, rk_slice(ctx, both, -1, 0, hidden));
    rk_tensor *gated = rk_mul(ctx, gate, rk_slice(ctx, both, -1, hidden, hidden));
    return rk_project(ctx, gated, rk_reshape(ctx, down, RK_SHAPE(dim, hidden)), NULL);
}

static void add_loss(rk_context *ctx, dense_mixture *layer, rk_tensor *probabilities,
                     rk_tensor *chosen) {
    rk_shape each = RK_SHAPE(rk_extent(chosen, 0), 1, layer->options.experts);
    rk_tensor *shares = rk_mean_to(ctx, chosen, each);
    rk_tensor *products = rk_mul(ctx, shares, rk_mean_to(ctx, probabilities, each));
    rk_tensor *loss = rk_scale(ctx, rk_sum_to(ctx, products, RK_SCALAR),
                               (double)layer->options.experts / layer->options.top_k);
    rk_hold(&layer->loss, layer->loss ? rk_add(ctx, layer->loss, loss) : loss);
}

// Divided by the sum of each token's chosen ones.
static rk_tensor *normalized(rk_context *ctx, rk_tensor *probabilities, rk_tensor *chosen) {
    rk_shape each = RK_SHAPE(rk_extent(chosen, 0), rk_extent(chosen, 1), 1);
    rk_tensor *root = rk_rsqrt(ctx, rk_sum_to(ctx, rk_mul(ctx, probabilities, chosen), each), 0);
    return rk_mul(ctx, probabilities, rk_mul(ctx, root, root));
}

static rk_tensor *dense_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    dense_mixture *layer = self->state;
    const rk_mixture_options *options = &layer->options;
    int64_t length = rk_shape_product(x->shape, 1, x->shape.axes - 1);
    rk_shape shape = RK_SHAPE(rk_extent(x, 0), length, options->experts);
    rk_tensor *logits = rk_reshape(ctx, rk_call(ctx, rk_child(ctx, self, "router"), x), shape);
    rk_tensor *probabilities = rk_softmax(ctx, logits);
    masks found = route(ctx, layer, probabilities);
    rk_tensor *chosen = rk_tensor_from(ctx, x->device, RK_F32, shape, found.chosen);
    rk_tensor *served = rk_tensor_from(ctx, x->device, RK_F32, shape, found.served);
    if (self->training && options->aux_loss_weight > 0)
        add_loss(ctx, layer, probabilities, chosen);

    rk_tensor *scores = options->normalize ? normalized(ctx, probabilities, chosen) : probabilities;
    scores = rk_cast(ctx, rk_mul(ctx, scores, served), x->dtype);
    rk_tensor *tokens = rk_reshape(ctx, x, RK_SHAPE(rk_extent(x, 0), length, options->dim));
    rk_tensor *y = NULL;
    for (int expert = 0; expert < options->experts; expert++) {
        rk_tensor *output = expert_output(ctx, layer, tokens, expert);
        rk_tensor *term = rk_mul(ctx, output, rk_slice(ctx, scores, -1, expert, 1));
        y = y ? rk_add(ctx, y, term) : term;
    }
    return rk_reshape(ctx, y, x->shape);
}

static void release_losses(void *object) {
    const rk_dense_mixtures *mixtures = object;
    RK_EACH(layer, *mixtures)
        rk_release(layer->loss);
}

rk_dense_mixtures *rk_make_mixtures_dense(rk_context *ctx, rk_module *model) {
    rk_module_list modules = rk_modules(ctx, model);
    dense_mixture *layers = RK_NEW(ctx, dense_mixture, modules.count);
    rk_dense_mixtures *mixtures = RK_NEW_OBJECT(ctx, rk_dense_mixtures, release_losses);
    if (!mixtures)
        return NULL;
    mixtures->items = layers;
    RK_EACH(module, modules) {
        const rk_mixture_options *options = rk_mixture_options_of(*module);
        if (!options)
            continue;
        dense_mixture *layer = &layers[mixtures->count++];
        *layer = (dense_mixture){*options, *module, NULL, RK_NEW(ctx, int64_t, options->experts)};
        (*module)->state = layer;
        (*module)->forward = dense_forward;
    }
    return mixtures;
}

static void move_bias(rk_context *ctx, const dense_mixture *layer) {
    int experts = layer->options.experts;
    rk_tensor *bias = rk_tensor_of(ctx, layer->module, "expert_bias");
    float *change = RK_NEW(ctx, float, experts);
    if (!change)
        return;
    int64_t total = 0;
    for (int i = 0; i < experts; i++)
        total += layer->tokens[i];
    for (int i = 0; i < experts; i++) {
        change[i] =
            (float)layer->options.bias_rate * (float)RK_COMPARE(total, layer->tokens[i] * experts);
        layer->tokens[i] = 0;
    }
    rk_add_in_place(ctx, bias, rk_tensor_from(ctx, bias->device, RK_F32, bias->shape, change));
}

rk_tensor *rk_balance_dense_mixtures(rk_context *ctx, rk_dense_mixtures *mixtures, rk_tensor *loss,
                                     int64_t sequences) {
    if (rk_failed(ctx))
        return NULL;
    RK_EACH(layer, *mixtures) {
        if (layer->options.bias_rate > 0)
            move_bias(ctx, layer);
        if (!layer->loss)
            continue;
        rk_tensor *mean = rk_scale(ctx, layer->loss, 1 / fmax(1, (double)sequences));
        rk_copy_into(ctx, rk_tensor_of(ctx, layer->module, "aux_loss"), mean);
        loss = rk_add(ctx, loss, rk_scale(ctx, mean, layer->options.aux_loss_weight));
        rk_hold(&layer->loss, NULL);
    }
    return loss;
}
