// A workload: a model, its data and its optimizer. docs/workloads.md gives the format.
#pragma once

#include <limits.h>

#include "harness/text/yaml.h"
#include "runtime/train/trainer.h"

typedef struct {
    rk_yaml yaml;
    rk_yaml_field layers;
    rk_recipe recipe; // but for its model, which each rank describes for itself

    char tensors_path[PATH_MAX];
    rk_safetensors tensors;
    const rk_stored_tensor *x, *y; // [steps, batch, ...]
} rk_workload;

// Reads and checks both files. Close the workload whether or not this succeeds.
rk_status rk_workload_open(rk_workload *workload, const char *path, rk_error *error);
void rk_workload_close(rk_workload *workload);

// The `model` list as a sequence. A fault of the file is left in the YAML's error.
rk_module *rk_workload_model(rk_context *ctx, rk_yaml *yaml, rk_yaml_field layers);
