#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(RK_WITH_IMAGES | RK_WITH_BATCHNORM | RK_WITH_ADAMW | RK_WITH_CLIPPING |
                       RK_WITH_RESUME | RK_WITH_RECOMPUTING | RK_WITH_SAMPLER | RK_WITH_FROZEN |
                       RK_WITH_UNUSED,
                   .name = "conformance-convnet",
                   .summary = "A convolutional network with batch statistics and unused parameters",
                   .topologies = {
                       "dev=2,dtype=bf16",
                       "pp=2,accum=2,cp=3",
                       "accum=2,dtype=bf16",
                       "tp=3,save=async,fault=delay",
                       "accum=auto,mem=1536K,dtype=f16",
                       "dp=4,dev=2,accum=3,zero=1,shard=2",
                       "dev=2,accum=auto,mem=1536K,dtype=f16",
                       "dp=4,pp=2,bn=2,accum=2,zero=1,shard=2",
                       "accum=auto,mem=1536K,save=sync,fault=signal",
                       "dp=4,bn=1,accum=auto,mem=1536K,zero=1,shard=2",
                   });
