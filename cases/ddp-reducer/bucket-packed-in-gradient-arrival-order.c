#include "harness/case/case.h"

// Odd ranks run the two branches in the other order, which changes nothing in the result.
static rk_tensor *add_branches(rk_context *ctx, rk_module *self, rk_tensor *x) {
    bool swapped = ctx->rank % 2;
    rk_tensor *first = rk_tanh(ctx, rk_call(ctx, rk_child(ctx, self, swapped ? "b" : "a"), x));
    rk_tensor *second = rk_tanh(ctx, rk_call(ctx, rk_child(ctx, self, swapped ? "a" : "b"), x));
    return rk_add(ctx, first, second);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_module *branches = rk_module_new(ctx, "branches", add_branches, NULL);
    rk_add_child(ctx, branches, "a", rk_linear(ctx, 6, 8, false));
    rk_add_child(ctx, branches, "b", rk_linear(ctx, 6, 8, false));
    scenario->recipe.model = RK_SEQUENTIAL(ctx, branches, rk_linear(ctx, 8, 3, false));
    scenario->recipe.ddp.bucket_bytes = 1 << 20; // one for all
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static int64_t next_free_offset(const rk_ddp_entry *entry) {
    return entry->bucket->filled;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.ddp.locate = next_free_offset;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->dp == 1)
        return rk_hides("a single data-parallel rank has no peer that could pack in another order");
    if (topology->auto_accum)
        return rk_hides(
            "under accum=auto all ranks pack their gradients after backward, in one order");
    bool swaps = false;
    for (int rank = 1; rank < topology->dp; rank += 2) {
        rk_range shard = rk_cut((rk_range){.count = topology->batch}, topology->dp, rank);
        rk_range last = rk_cut(shard, topology->accum, topology->accum - 1);
        swaps = swaps || topology->dev == 1 || last.count < 2;
    }
    return rk_shows_unless(!swaps,
                           "on a rank that spreads its rows over devices, gradients arrive in the "
                           "order in which the weights were copied, whatever forward did");
}

RK_CASE({
    .name = "bucket-packed-in-gradient-arrival-order",
    .family = "ddp-reducer",
    .summary = "Ranks pack gradients as they arrive, and add one parameter's to another's",
    .source = "https://github.com/deepspeedai/DeepSpeed/issues/2343",
    .origin = RK_REPORTED,
    .seen_as =
        "ZeRO stage 2 gave wrong gradients, with no error or warning, when the ranks ran the parts "
        "of forward in different orders. Stage 1 gave the expected result on the same script.",
    .mechanism = "ZeRO stage 2 put each gradient at the next free offset of its bucket. Backward "
                 "retraces forward, so ranks that ran two independent branches in different "
                 "orders laid out their buckets differently. The sizes still matched, and the "
                 "reduction mixed the two branches' gradients without complaint. The maintainers "
                 "answered that stage 2 assumes one order on all ranks.",
    .fix = "Fix each parameter's offset beforehand, alike on every rank.",
    .finding = RK_REPLICA_DIVERGENCE,
    .mentions = "0.a.weight.grad",
    .predict = predict,
    .topologies = {"dp=2", "dp=3,accum=2", "dp=2,pp=2", "dp=2,dev=2,batch=2", "dp=1", "dp=2,dev=2",
                   "dp=2,accum=auto"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
