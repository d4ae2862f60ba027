#include "runtime/comm/mpi/reductions.h"

#include "runtime/device/arithmetic.h"

static void fold_in(rk_half_format format, rk_reduction how, const uint16_t *terms,
                    uint16_t *totals, int count) {
    for (int i = 0; i < count; i++)
        totals[i] =
            rk_round_to_half(format, rk_reduction_step(how, rk_half_value(format, totals[i]),
                                                       rk_half_value(format, terms[i])));
}

// MPI passes its callbacks nothing of ours, so each needs a function of its own.
#define DEFINE_REDUCTION(name, format, how)                                                        \
    static void name(void *terms, void *totals, int *count, MPI_Datatype *type) {                  \
        (void)type;                                                                                \
        fold_in(format, how, terms, totals, *count);                                               \
    }
// NOLINTBEGIN(readability-non-const-parameter): the signature is MPI's
DEFINE_REDUCTION(sum_bf16, RK_BF16_FRACTION, RK_SUM)
DEFINE_REDUCTION(max_bf16, RK_BF16_FRACTION, RK_MAX)
DEFINE_REDUCTION(min_bf16, RK_BF16_FRACTION, RK_MIN)
DEFINE_REDUCTION(sum_f16, RK_F16_FRACTION, RK_SUM)
DEFINE_REDUCTION(max_f16, RK_F16_FRACTION, RK_MAX)
DEFINE_REDUCTION(min_f16, RK_F16_FRACTION, RK_MIN)
// NOLINTEND(readability-non-const-parameter)

MPI_User_function *rk_half_reduction(rk_dtype dtype, rk_reduction how) {
    static MPI_User_function *const functions[RK_DTYPES][RK_MIN + 1] = {
        [RK_BF16] = {[RK_SUM] = sum_bf16, [RK_MAX] = max_bf16, [RK_MIN] = min_bf16},
        [RK_F16] = {[RK_SUM] = sum_f16, [RK_MAX] = max_f16, [RK_MIN] = min_f16},
    };
    return functions[dtype][how];
}
