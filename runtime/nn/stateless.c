// Layers without tensors of their own.
#include "runtime/nn/chunks.h"
#include "runtime/nn/layers.h"

typedef rk_tensor *(*activation)(rk_context *ctx, rk_tensor *x);

static rk_tensor *activation_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return (*(const activation *)self->state)(ctx, x);
}

static rk_module *activation_layer(rk_context *ctx, const char *kind, activation function) {
    return rk_module_new(ctx, kind, activation_forward, RK_COPY_OF(ctx, function));
}

rk_module *rk_relu_layer(rk_context *ctx) {
    return activation_layer(ctx, "relu", rk_relu);
}

rk_module *rk_gelu_layer(rk_context *ctx) {
    return activation_layer(ctx, "gelu", rk_gelu);
}

rk_module *rk_tanh_layer(rk_context *ctx) {
    return activation_layer(ctx, "tanh", rk_tanh);
}

static rk_tensor *flatten(rk_context *ctx, rk_tensor *x) {
    return rk_reshape(ctx, x, RK_SHAPE(rk_extent(x, 0), rk_shape_count(rk_shape_of_row(x->shape))));
}

rk_module *rk_flatten(rk_context *ctx) {
    return activation_layer(ctx, "flatten", flatten);
}

static rk_tensor *mean_pool(rk_context *ctx, rk_tensor *x) {
    if (!rk_require(ctx, x->shape.axes == 4, RK_BAD_SHAPE,
                    "needs [batch, channels, height, width], but the input is %s",
                    rk_tensor_label(x).text))
        return NULL;
    rk_tensor *means = rk_mean_to(ctx, x, RK_SHAPE(rk_extent(x, 0), rk_extent(x, 1), 1, 1));
    return rk_reshape(ctx, means, RK_SHAPE(rk_extent(x, 0), rk_extent(x, 1)));
}

rk_module *rk_mean_pool(rk_context *ctx) {
    return activation_layer(ctx, "mean_pool", mean_pool);
}

// The draws that the piece x would get as a part of the whole sequences, so that no cut changes the
// mask. The other ranks' draws are skipped, and never take memory.
static rk_tensor *draws_for_piece(rk_context *ctx, const rk_sequence_cut *cut, const rk_tensor *x,
                                  rk_dtype dtype, rk_rng *rng) {
    int each = rk_chunks_in_piece(cut);
    rk_shape chunk = RK_SHAPE(rk_shape_count(rk_shape_of_row(x->shape)) / each);
    int64_t length = rk_shape_count(chunk);
    rk_tensor *draws = rk_empty(ctx, x->device, dtype, x->shape);
    for (int64_t i = 0; i < rk_extent(x, 0) * each && !rk_failed(ctx); i++) {
        int64_t place =
            i / each * each * cut->parts + rk_chunk_place(cut, cut->index, (int)(i % each));
        rk_rng at_place = {.key = rng->key, .counter = rng->counter + place * length};
        rk_scope scope = rk_scope_open(ctx);
        rk_copy_into(ctx, rk_alias(ctx, draws, i * length, chunk),
                     rk_uniform(ctx, x->device, dtype, chunk, &at_place, 0, 1));
        rk_scope_close(ctx, scope);
    }
    rng->counter += rk_count(x) * cut->parts;
    return draws;
}

static rk_tensor *draws_for(rk_context *ctx, const rk_module *self, const rk_tensor *x) {
    int parts = rk_sequence_parts(self->sequence_cut);
    uint64_t row_length = rk_shape_count(rk_shape_of_row(x->shape)) * parts;
    rk_rng by_sample = {.key = self->key, .counter = ctx->first_sample * row_length};
    rk_rng *rng = self->generator ? self->generator : &by_sample;
    rk_dtype wide = rk_dtype_is_half(x->dtype) ? RK_F32 : x->dtype; // so the mask is float32's
    return parts > 1 ? draws_for_piece(ctx, self->sequence_cut, x, wide, rng)
                     : rk_uniform(ctx, x->device, wide, x->shape, rng, 0, 1);
}

static rk_tensor *dropout_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    double probability = *(const double *)self->state;
    if (!self->training || probability == 0)
        return x;
    rk_tensor *mask = draws_for(ctx, self, x);
    double gain = probability < 1 ? 1 / (1 - probability) : 0;
    rk_map_into(ctx, mask, RK_AT_LEAST, (rk_operands){.a = mask, .p = probability, .q = gain});
    return rk_cast(ctx, rk_mul(ctx, rk_upcast(ctx, x), mask), x->dtype);
}

rk_module *rk_dropout(rk_context *ctx, double probability) {
    if (!rk_require(ctx, probability >= 0 && probability <= 1, RK_INVALID,
                    "dropout: the probability %g is not between 0 and 1", probability))
        return NULL;
    return rk_module_new(ctx, "dropout", dropout_forward, RK_COPY_OF(ctx, probability));
}

bool rk_is_dropout(const rk_module *module) {
    return module->forward == dropout_forward;
}

bool rk_is_activation(const rk_module *module) {
    if (module->forward != activation_forward)
        return false;
    activation function = *(const activation *)module->state;
    return function == rk_relu || function == rk_gelu || function == rk_tanh;
}
