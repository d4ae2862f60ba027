#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_FROZEN | RK_WITH_RECOMPUTING | RK_WITH_BATCHNORM | RK_WITH_RESUME,
    .name = "conformance-regression",
    .summary = "A transformer of real numbers with batch statistics, recomputed and resumed",
    .topologies = {
        "dtype=bf16",
        "dp=3,bn=2,dtype=bf16",
        "pp=3,tp=2,accum=4,sp=1",
        "dp=2,dev=2,zero=2,cp=2",
        "tp=3,accum=2,sp=1,zero=2,cp=2",
        "dp=2,accum=2,zero=2,dtype=f16",
        "dp=2,bn=1,accum=auto,mem=1536K,zero=1,dtype=f16",
        "dp=4,bn=2,zero=2,cp=2,shard=2,save=sync,fault=signal",
        "pp=2,dev=2,accum=4,schedule=afab,eager=4K,save=async,fault=signal",
        "dp=4,tp=2,bn=0+2/1+3,accum=3,sp=1,zero=3,shard=2,save=async,fault=delay",
    });
