// The training loop of the cases about metrics: a classifier on batches in which only every third
// row has a label. So a small shard may have none, and its rank takes another path in the logger.
#pragma once

#include "harness/case/case.h"

// The scenario's state. After each step, both observe the metrics of these i64 labels on the host.
typedef struct {
    void (*log)(rk_context *ctx, rk_group *group, rk_tensor *labels); // of one rank's shard
    void (*log_plainly)(rk_context *ctx, rk_tensor *labels);          // of the whole batch
} rk_logger;

void rk_sparse_labels_setup(rk_context *ctx, rk_scenario *scenario, rk_logger logger);

// Shows if some rank has no label. The first always has one.
rk_prediction rk_sparse_labels_predict(const rk_topology *topology);
