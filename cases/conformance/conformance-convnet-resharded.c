#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_IMAGES | RK_WITH_RESHARDING | RK_WITH_RING, .name = "conformance-convnet-resharded",
    .summary = "A convolutional network on the ring engine, which resumes on another layout",
    .topologies = {
        "accum=3",
        "dtype=f16",
        "accum=auto,mem=2560K",
        "dp=4,pp=2,accum=4,zero=3,dtype=f16,shard=2",
        "dp=2,pp=3,accum=3,schedule=afab,eager=4K,zero=3",
        "dp=2,pp=2,dev=2,accum=2,schedule=interleaved,zero=2",
        "dp=2,accum=2,zero=2,cp=3,save=async,fault=kill,restart=1",
        "dp=4,pp=2,accum=3,zero=3,save=async,fault=signal,restart=1",
        "dp=2,pp=2,dev=2,accum=2,zero=2,dtype=f16,save=sync,fault=kill,restart=1",
        "dp=4,pp=2,accum=4,schedule=interleaved,zero=2,shard=2,save=async,fault=delay",
    });
