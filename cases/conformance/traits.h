// What a conformance case's training has, whatever its seed and its topology. Every case also has
// dropout, a tied weight, and replicas whose initial weights differ.
#pragma once

typedef enum {
    // The model is a transformer of real numbers under the squared error, unless it takes:
    RK_WITH_TOKENS = 1 << 0, // and has cross entropy, with ignored targets and label smoothing
    RK_WITH_IMAGES = 1 << 1, // and is convolutional

    RK_WITH_MIXTURE = 1 << 2,  // of experts, with an auxiliary loss and a routing bias
    RK_WITH_CAPACITY = 1 << 3, // which makes the mixture drop tokens
    RK_WITH_BATCHNORM =
        1 << 4,              // a synchronized layer, where the topology allows it, and a local one
    RK_WITH_UNUSED = 1 << 5, // parameters that some ranks, steps or all of them leave out
    RK_WITH_FROZEN = 1 << 6, // a frozen layer
    RK_WITH_RECOMPUTING = 1 << 7, // of activations

    RK_WITH_ADAMW = 1 << 8, // in place of SGD
    RK_WITH_CLIPPING =
        1 << 9,             // which would hide a wrong factor on all gradients, so some have none
    RK_WITH_RING = 1 << 10, // a pipeline runs on the ring engine, so the model has no skips
    RK_WITH_ALL_TO_ALL = 1 << 11, // for context parallelism, in place of a ring
    RK_WITH_SAMPLER = 1 << 12,    // through two epochs, each with a short last batch
    RK_WITH_RESUME = 1 << 13,     // from a checkpoint, in a new trainer, and then in the same one
    RK_WITH_RESHARDING = 1 << 14, // which resumes on another layout of the ranks

    // A third kind of model, of real numbers, with what the other two are too regular to have.
    RK_WITH_IRREGULARITIES = 1 << 15,
} rk_traits;
