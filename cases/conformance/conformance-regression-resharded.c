#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_RESHARDING | RK_WITH_CLIPPING | RK_WITH_UNUSED | RK_WITH_RECOMPUTING | RK_WITH_RING |
        RK_WITH_FROZEN | RK_WITH_ALL_TO_ALL | RK_WITH_ADAMW,
    .name = "conformance-regression-resharded",
    .summary = "A transformer of real numbers, clipped, that resumes on another layout",
    .topologies = {
        "accum=auto,mem=1536K",
        "dev=2,accum=2,eager=4K,cp=3",
        "tp=3,eager=4K,sp=1,zero=1,cp=2",
        "pp=2,tp=2,accum=3,sp=1,zero=1,cp=2",
        "pp=2,accum=4,schedule=afab,eager=4K,dtype=f16",
        "pp=3,dev=2,accum=2,eager=4K,save=sync,fault=delay",
        "dp=4,accum=auto,mem=1536K,zero=1,dtype=f16,shard=2",
        "pp=2,accum=2,schedule=afab,zero=1,cp=3,save=sync,fault=delay",
        "dp=2,dev=2,accum=auto,mem=1536K,zero=1,save=sync,fault=kill,restart=3",
        "dp=2,pp=2,accum=2,schedule=interleaved,zero=1,cp=2,save=sync,fault=signal,restart=1",
    });
