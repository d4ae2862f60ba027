#include "cases/expert-parallel/routed_model.h"

static int by_row(int64_t row, int64_t position) {
    return (int)(row % RK_ROUTED_EXPERTS);
}

static rk_batch make_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    return rk_routed_batch(ctx, scenario, step, by_row);
}

// As upstream, an expert may go without a gradient. ZeRO allows that only in its first stage.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_routed_setup(ctx, scenario, (rk_mixture_options){0});
    scenario->make_batch = make_batch;
    scenario->recipe.ddp.find_unused = scenario->topology->zero < 2;
}

// Backward still gets as far as the new tensor, so it is the dispatch that it leaves out.
static rk_tensor *return_a_new_tensor_if_idle(rk_context *ctx, rk_module *experts, rk_tensor *x,
                                              const int64_t *rows_each) {
    if (rk_extent(x, 0) > 0)
        return rk_default_expert_steps.run_experts(ctx, experts, x, rows_each);
    rk_tensor *empty = rk_empty(ctx, x->device, x->dtype, x->shape);
    if (empty)
        empty->requires_grad = true;
    return empty;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.experts.run_experts = return_a_new_tensor_if_idle;
}

// Whether some ranks of the group from `first` on get tokens in this microbatch, and others none.
static bool is_partly_idle(const rk_topology *topology, int first, int microbatch) {
    unsigned busy = 0;
    for (int index = first; index < first + topology->ep; index++) {
        rk_range rows = rk_microbatch_rows(topology, index, microbatch);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            busy |= 1U << (by_row(row, 0) * topology->ep / RK_ROUTED_EXPERTS);
    }
    return busy != 0 && busy != (1U << topology->ep) - 1;
}

static rk_prediction predict(const rk_topology *topology) {
    if (RK_ROUTED_EXPERTS % topology->ep != 0)
        return rk_skip("ep must divide the 4 experts");
    if (topology->ep == 1)
        return rk_hides("without expert parallelism, there is no exchange to leave out");
    bool shows = false;
    for (int first = 0; first < topology->dp; first += topology->ep)
        for (int microbatch = 0; microbatch < topology->accum; microbatch++)
            shows = shows || is_partly_idle(topology, first, microbatch);
    if (shows && topology->accum > 1)
        return rk_cannot_tell("the others' exchange may meet that of another microbatch");
    return rk_shows_unless(!shows, "whenever one rank of a group gets tokens, all of them do, so "
                                   "they make the same exchanges");
}

RK_CASE({
    .name = "moe-empty-rank-skips-backward-all-to-all",
    .family = "expert-parallel",
    .summary = "A rank whose experts get no tokens leaves out an all-to-all of backward",
    .source = "https://github.com/PaddlePaddle/PaddleFormers/pull/3010",
    .origin = RK_REPORTED,
    .seen_as =
        "Training with expert parallelism hung and then timed out when a rank had been sent no "
        "tokens. That rank finished its backward pass early, while the others waited in theirs.",
    .mechanism = "When the dispatch brings a rank no tokens, its expert function returns a newly "
                 "made empty tensor, which has no link to the dispatched input. Forward completes "
                 "everywhere. In backward that rank's graph ends at the new tensor, so it never "
                 "runs the dispatch's reverse exchange, and the ranks that did get tokens wait for "
                 "it there. One idle expert beside a busy one does no harm.",
    .fix = "Return something that depends on the empty input, so that every rank makes the same "
           "exchanges in backward.",
    .finding = RK_DEADLOCK,
    .mentions = "all_to_all",
    .predict = predict,
    .covers = RK_KEY_EP,
    .topologies = {"dp=2,ep=2", "dp=4,batch=3,ep=4", "dp=2,pp=2,ep=2", "dp=2,batch=3,ep=2",
                   "dp=4,batch=8,ep=4", "dp=2"},
    .batch = 2,
    .setup = setup,
    .mistake = mistake,
});
