// Holding what `rankle train` writes against what PyTorch computes.
#pragma once

#include "harness/launch/platform.h"
#include "runtime/tensor/safetensors.h"

#define RK_TEST_TOLERANCE 1e-3

rk_safetensors rk_test_read_tensors(const char *path);

// Euclidean. NULL stands for zeros.
double rk_test_distance(const rk_stored_tensor *a, const rk_stored_tensor *b);

// A tensor's error is its distance from PyTorch's over the distance that it moved in training, so
// that doing nothing cannot pass.
double rk_test_worst_error(const char *folder, const char *expected_name, const char *path);

enum { RK_TEST_WORKLOAD_PAIRS = 68 };

// Trains the workloads on their topologies, into `out`: one in `parts` of those pairs, as
// rk_test_share has it. Returns how many pairs there are.
int rk_test_check_workloads(const rk_platform *platform, int parts, const char *out);
