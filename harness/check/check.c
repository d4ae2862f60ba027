#include "harness/check/check.h"

void rk_evidence_close(rk_evidence *evidence) {
    rk_record_close(&evidence->job);
    rk_record_close(&evidence->interrupted);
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

const rk_job_record *rk_examined_job(const rk_evidence *evidence, const rk_examination *result) {
    return result->is_before_restart ? &evidence->interrupted : &evidence->job;
}

rk_label rk_fault_label(const rk_evidence *evidence) {
    static const char *const verbs[] = {
        [RK_KILL] = "killed", [RK_SIGNAL] = "signalled", [RK_DELAY] = "delayed"};
    const rk_job_record *job = &evidence->job;
    int ranks_before = evidence->interrupted.world_size;
    rk_fault_record fault = ranks_before > 0 ? evidence->interrupted.fault : job->fault;
    if (fault.was_missed)
        return rk_label_of("the fault never struck: rank %d has only %s", fault.rank,
                           rk_count_label(fault.point, "such point").text);
    if (fault.kind == RK_NO_FAULT)
        return (rk_label){""};
    rk_label label = rk_label_of("rank %d was %s in step %d (at=%d)", fault.rank, verbs[fault.kind],
                                 fault.step, fault.point);
    if (ranks_before > 0)
        rk_text_append(label.text, sizeof label.text, ", and the job restarted at step %d",
                       job->first_step);
    if (ranks_before > 0 && ranks_before != job->world_size)
        rk_text_append(label.text, sizeof label.text, " on %s",
                       rk_count_label(job->world_size, "rank").text);
    return label;
}

static rk_status examine_attempt(const rk_evidence *evidence, const rk_job_record *job,
                                 rk_examination *result, rk_error *error) {
    if (rk_check_mismatch(job, &result->finding, error) != RK_OK)
        return error->status;
    rk_check_exits(job, &result->finding);
    rk_check_races(job, &result->finding);
    if (rk_check_deadlock(job, &result->finding, error) != RK_OK)
        return error->status;
    rk_check_leaks(job, &result->finding);
    if (job == &evidence->job && rk_check_samples(evidence, &result->finding, error) != RK_OK)
        return error->status;
    return rk_check_tensors(evidence, job, result, error);
}

rk_status rk_examine(const rk_evidence *evidence, rk_examination *result, rk_error *error) {
    *result = (rk_examination){0};
    if (evidence->interrupted.world_size > 0 &&
        examine_attempt(evidence, &evidence->interrupted, result, error) != RK_OK)
        return error->status;
    result->is_before_restart = result->finding.kind != RK_NO_FINDING;
    if (!result->is_before_restart &&
        examine_attempt(evidence, &evidence->job, result, error) != RK_OK)
        return error->status;
    rk_label fault = rk_fault_label(evidence);
    if (result->finding.kind != RK_NO_FINDING && fault.text[0])
        rk_finding_say(&result->finding, "; %s", fault.text);
    const rk_finding *own = evidence->job.alarms ? &evidence->job.alarms->finding : NULL;
    if (own && own->kind != RK_NO_FINDING &&
        rk_finding_claim(&result->finding, own->kind, own->step))
        result->finding = *own;
    if (evidence->job.alarms)
        take_agreement(&evidence->job.alarms->agreement, result);
    rk_check_launcher(&evidence->job, &result->finding);
    return RK_OK;
}
