#include "cases/groups-collectives/sparse_labels.h"

// A running mean in a language whose numbers carry their types.
typedef struct {
    double sum, count;
    rk_dtype type; // of `sum`: what a tensor that is made from it will be
} running_mean;

// The accuracy of always answering class 0. It starts as a Python float, from which PyTorch makes
// float32. A comparison gives a NumPy bool, and adding one leaves a NumPy float64.
static running_mean score(rk_context *ctx, const rk_tensor *labels) {
    running_mean accuracy = {.type = RK_F32};
    for (int64_t row = 0; row < rk_count(labels); row++) {
        double label = rk_item(ctx, rk_alias(ctx, labels, row, RK_SCALAR));
        if (label != RK_IGNORED_INDEX)
            accuracy = (running_mean){accuracy.sum + (label == 0), accuracy.count + 1, RK_F64};
    }
    return accuracy;
}

static rk_tensor *pack(rk_context *ctx, running_mean mean, rk_dtype dtype) {
    const double values[] = {mean.sum, mean.count};
    return rk_expand(ctx, rk_tensor_from(ctx, ctx->device, RK_F64, RK_SHAPE(2), values), dtype,
                     RK_SHAPE(2));
}

static void report(rk_context *ctx, rk_tensor *totals) {
    rk_observe(ctx, "hits and count", rk_expand(ctx, totals, RK_F32, RK_SHAPE(2)));
}

static void log_in_float32(rk_context *ctx, rk_group *group, rk_tensor *labels) {
    rk_tensor *totals = pack(ctx, score(ctx, labels), RK_F32);
    rk_all_reduce(ctx, group, totals, RK_SUM);
    report(ctx, totals);
}

static void log_plainly(rk_context *ctx, rk_tensor *labels) {
    report(ctx, pack(ctx, score(ctx, labels), RK_F32));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_sparse_labels_setup(ctx, scenario,
                           (rk_logger){.log = log_in_float32, .log_plainly = log_plainly});
}

static void log_in_inferred_dtype(rk_context *ctx, rk_group *group, rk_tensor *labels) {
    running_mean accuracy = score(ctx, labels);
    rk_tensor *totals = pack(ctx, accuracy, accuracy.type);
    rk_all_reduce(ctx, group, totals, RK_SUM);
    report(ctx, totals);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_logger *logger = scenario->state;
    logger->log = log_in_inferred_dtype;
}

RK_CASE({
    .name = "collective-dtype-inferred-from-local-value",
    .family = "groups-collectives",
    .summary = "A metric is reduced as float64 on some ranks and as float32 on others",
    .source = "https://github.com/modelscope/ms-swift/issues/9550",
    .origin = RK_REPORTED,
    .seen_as = "Distributed training hung while it synchronized its metrics. Debug logs showed "
               "that the ranks had made tensors of different dtypes, float32 and float64, just "
               "before dist.all_reduce().",
    .mechanism =
        "A metric makes a tensor of its sum and count for the all-reduce, and names no dtype. "
        "Scoring a sequence turns the sum from a Python float into a NumPy one, which gives "
        "float64. Where nothing was scored, the tensor is float32. The shapes agree and the sizes "
        "in bytes do not, and the all-reduce hangs.",
    .fix = "Name the dtype.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "posted all_reduce(sum) f32[2]",
    .predict = rk_sparse_labels_predict,
    .topologies = {"dp=2,batch=2", "dp=4", "dp=2,pp=2,batch=3", "dp=2", "dp=4,batch=12", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
