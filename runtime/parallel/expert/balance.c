// The two ways to even out the experts' loads: an auxiliary loss, and a routing bias.
#include "runtime/comm/comm.h"
#include "runtime/parallel/expert/parts.h"

// A sequence's loss is the sum over the experts of f P, times their number. f is the expert's share
// of the sequence's choices, and P its mean probability. An even load gives 1.
//
// The `cp` ranks average their gradients, so one that has a piece multiplies its part by their
// number.
rk_tensor *rk_aux_loss(rk_context *ctx, const rk_mixture_call *call, const rk_routing *routing,
                       rk_tensor *logits) {
    int experts = call->options->experts;
    double *factors = RK_NEW(ctx, double, experts * call->sequences);
    if (!factors)
        return NULL;
    double length = routing->length > 0 ? (double)routing->length : 1;
    double pieces = rk_sequence_parts(call->layer->sequence_cut);
    for (int64_t i = 0; i < call->sequences * experts; i++) {
        double share = (double)routing->loads[i] / (call->options->top_k * length);
        factors[i] = pieces * experts * share / length;
    }
    rk_shape each = RK_SHAPE(call->sequences, 1, experts);
    rk_tensor *factor = rk_tensor_from(ctx, logits->device, RK_F64, each, factors);
    int64_t positions = rk_shape_product(logits->shape, 1, logits->shape.axes - 1);
    rk_tensor *probabilities =
        rk_softmax(ctx, rk_reshape(ctx, logits, RK_SHAPE(call->sequences, positions, experts)));
    return rk_sum_to(ctx, rk_mul(ctx, probabilities, rk_cast(ctx, factor, logits->dtype)),
                     RK_SCALAR);
}

// The buffer is later summed over the `tp` ranks, so only the first adds a loss that all have.
rk_status rk_record_aux_loss(rk_context *ctx, const rk_mixture_call *call, const rk_tensor *loss) {
    if (!call->by_positions && call->tp->index > 0)
        return rk_status_of(ctx);
    return rk_add_in_place(ctx, rk_tensor_of(ctx, call->layer, "aux_loss"), loss);
}

typedef struct {
    double weight;
    rk_dtype dtype;
} attached_loss;

static rk_tensor *attachment_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                        int input) {
    const attached_loss *loss = node->settings;
    return input == 0 ? gradient
                      : rk_full(ctx, gradient->device, loss->dtype, RK_SCALAR, loss->weight);
}

// So the loss need not travel to the last pipeline stage.
rk_tensor *rk_attach_aux_loss(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                              rk_tensor *loss) {
    if (!rk_together(ctx, y, loss, "attach_loss"))
        return NULL;
    attached_loss attached = {call->loss_weight, loss->dtype};
    return rk_record(ctx, rk_detach(ctx, y),
                     (rk_operation){.name = "attach_loss",
                                    .derivative = attachment_derivative,
                                    RK_INPUTS(y, loss),
                                    RK_SETTINGS(attached)});
}

rk_status rk_count_choices(rk_context *ctx, const rk_mixture_call *call) {
    rk_tensor *tally = rk_tensor_of(ctx, call->layer, "expert_tokens");
    int64_t *counts = RK_NEW(ctx, int64_t, call->options->experts);
    if (!counts)
        return rk_status_of(ctx);
    for (int64_t i = 0; i < rk_choice_count(call); i++)
        counts[call->choices[i]]++;
    return rk_add_in_place(ctx, tally,
                           rk_tensor_from(ctx, tally->device, RK_I64, tally->shape, counts));
}

// Once per step

// NULL if the layer lacks it, or another pipeline stage holds the layer.
static rk_tensor *held_tensor(const rk_module *layer, const char *name) {
    const rk_slot *slot = rk_find_slot(layer, name);
    return slot ? slot->tensor : NULL;
}

rk_status rk_experts_begin_step(rk_context *ctx, rk_expert_parallel *parallel, int64_t sequences,
                                double loss_scale) {
    bool has_loss = false;
    RK_EACH(layer, parallel->layers)
        has_loss = has_loss || held_tensor(*layer, "aux_loss");
    if (!has_loss)
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *total = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SCALAR, &sequences);
    rk_all_reduce(ctx, parallel->grid->data, total, RK_SUM);
    rk_read(ctx, total, &sequences);
    parallel->sequences = sequences > 0 ? sequences : 1;
    // Times the data-parallel ranks, which their averaging divides by again.
    parallel->sequence_weight =
        loss_scale * parallel->grid->data->size / (double)parallel->sequences;
    return rk_scope_close(ctx, scope);
}

rk_status rk_experts_clear_tallies(rk_context *ctx, const rk_expert_parallel *parallel) {
    const char *const names[] = {"aux_loss", "expert_tokens"};
    RK_EACH(layer, parallel->layers)
        for (int i = 0; i < RK_LENGTH(names); i++)
            if (held_tensor(*layer, names[i]))
                rk_fill(ctx, held_tensor(*layer, names[i]), 0);
    return rk_status_of(ctx);
}

static void average_loss(rk_context *ctx, const rk_expert_parallel *parallel,
                         const rk_module *layer, rk_tensor *loss) {
    rk_all_reduce(ctx, parallel->grid->gradients, loss, RK_SUM);
    if (rk_has_cut_experts(layer))
        rk_all_reduce(ctx, parallel->grid->tp_sums, loss, RK_SUM);
    rk_scale_in_place(ctx, loss, 1 / (double)(parallel->sequences * parallel->grid->cp->size));
}

// Up for an expert that fewer tokens chose than the mean, and down for one that more did.
static void move_bias(rk_context *ctx, const rk_expert_parallel *parallel, const rk_module *layer,
                      rk_tensor *tally) {
    const rk_mixture_options *options = rk_mixture_options_of(layer);
    char *counts = RK_NEW(ctx, char, rk_bytes(tally));
    float *change = RK_NEW(ctx, float, options->experts);
    parallel->steps.sum_tallies(ctx, parallel->grid, tally);
    if (rk_read(ctx, tally, counts) != RK_OK)
        return;
    double total = 0;
    for (int i = 0; i < options->experts; i++)
        total += rk_dtype_load(tally->dtype, counts, i);
    for (int i = 0; i < options->experts; i++) {
        double excess = options->experts * rk_dtype_load(tally->dtype, counts, i) - total;
        change[i] = (float)(options->bias_rate * RK_COMPARE(0, excess));
    }
    parallel->steps.update_bias(ctx, rk_find_slot(layer, "expert_bias"),
                                rk_tensor_from(ctx, ctx->device, RK_F32, tally->shape, change));
}

rk_status rk_experts_balance(rk_context *ctx, const rk_expert_parallel *parallel) {
    rk_scope scope = rk_scope_open(ctx);
    RK_EACH(layer, parallel->layers) {
        if (held_tensor(*layer, "aux_loss"))
            average_loss(ctx, parallel, *layer, held_tensor(*layer, "aux_loss"));
        if (held_tensor(*layer, "expert_tokens"))
            move_bias(ctx, parallel, *layer, held_tensor(*layer, "expert_tokens"));
    }
    return rk_scope_close(ctx, scope);
}
