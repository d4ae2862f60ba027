// The checks. They see records of jobs, and know nothing of what the jobs were meant to show.
#pragma once

#include "harness/check/finding.h"
#include "harness/check/job_record.h"

// Four draws of rounding noise, each in both directions.
enum { RK_NOISY_RUNS = 8 };

typedef struct {
    rk_job_record job;
    // Optional: another computation of the same tensors, whole and on one rank; and that one again
    // under rounding noise, which is what sets the tolerances.
    rk_job_record reference;
    rk_job_record noisy[RK_NOISY_RUNS];
    rk_dtype dtype; // that the job and the noisy runs compute in; the reference keeps to float32
    // If `job` is a restart, the attempt that an injected fault ended. Otherwise it has no ranks.
    rk_job_record interrupted;
} rk_evidence;

void rk_evidence_close(rk_evidence *evidence);

typedef struct {
    rk_finding finding; // the cause, and none of its consequences
    int compared;       // observations held against the reference
    int unchecked;      // others, whose rounding noise would hide an error of `resolution`
    double resolution;  // a share of a tensor's largest element
    rk_label first_unchecked;
    double worst_ratio;     // the largest error over tolerance
    bool is_before_restart; // whether the finding is in `interrupted`
} rk_examination;

// Fails only if the evidence cannot be judged, as when the reference is not finite.
rk_status rk_examine(const rk_evidence *evidence, rk_examination *result, rk_error *error);

// The record that has the finding, or else the job's last.
const rk_job_record *rk_examined_job(const rk_evidence *evidence, const rk_examination *result);

// "rank 1 was killed in step 2 (at=31), and the job restarted at step 2". Or that the fault
// never struck. Empty for a job without one.
rk_label rk_fault_label(const rk_evidence *evidence);

// The same for all sides of one matched collective, and for a send and its receive.
uint64_t rk_match_id_of(const rk_posted *posted);

// Each of these replaces `*finding` if it sees one that comes before it.

void rk_check_exits(const rk_job_record *job, rk_finding *finding);
void rk_check_races(const rk_job_record *job, rk_finding *finding);
void rk_check_leaks(const rk_job_record *job, rk_finding *finding);
rk_status rk_check_deadlock(const rk_job_record *job, rk_finding *finding, rk_error *error);
rk_status rk_check_mismatch(const rk_job_record *job, rk_finding *finding, rk_error *error);
rk_status rk_check_samples(const rk_evidence *evidence, rk_finding *finding, rk_error *error);
// `job` is either of the evidence's two.
rk_status rk_check_tensors(const rk_evidence *evidence, const rk_job_record *job,
                           rk_examination *result, rk_error *error);

// Comes last. A launcher's failure is the finding if nothing explains it, and says more of a crash.
void rk_check_launcher(const rk_job_record *job, rk_finding *finding);
