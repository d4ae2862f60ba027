#include "cases/conformance/pytorch_results.h"

RK_WORKLOAD_CASE(
    "mlp", 24,
    .summary = "Linear layers, activations, cross entropy and SGD compute what PyTorch does",
    .topologies = {"dp=1"});
