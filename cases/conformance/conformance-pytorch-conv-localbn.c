#include "cases/conformance/pytorch_results.h"

RK_WORKLOAD_CASE("conv-localbn", 18,
                 .summary = "Convolutions, BatchNorm and pooling compute what PyTorch does",
                 .topologies = {"dp=1"});
