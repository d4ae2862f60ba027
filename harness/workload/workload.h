// A workload: a model, its data and its optimizer. docs/workloads.md gives the format.
#pragma once

#include <limits.h>

#include "harness/base/yaml.h"
#include "runtime/train/trainer.h"

enum { RK_MAX_LAYERS = 4096, RK_MAX_LAYER_SIZE = 1 << 24 };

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

// Both files' bytes, for a rank that may not share our file system. The caller frees the result,
// which has `room` bytes of the caller's own at its start. NULL if memory ran out.
void *rk_workload_pack(const rk_workload *workload, size_t room, size_t *size);

// From what follows those bytes; it was checked before it was packed. It belongs to the scope.
rk_workload *rk_workload_unpack(rk_context *ctx, const void *packed);

// The `model` list as a sequence. A fault of the file is left in the YAML's error.
rk_module *rk_workload_model(rk_context *ctx, rk_yaml *yaml, rk_yaml_field layers);
