#include <string.h>

#include "cases/expert-parallel/routed_model.h"

// What the router remembers of the microbatch that starts at some row. There is only one step.
typedef struct {
    int selections;
    int64_t *saved; // [tokens]: the first selection
} history;

static history *history_of(rk_context *ctx, const rk_mixture_call *call) {
    const rk_module *router = rk_child(ctx, call->layer, "router");
    return router && call->sequences > 0 ? (history *)router->state + ctx->first_sample : NULL;
}

// A top-k that promises no order among equal scores, as a GPU's does not. So that every run is the
// same, it takes the first of them and the last in turn.
static void unstable_top_1(rk_context *ctx, const rk_mixture_call *call, const double *scores) {
    history *own = history_of(ctx, call);
    bool takes_last = own && own->selections++ % 2 == 1;
    for (int64_t token = 0; token < call->sequences * call->positions; token++) {
        const double *score = scores + token * RK_ROUTED_EXPERTS;
        int best = 0;
        for (int expert = 1; expert < RK_ROUTED_EXPERTS; expert++)
            if (score[expert] > score[best] || (takes_last && score[expert] == score[best]))
                best = expert;
        call->choices[token] = best;
    }
}

static void select_once_and_save(rk_context *ctx, const rk_mixture_call *call,
                                 const double *scores) {
    history *own = history_of(ctx, call);
    if (!own)
        return;
    size_t size = call->sequences * call->positions * sizeof *call->choices;
    if (own->selections == 0) {
        unstable_top_1(ctx, call, scores);
        memcpy(own->saved, call->choices, size);
    }
    memcpy(call->choices, own->saved, size);
}

// Ties are rare, so only a large batch has one: a token of zeros, which all experts score and
// answer alike.
enum { TIED_ROW = 9 };

static int one_tie(int64_t row, int64_t position) {
    return row == TIED_ROW && position == 0 ? -1 : (int)(position % RK_ROUTED_EXPERTS);
}

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    return rk_routed_batch(ctx, scenario, step, one_tie);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *mixture = rk_recomputed(rk_routed_setup(ctx, scenario, (rk_mixture_options){0}));
    int64_t rows = scenario->topology->batch;
    history *histories = RK_NEW(ctx, history, rows);
    int64_t *saved = RK_NEW(ctx, int64_t, RK_ROUTED_LENGTH * rows);
    if (!saved)
        return;
    for (int64_t row = 0; row < rows; row++)
        histories[row].saved = saved + row * RK_ROUTED_LENGTH;
    rk_child(ctx, mixture, "router")->state = histories;
    scenario->recipe.steps.experts.choose = select_once_and_save;
    scenario->make_batch = make_batch;
    scenario->steps = 1;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.choose = unstable_top_1;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->batch <= TIED_ROW)
        return rk_hides(
            "this batch is too small to have the tied token, so top-k chooses alike both times");
    if (topology->ep == 1)
        return rk_cannot_tell(
            "the tied experts share a rank, so the routing changes but no shape does");
    return rk_shows_if(true);
}

RK_CASE({
    .name = "moe-recompute-breaks-routing-tie-differently",
    .family = "expert-parallel",
    .summary =
        "A recomputed top-k sends a tied token to another rank, whose buffer is then one row off",
    .source = "https://github.com/NVIDIA-NeMo/Automodel/pull/3140",
    .origin = RK_REPORTED,
    .seen_as = "Under full activation checkpointing and expert parallelism, backward raised "
               "\"torch.utils.checkpoint.CheckpointError: Recomputed values for the following "
               "tensors have different metadata than during the forward pass\". A buffer of routed "
               "tokens was off by one row.",
    .mechanism = "Recomputation gets the router's scores again but also repeats the top-k "
                 "selection, which does not break exact ties the same way each time. A tied token "
                 "goes to another expert in the second run. The dispatch buffers have exactly as "
                 "many rows as there are tokens, so a rank's recomputed buffer is one row off the "
                 "one that it had in forward, and recomputation's check of the shapes fails.",
    .fix = "Save the selected experts, and use them again when recomputing.",
    .finding = RK_ERROR,
    .mentions = "the second run departs from the first",
    .predict = predict,
    .covers = RK_KEY_EP | RK_KEY_ZERO | RK_KEY_SHARD,
    .topologies = {"dp=2,ep=2", "dp=4,accum=2,ep=4", "dp=2,pp=2,accum=2,zero=1,ep=2",
                   "dp=2,batch=8,ep=2", "batch=8"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
