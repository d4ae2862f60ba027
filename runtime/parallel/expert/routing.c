// Which experts serve each token. This is decided on the host, which needs the counts to size the
// messages.
#include <math.h>

#include "runtime/parallel/context/context_parallel.h"
#include "runtime/parallel/expert/parts.h"

static bool is_among(const int64_t *chosen, int count, int64_t expert) {
    for (int i = 0; i < count; i++)
        if (chosen[i] == expert)
            return true;
    return false;
}

// A token gets `top_k` different experts even if its scores are not numbers.
void rk_choose_top_k(rk_context *ctx, const rk_mixture_call *call, const double *scores) {
    (void)ctx;
    int experts = call->options->experts;
    int top_k = call->options->top_k;
    for (int64_t token = 0; token < call->sequences * call->positions; token++) {
        const double *own = scores + token * experts;
        int64_t *chosen = call->choices + token * top_k;
        for (int made = 0; made < top_k; made++) {
            int best = -1;
            for (int expert = 0; expert < experts; expert++)
                if ((best < 0 || own[expert] > own[best]) && !is_among(chosen, made, expert))
                    best = expert;
            chosen[made] = best;
        }
    }
}

// [sequences, positions, experts].
static double *biased_scores(rk_context *ctx, const rk_mixture_call *call,
                             const rk_tensor *probabilities) {
    int experts = call->options->experts;
    double *scores = RK_NEW(ctx, double, rk_count(probabilities));
    float *bias = RK_NEW(ctx, float, experts);
    char *values = RK_NEW(ctx, char, rk_bytes(probabilities));
    rk_read(ctx, probabilities, values);
    if (call->options->bias_rate > 0)
        rk_read(ctx, rk_tensor_of(ctx, call->layer, "expert_bias"), bias);
    if (rk_failed(ctx))
        return NULL;
    for (int64_t i = 0; i < rk_count(probabilities); i++)
        scores[i] = rk_dtype_load(probabilities->dtype, values, i) + bias[i % experts];
    return scores;
}

// No expert can get more than all the tokens.
static int64_t capacity_of(const rk_mixture_options *options, int64_t length) {
    double share = options->capacity_factor * options->top_k * (double)length / options->experts;
    return options->capacity_factor > 0 && share < (double)length ? (int64_t)ceil(share) : length;
}

static bool are_experts(const rk_mixture_call *call) {
    for (int64_t i = 0; i < rk_choice_count(call); i++)
        if (call->choices[i] < 0 || call->choices[i] >= call->options->experts)
            return false;
    return true;
}

// Goes through the choices of whole sequences [sequences, length, top_k] in order, counting them
// and dropping those that come when their expert is full.
static void fill_experts(const rk_mixture_call *call, const rk_routing *routing, int64_t *choices) {
    int64_t each = routing->length * call->options->top_k;
    for (int64_t i = 0; i < call->sequences * each; i++)
        if (routing->loads[i / each * call->options->experts + choices[i]]++ >= routing->capacity)
            choices[i] = RK_DROPPED;
}

// Under `cp` a rank has only a piece of each sequence, so the ranks tell each other their choices.
static void survey_sequences(rk_context *ctx, const rk_mixture_call *call, rk_routing *routing) {
    const rk_sequence_cut *cut = call->layer->sequence_cut;
    rk_shape own = RK_SHAPE(call->sequences, call->positions, call->options->top_k);
    rk_tensor *whole =
        rk_join_pieces(ctx, cut, rk_tensor_from(ctx, ctx->host, RK_I64, own, call->choices));
    int64_t *choices = RK_NEW(ctx, int64_t, rk_count(whole));
    routing->loads = RK_NEW(ctx, int64_t, call->sequences * call->options->experts);
    routing->served = RK_NEW(ctx, int64_t, rk_choice_count(call));
    if (rk_read(ctx, whole, choices) != RK_OK)
        return;
    fill_experts(call, routing, choices);
    rk_write(ctx, whole, choices);
    rk_read(ctx, rk_own_piece(ctx, cut, whole), routing->served);
}

rk_routing rk_route(rk_context *ctx, rk_mixture_call *call, const rk_expert_steps *steps,
                    const rk_tensor *probabilities) {
    call->choices = RK_NEW(ctx, int64_t, rk_choice_count(call));
    int64_t length = call->positions * rk_sequence_parts(call->layer->sequence_cut);
    rk_routing routing = {
        .length = length, .capacity = capacity_of(call->options, length), .served = call->choices};
    const double *scores = biased_scores(ctx, call, probabilities);
    if (scores)
        steps->choose(ctx, call, scores);
    if (rk_require(ctx, are_experts(call), RK_INVALID,
                   "a token chose an expert that does not exist") &&
        rk_looks_at_sequences(call->options))
        survey_sequences(ctx, call, &routing);
    return routing;
}

rk_tensor *rk_take_chosen(rk_context *ctx, const rk_mixture_call *call, rk_tensor *x) {
    int top_k = call->options->top_k;
    int64_t *entries = RK_NEW(ctx, int64_t, rk_choice_count(call));
    if (!entries)
        return NULL;
    for (int64_t i = 0; i < rk_choice_count(call); i++)
        entries[i] = i / top_k * call->options->experts + call->choices[i];
    rk_shape shape = RK_SHAPE(call->sequences, call->positions, top_k);
    rk_tensor *indices = rk_tensor_from(ctx, x->device, RK_I64, shape, entries);
    rk_tensor *column = rk_reshape(ctx, x, RK_SHAPE(rk_count(x), 1));
    return rk_reshape(ctx, rk_take_rows(ctx, column, indices), shape);
}
