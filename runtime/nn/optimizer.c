#include "runtime/nn/optimizer.h"

#include <math.h>

rk_optimizer_options rk_sgd(double learning_rate, double momentum) {
    return (rk_optimizer_options){
        .kind = RK_SGD, .learning_rate = learning_rate, .momentum = momentum};
}

rk_optimizer_options rk_adamw(double learning_rate) {
    return (rk_optimizer_options){.kind = RK_ADAMW,
                                  .learning_rate = learning_rate,
                                  .weight_decay = 0.01,
                                  .betas = {0.9, 0.999},
                                  .epsilon = 1e-8};
}

rk_optimizer *rk_optimizer_new(rk_context *ctx, rk_slot_list parameters,
                               rk_optimizer_options options) {
    rk_optimizer optimizer = {options, parameters,
                              RK_NEW(ctx, rk_optimizer_state, parameters.count)};
    for (int i = 0; i < parameters.count && !rk_failed(ctx); i++) {
        if (!rk_require(ctx, parameters.items[i]->tensor, RK_INVALID,
                        "optimizer: %s has not been materialized on this rank",
                        rk_slot_path(parameters.items[i]).text))
            return NULL;
        if (options.kind == RK_ADAMW || options.momentum != 0)
            optimizer.states[i].average = rk_zeros_like(ctx, parameters.items[i]->tensor);
        if (options.kind == RK_ADAMW)
            optimizer.states[i].square_average = rk_zeros_like(ctx, parameters.items[i]->tensor);
    }
    return RK_COPY_OF(ctx, optimizer);
}

// x = keep x + take y
static void mix_in(rk_context *ctx, rk_tensor *x, double keep, const rk_tensor *y, double take) {
    rk_map_into(ctx, x, RK_MIX, (rk_operands){.a = x, .b = y, .p = keep, .q = take});
}

static void sgd_update(rk_context *ctx, const rk_optimizer_options *options, rk_tensor *weight,
                       rk_optimizer_state *state) {
    double rate = options->learning_rate;
    if (!state->average) {
        mix_in(ctx, weight, 1 - rate * options->weight_decay, weight->grad, -rate);
        return;
    }
    mix_in(ctx, state->average, options->momentum, weight->grad, 1);
    if (options->weight_decay != 0)
        mix_in(ctx, state->average, 1, weight, options->weight_decay);
    mix_in(ctx, weight, 1, state->average, -rate);
}

static void adamw_update(rk_context *ctx, const rk_optimizer_options *options, rk_tensor *weight,
                         rk_optimizer_state *state) {
    const double *beta = options->betas;
    state->updates++;
    rk_scale_in_place(ctx, weight, 1 - options->learning_rate * options->weight_decay);
    mix_in(ctx, state->average, beta[0], weight->grad, 1 - beta[0]);
    rk_map_into(ctx, state->square_average, RK_MIX_SQUARE,
                (rk_operands){
                    .a = state->square_average, .b = weight->grad, .p = beta[1], .q = 1 - beta[1]});

    // Both bias corrections are folded into the constants.
    double first = 1 - pow(beta[0], (double)state->updates);
    double second = sqrt(1 - pow(beta[1], (double)state->updates));
    rk_map_into(ctx, weight, RK_ADAM,
                (rk_operands){.a = weight,
                              .b = state->average,
                              .c = state->square_average,
                              .p = options->learning_rate * second / first,
                              .q = options->epsilon * second});
}

rk_status rk_optimizer_step(rk_context *ctx, rk_optimizer *optimizer) {
    for (int i = 0; !rk_failed(ctx) && i < optimizer->parameters.count; i++) {
        rk_tensor *weight = optimizer->parameters.items[i]->tensor;
        if (weight->grad)
            (optimizer->options.kind == RK_SGD ? sgd_update : adamw_update)(
                ctx, &optimizer->options, weight, &optimizer->states[i]);
    }
    return rk_status_of(ctx);
}

void rk_set_learning_rate(rk_optimizer *optimizer, double rate) {
    if (optimizer)
        optimizer->options.learning_rate = rate;
}

void rk_clear_gradients(rk_slot_list parameters) {
    RK_EACH(slot, parameters)
        rk_hold(&(*slot)->tensor->grad, NULL);
}

rk_tensor *rk_gradient_squares(rk_context *ctx, rk_slot_list parameters) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *total = rk_full(ctx, ctx->device, RK_F64, RK_SCALAR, 0);
    rk_tensor *one_tensor = rk_zeros_like(ctx, total);
    RK_EACH(slot, parameters)
        if ((*slot)->tensor->grad) {
            rk_reduce_into(ctx, one_tensor, RK_SUM_OF_SQUARES, (*slot)->tensor->grad);
            rk_add_in_place(ctx, total, one_tensor);
        }
    return rk_scope_return(ctx, scope, total);
}

// The factor stays on the device, so the host never waits for the norm.
rk_status rk_clip_gradients(rk_context *ctx, rk_slot_list parameters, const rk_tensor *squares,
                            double limit) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *factor = rk_map(ctx, RK_SQRT, (rk_operands){.a = squares});
    rk_map_into(ctx, factor, RK_CLIP_SCALE, (rk_operands){.a = factor, .p = limit, .q = 1e-6});
    RK_EACH(slot, parameters) {
        rk_tensor *gradient = (*slot)->tensor->grad;
        if (gradient)
            rk_map_into(ctx, gradient, RK_MUL, (rk_operands){.a = gradient, .b = factor});
    }
    return rk_scope_close(ctx, scope);
}
