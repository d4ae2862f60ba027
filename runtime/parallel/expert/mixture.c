// The layer: route, dispatch, compute, combine.
#include <math.h>

#include "runtime/parallel/expert/parts.h"
#include "runtime/parallel/tensor/tensor.h"
#include "runtime/tensor/grouped_product.h"

static const char mixture_kind[] = "mixture";

// For work of which each `tp` rank does a part, and so has a part of the gradient.
static rk_tensor *share(rk_context *ctx, const rk_mixture_call *call, rk_tensor *x) {
    return call->by_positions ? rk_gathered(ctx, call->tp, x, 1) : rk_fan_out(ctx, call->tp, x);
}

static rk_tensor *run_gated_mlps(rk_context *ctx, rk_module *experts, rk_tensor *x,
                                 const int64_t *rows_each) {
    rk_tensor *both = rk_project_groups(ctx, x, rk_tensor_of(ctx, experts, "gate_up"), rows_each);
    int64_t hidden = rk_extent(both, 1) / 2;
    rk_tensor *gate = rk_gelu(ctx, rk_slice(ctx, both, 1, 0, hidden));
    rk_tensor *gated = rk_mul(ctx, gate, rk_slice(ctx, both, 1, hidden, hidden));
    return rk_project_groups(ctx, gated, rk_tensor_of(ctx, experts, "down"), rows_each);
}

static rk_tensor *weighted_sum(rk_context *ctx, const rk_mixture_call *call, rk_tensor *outputs,
                               rk_tensor *scores) {
    int64_t dim = call->options->dim;
    rk_tensor *sum = rk_sum_to(ctx, rk_mul(ctx, outputs, scores),
                               RK_SHAPE(call->sequences, call->positions, 1, dim));
    return rk_reshape(ctx, sum, RK_SHAPE(call->sequences, call->positions, dim));
}

// The reverse dispatch has already added up the gradients from all ranks of an `ep` group.
static int all_ranks_with_tokens(const rk_grid *grid) {
    return grid->gradients->size;
}

static rk_status over_all_tokens(rk_context *ctx, const rk_grid *grid, rk_tensor *tally) {
    return rk_all_reduce(ctx, grid->gradients, tally, RK_SUM);
}

static rk_status add_in_place(rk_context *ctx, rk_slot *bias, const rk_tensor *change) {
    return rk_add_in_place(ctx, bias->tensor, change);
}

const rk_expert_steps rk_default_expert_steps = {
    .share_logits = share,
    .choose = rk_choose_top_k,
    .agree_on_capacity = rk_largest_capacity,
    .run_experts = run_gated_mlps,
    .combine = weighted_sum,
    .record_loss = rk_record_aux_loss,
    .attach_loss = rk_attach_aux_loss,
    .gradient_divisor = all_ranks_with_tokens,
    .sum_tallies = over_all_tokens,
    .update_bias = add_in_place,
};

// `alone` stands for each group that the layer does not have.
static rk_mixture_call describe_call(rk_module *layer, const rk_tensor *x, rk_group *alone) {
    const rk_mixture_state *state = layer->state;
    const rk_expert_parallel *parallel = state->parallel;
    rk_mixture_call call = {
        .layer = layer,
        .options = &state->options,
        .ep = parallel ? parallel->grid->ep : alone,
        .tp = parallel && rk_has_cut_experts(layer) ? parallel->grid->tp : alone,
        .by_positions = rk_input_layout(layer) == RK_BY_POSITIONS,
        .sequences = rk_extent(x, 0),
        .positions = rk_shape_product(x->shape, 1, x->shape.axes - 1),
    };
    if (call.by_positions)
        call.positions *= call.tp->size;
    call.loss_weight = state->options.aux_loss_weight *
                       (parallel ? parallel->sequence_weight : 1 / fmax(1, (double)call.sequences));
    return call;
}

