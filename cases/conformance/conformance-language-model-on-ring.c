#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_TOKENS | RK_WITH_RING | RK_WITH_BATCHNORM | RK_WITH_UNUSED | RK_WITH_ALL_TO_ALL |
        RK_WITH_RESUME | RK_WITH_SAMPLER,
    .name = "conformance-language-model-on-ring",
    .summary = "A language model with batch statistics and unused parameters, on the ring engine",
    .topologies = {
        "accum=auto,mem=2560K",
        "pp=2,accum=2,dtype=f16",
        "dev=2,accum=auto,mem=2560K",
        "accum=auto,mem=1536K,dtype=bf16",
        "dp=3,pp=2,bn=2,accum=4,schedule=interleaved",
        "dp=2,pp=2,tp=2,accum=4,schedule=interleaved,sp=1",
        "dp=4,pp=2,bn=2,accum=3,schedule=afab,zero=1,shard=2",
        "pp=2,dev=2,accum=2,schedule=interleaved,eager=4K,zero=1,cp=2",
        "pp=3,accum=3,eager=4K,dtype=bf16,cp=2,save=async,fault=signal",
        "dp=4,bn=1,accum=auto,mem=1536K,zero=1,shard=2,save=async,fault=delay",
    });
