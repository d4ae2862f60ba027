#include "cases/conformance/pytorch_results.h"

RK_WORKLOAD_CASE(
    "transformer", 12,
    .summary = "Attention, LayerNorm, ties, clipping and AdamW compute what PyTorch does",
    .topologies = {"dp=1"});
