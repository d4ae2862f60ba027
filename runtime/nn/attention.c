#include "runtime/nn/attention.h"

#include <math.h>

#include "runtime/nn/layers.h"

typedef struct {
    int64_t dim;
    int heads;
    bool causal;
} attention_options;

// [length, length]: minus infinity where the key lies after the query, and 0 elsewhere.
static rk_tensor *causal_mask(rk_context *ctx, const rk_tensor *scores) {
    int64_t length = rk_extent(scores, -1);
    double *mask = RK_NEW(ctx, double, (length * length));
    if (!mask)
        return NULL;
    for (int64_t query = 0; query < length; query++)
        for (int64_t key = query + 1; key < length; key++)
            mask[query * length + key] = -INFINITY;
    rk_shape shape = RK_SHAPE(length, length);
    rk_tensor *exact = rk_tensor_from(ctx, ctx->host, RK_F64, shape, mask);
    return rk_to(ctx, rk_expand(ctx, exact, scores->dtype, shape), scores->device);
}

rk_tensor *rk_attention_scores(rk_context *ctx, rk_tensor *queries, rk_tensor *keys, bool causal) {
    rk_tensor *scores = rk_scale(ctx, rk_matmul_transposed(ctx, queries, keys),
                                 1 / sqrt((double)rk_extent(queries, -1)));
    return causal ? rk_add(ctx, scores, causal_mask(ctx, scores)) : scores;
}

rk_tensor *rk_attend(rk_context *ctx, rk_tensor *packed, bool causal) {
    rk_tensor *queries = rk_slice(ctx, packed, 0, 0, 1);
    rk_tensor *keys = rk_slice(ctx, packed, 0, 1, 1);
    rk_tensor *values = rk_slice(ctx, packed, 0, 2, 1);
    return rk_matmul(ctx, rk_softmax(ctx, rk_attention_scores(ctx, queries, keys, causal)), values);
}

static rk_tensor *attention_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const attention_options *options = self->state;
    if (!rk_require(ctx, x->shape.axes == 3, RK_BAD_SHAPE,
                    "needs [batch, length, dim], but the input is %s", rk_tensor_label(x).text))
        return NULL;
    int64_t batch = rk_extent(x, 0);
    int64_t length = rk_extent(x, 1);
    int64_t head_dim = options->dim / options->heads;

    rk_tensor *packed = rk_apply_linear(ctx, x, rk_tensor_of(ctx, self, "in_proj_weight"),
                                        rk_tensor_of(ctx, self, "in_proj_bias"));
    int64_t heads = rk_extent(packed, -1) / (3 * head_dim); // those whose weights this rank has
    packed = rk_reshape(ctx, packed, RK_SHAPE(batch, length, 3, heads, head_dim));
    packed = rk_permute(ctx, packed, (const int[]){2, 0, 3, 1, 4});
    if (!packed)
        return NULL;
    const rk_sequence_cut *cut = self->sequence_cut;
    rk_tensor *mixed = rk_sequence_parts(cut) > 1 ? cut->attend(ctx, cut, packed, options->causal)
                                                  : rk_attend(ctx, packed, options->causal);
    mixed = rk_reshape(ctx, rk_permute(ctx, mixed, (const int[]){0, 1, 3, 2, 4}),
                       RK_SHAPE(batch, length, heads * head_dim));
    return rk_call(ctx, rk_child(ctx, self, "out_proj"), mixed);
}

rk_module *rk_attention(rk_context *ctx, int64_t dim, int heads, bool causal) {
    if (!rk_require(ctx, dim > 0 && dim <= RK_MAX_ELEMENTS && heads > 0 && dim % heads == 0,
                    RK_INVALID, "attention: %d heads do not divide a dim of %lld", heads,
                    (long long)dim))
        return NULL;
    attention_options options = {dim, heads, causal};
    rk_module *module =
        rk_module_new(ctx, "attention", attention_forward, RK_COPY_OF(ctx, options));
    rk_add_parameter(ctx, module, "in_proj_weight", RK_SHAPE(3 * dim, dim), 0,
                     1 / sqrt((double)dim));
    rk_add_parameter(ctx, module, "in_proj_bias", RK_SHAPE(3 * dim), 0, 0);
    rk_add_child(ctx, module, "out_proj", rk_linear(ctx, dim, dim, true));
    return module;
}

int rk_attention_heads(const rk_module *module) {
    return module->forward == attention_forward ? ((const attention_options *)module->state)->heads
                                                : 0;
}
