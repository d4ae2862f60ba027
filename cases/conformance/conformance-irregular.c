#include "cases/conformance/random_training.h"

RK_RANDOM_TRAINING(
    RK_WITH_IRREGULARITIES | RK_WITH_BATCHNORM | RK_WITH_UNUSED | RK_WITH_RESUME |
        RK_WITH_RECOMPUTING | RK_WITH_SAMPLER,
    .name = "conformance-irregular",
    .summary = "Nested skips and blocks, a layer held in evaluation, and an idle tie",
    .topologies = {
        "accum=2,cp=2",
        "dev=3,accum=2",
        "dp=3,tp=2,sp=1",
        "dp=2,pp=2,accum=3,zero=1",
        "pp=3,accum=4,schedule=interleaved,eager=4K",
        "dp=2,pp=4,accum=2",
        "dp=5,bn=3,batch=3",
    });
