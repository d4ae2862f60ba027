#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_TOKENS | RK_WITH_MIXTURE | RK_WITH_RESHARDING | RK_WITH_ADAMW | RK_WITH_FROZEN |
        RK_WITH_SAMPLER,
    .name = "conformance-mixture-resharded",
    .summary = "A mixture of experts that resumes on another layout",
    .topologies = {
        "dp=4,tp=2,sp=1,zero=2,ep=2,shard=2",
        "dp=2,tp=3,accum=3,sp=1,zero=3,ep=2",
        "tp=2,accum=3,eager=4K,sp=1,zero=3,cp=3",
        "dp=2,pp=3,accum=4,schedule=afab,zero=2,ep=2",
        "pp=2,tp=2,accum=2,sp=1,zero=2,cp=2,save=sync,fault=delay",
        "dp=2,tp=2,accum=2,sp=1,zero=3,ep=2,save=sync,fault=signal,restart=4",
        "dp=4,pp=2,accum=3,schedule=interleaved,eager=4K,zero=3,ep=4,shard=2",
        "dp=2,pp=2,tp=2,accum=4,schedule=interleaved,sp=1,zero=2,dtype=f16,ep=2",
        "dp=2,pp=2,accum=4,schedule=afab,zero=3,cp=2,save=async,fault=kill,restart=1",
        "pp=2,accum=2,schedule=interleaved,zero=3,dtype=bf16,cp=2,save=sync,fault=delay",
    });
