#include "harness/check/check.h"

void rk_evidence_close(rk_evidence *evidence) {
    rk_record_close(&evidence->job);
    rk_record_close(&evidence->reference);
    for (int i = 0; i < RK_NOISY_RUNS; i++)
        rk_record_close(&evidence->noisy[i]);
}

static void take_agreement(const rk_agreement *agreement, rk_examination *result) {
    result->compared = agreement->compared;
    result->unchecked = agreement->unchecked;
    result->resolution = agreement->resolution;
    result->first_unchecked = agreement->first_unchecked;
    result->worst_ratio = agreement->worst_ratio;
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
    const rk_finding *own = evidence->job.alarms ? &evidence->job.alarms->finding : NULL;
    if (own && own->kind != RK_NO_FINDING &&
        rk_finding_claim(&result->finding, own->kind, own->step))
        result->finding = *own;
    if (evidence->job.alarms)
        take_agreement(&evidence->job.alarms->agreement, result);
    rk_check_launcher(&evidence->job, &result->finding);
    return RK_OK;
}
