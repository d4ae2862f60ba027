#include "cases/conformance/pytorch_results.h"

RK_WORKLOAD_CASE(
    "encoder", 10,
    .summary = "Unmasked attention, a gated MLP and label smoothing compute what PyTorch does",
    .topologies = {"dp=1"});
