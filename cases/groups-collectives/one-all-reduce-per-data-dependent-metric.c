#include "cases/groups-collectives/sparse_labels.h"

static const char *const names[] = {"rows", "labelled"};

typedef struct {
    double values[RK_LENGTH(names)];
    int count; // of the entries that exist
} metrics;

// As in a detector's second stage, which runs only if there is something for it to look at.
static metrics measure(rk_context *ctx, const rk_tensor *labels) {
    metrics table = {{(double)rk_count(labels)}, 1};
    double labelled = rk_item(ctx, rk_loss_count(ctx, RK_CROSS_ENTROPY, labels));
    if (labelled > 0)
        table.values[table.count++] = labelled;
    return table;
}

static rk_tensor *scalar(rk_context *ctx, double value) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, value);
}

static void reduce_each(rk_context *ctx, rk_group *group, metrics table) {
    for (int i = 0; i < table.count; i++) {
        rk_tensor *value = scalar(ctx, table.values[i]);
        rk_all_reduce(ctx, group, value, RK_SUM);
        rk_observe(ctx, names[i], value);
    }
}

static void reduce_each_if_all_have_it(rk_context *ctx, rk_group *group, metrics table) {
    rk_tensor *entries = scalar(ctx, table.count);
    rk_all_reduce(ctx, group, entries, RK_SUM);
    if (rk_require(ctx, rk_item(ctx, entries) == table.count * group->size, RK_REFUSED,
                   "the ranks have different metrics: give each all of them"))
        reduce_each(ctx, group, table);
}

static void log_with(rk_context *ctx, rk_group *group, const rk_tensor *labels,
                     void (*reduce)(rk_context *, rk_group *, metrics)) {
    metrics table = measure(ctx, labels);
    reduce(ctx, group, table);
    if (rk_recover(ctx, RK_REFUSED)) {
        table.count = RK_LENGTH(names); // the missing ones are zero
        reduce(ctx, group, table);
    }
}

static void log_checked(rk_context *ctx, rk_group *group, rk_tensor *labels) {
    log_with(ctx, group, labels, reduce_each_if_all_have_it);
}

static void log_plainly(rk_context *ctx, rk_tensor *labels) {
    metrics table = measure(ctx, labels);
    for (int i = 0; i < table.count; i++)
        rk_observe(ctx, names[i], scalar(ctx, table.values[i]));
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_sparse_labels_setup(ctx, scenario,
                           (rk_logger){.log = log_checked, .log_plainly = log_plainly});
}

// Nothing compares the tables, so a rank with a shorter one calls one all-reduce fewer.
static void log_unchecked(rk_context *ctx, rk_group *group, rk_tensor *labels) {
    log_with(ctx, group, labels, reduce_each);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    rk_logger *logger = scenario->state;
    logger->log = log_unchecked;
}

RK_CASE({
    .name = "one-all-reduce-per-data-dependent-metric",
    .family = "groups-collectives",
    .summary = "The logger reduces each metric in turn, and one rank has a metric fewer",
    .source = "https://github.com/open-mmlab/mmdetection/issues/6495",
    .origin = RK_REPORTED,
    .seen_as = "Distributed training hung without any error message when log_vars had another "
               "length on one GPU, which lacked an entry such as roi_acc. Since the fix, such a "
               "job stops with \"AssertionError: loss log variables are different across GPUs!\".",
    .mechanism =
        "MMDetection logs whatever the model returned, with an all-reduce for each entry. A model "
        "may leave an entry out when its batch has nothing to compute it from. That rank finishes "
        "logging early and goes on training, so its next collective meets the others' last "
        "metric. The job stops without a message.",
    .fix = "Compare the number of entries first, and refuse if it differs. The model must then "
           "return the same entries on every rank.",
    .finding = RK_COLLECTIVE_MISMATCH,
    .mentions = "all_reduce(sum) f32[] at cases/groups-collectives/one-all-reduce",
    .predict = rk_sparse_labels_predict,
    .topologies = {"dp=2,batch=2", "dp=4", "dp=2,pp=2,batch=3", "dp=2", "dp=4,batch=12", "dp=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
