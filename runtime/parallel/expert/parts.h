// What the files of this folder share.
#pragma once

#include "runtime/parallel/expert/expert.h"

// A layer's state. Until a trainer takes the layer, it runs on one rank.
typedef struct {
    rk_mixture_options options;
    const rk_expert_parallel *parallel; // borrowed; NULL until then
} rk_mixture_state;

// Takes the place of a choice that no expert will serve.
enum { RK_DROPPED = -1 };

static inline int64_t rk_choice_count(const rk_mixture_call *call) {
    return call->sequences * call->positions * call->options->top_k;
}

// routing.c

// Whether what becomes of a token depends on the others in its sequence.
static inline bool rk_looks_at_sequences(const rk_mixture_options *options) {
    return options->capacity_factor > 0 || options->aux_loss_weight > 0;
}

typedef struct {
    int64_t length;   // the tokens in a whole sequence
    int64_t capacity; // how many of them an expert serves
    int64_t *loads;   // [sequences, experts]: how many chose it, if the layer looks at sequences
    int64_t *served;  // the call's choices, with those beyond the capacity dropped
} rk_routing;

// Makes the call's choices from probabilities [sequences, positions, experts].
rk_routing rk_route(rk_context *ctx, rk_mixture_call *call, const rk_expert_steps *steps,
                    const rk_tensor *probabilities);
void rk_choose_top_k(rk_context *ctx, const rk_mixture_call *call, const double *scores);

// The entries [sequences, positions, top_k] of x [sequences, positions, experts] that were chosen.
rk_tensor *rk_take_chosen(rk_context *ctx, const rk_mixture_call *call, rk_tensor *x);

// dispatch.c

// Each choice's output [sequences, positions, top_k, dim], or zeros if it was dropped.
rk_tensor *rk_apply_experts(rk_context *ctx, const rk_mixture_call *call,
                            const rk_expert_steps *steps, const rk_routing *routing,
                            rk_tensor *tokens);
int64_t rk_largest_capacity(rk_context *ctx, rk_group *ep, int64_t rows);

// balance.c

// From the router's logits for the layer's own input.
rk_tensor *rk_aux_loss(rk_context *ctx, const rk_mixture_call *call, const rk_routing *routing,
                       rk_tensor *logits);
rk_status rk_record_aux_loss(rk_context *ctx, const rk_mixture_call *call, const rk_tensor *loss);
rk_tensor *rk_attach_aux_loss(rk_context *ctx, const rk_mixture_call *call, rk_tensor *y,
                              rk_tensor *loss);

// Adds the call's choices to the tally "expert_tokens".
rk_status rk_count_choices(rk_context *ctx, const rk_mixture_call *call);
