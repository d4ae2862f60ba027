#include "harness/check/check.h"

void rk_evidence_close(rk_evidence *evidence) {
    rk_record_close(&evidence->job);
    rk_record_close(&evidence->reference);
    for (int i = 0; i < RK_NOISY_RUNS; i++)
        rk_record_close(&evidence->noisy[i]);
}

rk_status rk_examine(const rk_evidence *evidence, rk_examination *result, rk_error *error) {
    *result = (rk_examination){0};
    if (rk_check_mismatch(&evidence->job, &result->finding, error) != RK_OK)
        return error->status;
    rk_check_exits(&evidence->job, &result->finding);
    rk_check_races(&evidence->job, &result->finding);
    if (rk_check_deadlock(&evidence->job, &result->finding, error) != RK_OK)
        return error->status;
    rk_check_leaks(&evidence->job, &result->finding);
    if (rk_check_tensors(evidence, result, error) != RK_OK)
        return error->status;
    rk_check_launcher(&evidence->job, &result->finding);
    return RK_OK;
}
