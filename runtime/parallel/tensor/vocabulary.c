#include "runtime/parallel/tensor/vocabulary.h"

// Each token's place among this member's `own` tokens, or RK_IGNORED_INDEX. As this is a look-up
// in the whole vocabulary, every member refuses a token outside it.
static rk_tensor *own_places(rk_context *ctx, const rk_group *group, int64_t own,
                             rk_tensor *tokens) {
    int64_t all = own * group->size;
    rk_scope scope = rk_scope_open(ctx);
    double *places = RK_NEW(ctx, double, all);
    if (!places)
        return rk_scope_return(ctx, scope, NULL);
    for (int64_t token = 0; token < all; token++)
        places[token] = token / own == group->index ? (double)(token % own) : RK_IGNORED_INDEX;
    rk_tensor *table = rk_tensor_from(ctx, tokens->device, RK_F64, RK_SHAPE(all, 1), places);
    rk_tensor *found = rk_reshape(ctx, rk_take_rows(ctx, table, tokens), tokens->shape);
    return rk_scope_return(ctx, scope, rk_expand(ctx, found, RK_I64, tokens->shape));
}

// The indices, with 0 for each that is ignored.
static rk_tensor *or_zero(rk_context *ctx, const rk_tensor *indices) {
    return rk_map(ctx, RK_MUL,
                  (rk_operands){.a = indices, .b = rk_counted_mask(ctx, indices, RK_I64)});
}

// [...] to [..., 1].
static rk_tensor *as_column(rk_context *ctx, rk_tensor *x) {
    if (!x)
        return NULL;
    rk_shape shape = x->shape;
    shape.extent[shape.axes++] = 1;
    return rk_reshape(ctx, x, shape);
}

rk_tensor *rk_take_own_rows(rk_context *ctx, rk_group *group, rk_tensor *table, rk_tensor *tokens) {
    if (!rk_together(ctx, table, tokens, "take_rows"))
        return NULL;
    rk_tensor *places = own_places(ctx, group, rk_extent(table, 0), tokens);
    rk_tensor *rows = rk_take_rows(ctx, table, or_zero(ctx, places));
    return rk_mul(ctx, rows, as_column(ctx, rk_counted_mask(ctx, places, table->dtype)));
}

// Over all members' parts of the last axis: [..., 1].
static rk_tensor *reduce_logits(rk_context *ctx, rk_group *group, rk_reduction how,
                                const rk_tensor *logits) {
    if (!logits)
        return NULL;
    rk_shape shape = logits->shape;
    shape.extent[shape.axes - 1] = 1;
    rk_tensor *result = rk_reduce_to(ctx, how, logits, shape);
    return rk_all_reduce(ctx, group, result, how) == RK_OK ? result : NULL;
}

static rk_tensor *times_softmax(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                int input) {
    (void)input;
    return rk_mul(ctx, node->saved[0], gradient);
}

static rk_tensor *log_sum_exp(rk_context *ctx, rk_group *group, rk_tensor *logits) {
    rk_tensor *softmax = rk_map(ctx, RK_EXP, (rk_operands){.a = logits});
    rk_tensor *total = reduce_logits(ctx, group, RK_SUM, softmax);
    rk_map_into(ctx, softmax, RK_DIV, (rk_operands){.a = softmax, .b = total});
    return rk_record(ctx, rk_map(ctx, RK_LOG, (rk_operands){.a = total}),
                     (rk_operation){.name = "log_sum_exp",
                                    .derivative = times_softmax,
                                    .saved = {softmax},
                                    RK_INPUTS(logits)});
}

// A position's loss is log_sum_exp less the mean of its logits under the target distribution.
rk_tensor *rk_vocabulary_cross_entropy(rk_context *ctx, rk_group *group,
                                       const rk_tensor_steps *steps, double smoothing,
                                       rk_tensor *logits, rk_tensor *targets) {
    logits = rk_upcast(ctx, logits);
    if (!rk_together(ctx, logits, targets, "cross_entropy") ||
        !rk_require(ctx, targets->dtype == RK_I64, RK_BAD_SHAPE,
                    "cross_entropy: needs i64 targets, not %s", rk_tensor_label(targets).text))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *counted = rk_counted_mask(ctx, targets, logits->dtype);
    rk_tensor *places = own_places(ctx, group, rk_extent(logits, -1), or_zero(ctx, targets));
    logits = rk_sub(ctx, logits, reduce_logits(ctx, group, RK_MAX, logits));
    rk_tensor *expected = as_column(ctx, rk_fan_in(ctx, group, rk_pick(ctx, logits, places)));
    if (smoothing > 0 && expected) {
        rk_tensor *uniform = rk_scale(ctx, steps->mean_logit(ctx, group, logits), smoothing);
        expected = rk_add(ctx, rk_scale(ctx, expected, 1 - smoothing), uniform);
    }
    rk_tensor *terms = rk_sub(ctx, log_sum_exp(ctx, group, logits), expected);
    rk_tensor *sum = rk_sum_to(ctx, rk_mul(ctx, terms, as_column(ctx, counted)), RK_SCALAR);
    if (!sum)
        rk_error_prefix(&ctx->error, "in cross_entropy");
    return rk_scope_return(ctx, scope, sum);
}
