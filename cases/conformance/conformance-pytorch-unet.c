#include "cases/conformance/pytorch_results.h"

RK_WORKLOAD_CASE("unet", 8,
                 .summary = "Joined skips and the squared error compute what PyTorch does",
                 .topologies = {"dp=1"});
