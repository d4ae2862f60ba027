// Vectorised loops. They fuse no multiplication with an addition, and the order of every sum is
// spelled out, so each instruction set gives the same bits.
#pragma once

// A function that is compiled twice. The loader picks the version for the processor. It must be
// static: compilers disagree on what other files call it.
#if defined(__x86_64__) && defined(__GLIBC__)
#define RK_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define RK_VECTORIZED
#endif

// A helper of such functions, which becomes part of each version.
#define RK_INLINED static inline __attribute__((always_inline))

// A loop whose rounds are independent. One that calls the C library stays scalar, as it should.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
#define RK_FOR_LANES(i, count) _Pragma("omp simd") for (int64_t i = 0; i < (count); i++)

// A loop that is written out, so that the arrays which it indexes can stay in registers.
#define RK_FOR_UNROLLED(i, count, step)                                                            \
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < (count); i += (step))
