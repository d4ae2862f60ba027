// The default steps, and what the group does outside the layers.
#include "runtime/parallel/tensor/plan.h"
#include "runtime/parallel/tensor/vocabulary.h"

static rk_tensor *sum_then_add_bias(rk_context *ctx, rk_group *group, rk_tensor *product,
                                    rk_tensor *bias, rk_layout layout) {
    rk_tensor *sum = rk_sum_into_layout(ctx, group, product, layout);
    return bias ? rk_add(ctx, sum, bias) : sum;
}

static void mark_whole_parameters(rk_module *layer) {
    RK_EACH(slot, layer->slots)
        (*slot)->partial_gradient = !rk_is_cut((*slot)->cut);
    RK_EACH(child, layer->children)
        mark_whole_parameters(*child);
}

static rk_tensor *mean_over_all_parts(rk_context *ctx, rk_group *group, rk_tensor *logits) {
    rk_shape per_position = logits->shape;
    per_position.extent[per_position.axes - 1] = 1;
    rk_tensor *means = rk_fan_in(ctx, group, rk_mean_to(ctx, logits, per_position));
    return rk_scale(ctx, means, 1.0 / group->size);
}

const rk_tensor_steps rk_default_tensor_steps = {
    .finish_row = sum_then_add_bias,
    .mark_partial = mark_whole_parameters,
    .mean_logit = mean_over_all_parts,
};

rk_tensor *rk_tensor_parallel_loss(rk_context *ctx, const rk_tensor_parallel *parallel,
                                   rk_loss loss, double smoothing, rk_tensor *output,
                                   rk_tensor *targets) {
    if (parallel->layouts[parallel->layers.count] == RK_WHOLE)
        return rk_smoothed_loss_sum(ctx, loss, smoothing, output, targets);
    return rk_vocabulary_cross_entropy(ctx, parallel->group, &parallel->steps, smoothing, output,
                                       targets);
}

rk_status rk_sum_partial_gradients(rk_context *ctx, rk_group *group, rk_slot_list parameters,
                                   rk_slot_list holders) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor **partial = RK_NEW(ctx, rk_tensor *, parameters.count);
    int count = 0;
    for (int i = 0; i < parameters.count && !rk_failed(ctx); i++) {
        const rk_tensor *gradient = holders.items[i]->tensor->grad;
        if (parameters.items[i]->partial_gradient && gradient)
            partial[count++] = rk_alias(ctx, gradient, 0, RK_SHAPE(rk_count(gradient)));
    }
    if (count == 0)
        return rk_scope_close(ctx, scope);
    rk_tensor *flat = rk_concat(ctx, partial, count, 0);
    rk_all_reduce(ctx, group, flat, RK_SUM);
    int64_t first = 0;
    for (int i = 0; i < count && !rk_failed(ctx); first += rk_count(partial[i++]))
        rk_copy_into(ctx, partial[i], rk_alias(ctx, flat, first, partial[i]->shape));
    return rk_scope_close(ctx, scope);
}

rk_tensor *rk_gather_parts(rk_context *ctx, rk_group *group, rk_tensor_cut cut,
                           const rk_tensor *part) {
    if (!rk_given(ctx, part, "gather_parts") || !rk_is_cut(cut))
        return rk_copy_to(ctx, part, ctx->host);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *parts =
        rk_empty(ctx, ctx->device, part->dtype, rk_shape_of_rows(cut.parts, part->shape));
    rk_all_gather(ctx, group, parts, rk_to(ctx, rk_detach(ctx, part), ctx->device));
    return rk_scope_return(ctx, scope, rk_join_parts(ctx, cut, rk_to(ctx, parts, ctx->host)));
}
