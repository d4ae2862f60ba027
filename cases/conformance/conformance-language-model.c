#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_TOKENS | RK_WITH_ADAMW | RK_WITH_CLIPPING | RK_WITH_SAMPLER | RK_WITH_RESUME |
        RK_WITH_FROZEN | RK_WITH_RECOMPUTING,
    .name = "conformance-language-model",
    .summary = "A language model with a frozen layer, recomputed, clipped and resumed",
    .topologies = {
        "dp=1",
        "dtype=f16",
        "accum=2,zero=3,cp=2",
        "dp=4,dev=2,accum=3,zero=2,shard=2",
        "dev=2,accum=3,zero=1,dtype=f16,cp=2",
        "dp=4,accum=3,zero=2,dtype=f16,cp=2,shard=2",
        "dp=2,zero=3,dtype=f16,save=async,fault=signal,restart=3",
        "dp=2,tp=3,accum=2,sp=1,zero=2,save=sync,fault=kill,restart=1",
        "dp=4,tp=2,accum=3,sp=1,zero=2,dtype=bf16,shard=2,save=async,fault=kill,restart=2",
        "dp=2,pp=3,accum=4,schedule=interleaved,eager=4K,zero=1,save=async,fault=kill,restart=1",
    });
