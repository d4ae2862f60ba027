#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_TOKENS | RK_WITH_MIXTURE | RK_WITH_CLIPPING | RK_WITH_BATCHNORM | RK_WITH_RECOMPUTING |
        RK_WITH_RESUME | RK_WITH_ALL_TO_ALL | RK_WITH_CAPACITY | RK_WITH_FROZEN,
    .name = "conformance-mixture",
    .summary = "A mixture of experts that drops tokens, recomputed, clipped and resumed",
    .topologies = {
        "accum=auto,mem=2560K",
        "dp=2,tp=2,sp=1,ep=2,cp=2",
        "accum=auto,mem=1536K,dtype=f16",
        "dp=3,bn=2,zero=3,dtype=f16,cp=2",
        "dp=4,accum=3,zero=2,ep=4,shard=2,save=async,fault=delay",
        "dp=2,pp=2,accum=3,schedule=afab,eager=4K,zero=2,ep=2,cp=2",
        "dp=4,tp=2,bn=2,accum=2,sp=1,zero=1,ep=4,shard=2,save=sync",
        "dp=2,pp=2,tp=2,accum=4,schedule=interleaved,sp=1,zero=3,ep=2",
        "dp=4,tp=2,accum=3,sp=1,zero=3,dtype=f16,ep=2,shard=2,save=async,fault=delay",
        "dp=4,bn=0+2/1+3,accum=2,eager=4K,zero=3,ep=2,cp=2,shard=2,save=async,fault=kill",
    });