static rk_tensor *mixture_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_mixture_state *state = self->state;
    const rk_mixture_options *options = &state->options;
    const rk_expert_steps *steps =
        state->parallel ? &state->parallel->steps : &rk_default_expert_steps;
    if (!rk_require(ctx, x->shape.axes >= 2 && rk_extent(x, -1) == options->dim, RK_BAD_SHAPE,
                    "needs [sequences, ..., features] with %s, but the input is %s",
                    rk_count_label(options->dim, "feature").text, rk_tensor_label(x).text))
        return NULL;
    rk_group alone = {.size = 1};
    rk_mixture_call call = describe_call(self, x, &alone);

    rk_tensor *own_logits = rk_call(ctx, rk_child(ctx, self, "router"), x);
    rk_tensor *logits = rk_reshape(ctx, steps->share_logits(ctx, &call, own_logits),
                                   RK_SHAPE(call.sequences, call.positions, options->experts));
    rk_tensor *probabilities = rk_softmax(ctx, logits);
    rk_routing routing = rk_route(ctx, &call, steps, probabilities);
    rk_tensor *scores = options->normalize ? rk_softmax(ctx, rk_take_chosen(ctx, &call, logits))
                                           : rk_take_chosen(ctx, &call, probabilities);
    scores = rk_reshape(ctx, rk_cast(ctx, scores, x->dtype),
                        RK_SHAPE(call.sequences, call.positions, options->top_k, 1));
    if (self->training && options->bias_rate > 0)
        rk_count_choices(ctx, &call);

    rk_tensor *tokens = share(ctx, &call, x);
    rk_tensor *outputs = rk_apply_experts(ctx, &call, steps, &routing, tokens);
    if (!outputs)
        return NULL;
    rk_tensor *y = rk_reshape(ctx, steps->combine(ctx, &call, outputs, scores), tokens->shape);
    y = rk_sum_into_layout(ctx, call.tp, y, call.by_positions ? RK_BY_POSITIONS : RK_WHOLE);
    if (!self->training || options->aux_loss_weight == 0)
        return y;

    rk_tensor *loss = rk_aux_loss(ctx, &call, &routing, own_logits);
    if (!loss || steps->record_loss(ctx, &call, loss) != RK_OK)
        return NULL;
    return steps->attach_loss(ctx, &call, y, loss);
}

// In float32, because half precision would make many scores equal.
static rk_tensor *router_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *weight = rk_upcast(ctx, rk_tensor_of(ctx, self, "weight"));
    return rk_project(ctx, rk_upcast(ctx, x), weight, NULL);
}

static bool are_valid(rk_context *ctx, const rk_mixture_options *options) {
    return rk_require(ctx, options->top_k >= 1 && options->top_k <= options->experts, RK_INVALID,
                      "mixture: a token cannot choose %d of %s", options->top_k,
                      rk_count_label(options->experts, "expert").text) &&
           rk_require(
               ctx,
               options->dim > 0 && options->hidden > 0 &&
                   rk_shape_is_valid(RK_SHAPE(options->experts, 2, options->hidden, options->dim)),
               RK_BAD_SHAPE, "mixture: no experts can be %s",
               rk_shape_label(RK_SHAPE(options->experts, options->hidden, options->dim)).text) &&
           rk_require(ctx,
                      options->capacity_factor >= 0 && options->aux_loss_weight >= 0 &&
                          options->bias_rate >= 0,
                      RK_INVALID,
                      "mixture: the capacity factor, the auxiliary loss's weight and the bias's "
                      "rate must be 0 or more");
}

rk_module *rk_mixture(rk_context *ctx, rk_mixture_options options) {
    if (!are_valid(ctx, &options))
        return NULL;
    int64_t count = options.experts;
    int64_t dim = options.dim;
    int64_t hidden = options.hidden;
    rk_mixture_state state = {.options = options};
    rk_module *layer = rk_module_new(ctx, mixture_kind, mixture_forward, RK_COPY_OF(ctx, state));
    rk_module *router =
        rk_add_child(ctx, layer, "router", rk_module_new(ctx, "router", router_forward, NULL));
    rk_module *experts =
        rk_add_child(ctx, layer, "experts", rk_module_new(ctx, "experts", NULL, NULL));
    rk_add_parameter(ctx, router, "weight", RK_SHAPE(count, dim), 0, 1 / sqrt((double)dim));
    rk_add_parameter(ctx, experts, "gate_up", RK_SHAPE(count, 2 * hidden, dim), 0,
                     1 / sqrt((double)dim));
    rk_add_parameter(ctx, experts, "down", RK_SHAPE(count, dim, hidden), 0,
                     1 / sqrt((double)hidden));
    if (options.aux_loss_weight > 0)
        rk_add_slot(ctx, layer, "aux_loss", (rk_slot){.role = RK_BUFFER});
    if (options.bias_rate > 0) {
        rk_add_slot(ctx, layer, "expert_bias",
                    (rk_slot){.role = RK_BUFFER, .shape = RK_SHAPE(count)});
        rk_add_slot(ctx, layer, "expert_tokens",
                    (rk_slot){.role = RK_TALLY, .dtype = RK_I64, .shape = RK_SHAPE(count)});
    }
    return rk_failed(ctx) ? NULL : layer;
}

const rk_mixture_options *rk_mixture_options_of(const rk_module *module) {
    return module->kind == mixture_kind ? &((const rk_mixture_state *)module->state)->options
                                        : NULL;
}
