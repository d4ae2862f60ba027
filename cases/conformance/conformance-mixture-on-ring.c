#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_MIXTURE | RK_WITH_CAPACITY | RK_WITH_UNUSED | RK_WITH_ADAMW | RK_WITH_RING |
        RK_WITH_SAMPLER | RK_WITH_RESHARDING,
    .name = "conformance-mixture-on-ring",
    .summary = "A mixture of experts with unused parameters, on the ring engine",
    .topologies = {
        "pp=2,tp=3,accum=3,schedule=afab,sp=1",
        "dp=4,accum=2,zero=1,ep=4,cp=2,shard=2",
        "dp=4,pp=2,accum=3,zero=1,ep=4,shard=2",
        "dp=4,accum=auto,mem=1536K,zero=1,shard=2",
        "dp=4,tp=2,accum=2,sp=1,zero=1,ep=4,shard=2",
        "dp=2,pp=2,accum=3,zero=1,dtype=f16,ep=2,cp=2",
        "pp=2,tp=2,accum=2,schedule=afab,sp=1,zero=1,dtype=f16,cp=2",
        "pp=3,accum=3,schedule=interleaved,cp=2,save=sync,fault=signal",
        "dp=4,pp=2,accum=3,eager=4K,zero=1,shard=2,save=sync,fault=kill,restart=2",
        "dp=2,pp=2,accum=4,schedule=afab,zero=1,dtype=bf16,ep=2,save=async,fault=delay",
    });
