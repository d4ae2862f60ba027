#include "harness/pytorch/exec/reference.h"

#include <math.h>
#include <string.h>

#include "harness/pytorch/exec/comparability.h"

// So far beyond the tolerance that two noisy runs measured, two more would change nothing.
#define HOPELESS_RATIO 30

void rk_references_close(rk_references *references) {
    for (int i = 0; i < RK_LENGTH(references->runs); i++)
        rk_job_log_close(&references->runs[i]);
    *references = (rk_references){0};
}

static rk_status make_runs(const rk_comparison_request *request, int count, rk_error *error) {
    rk_references *references = request->references;
    for (; references->count < count; references->count++) {
        rk_command_job job = request->job;
        job.noise_seed = references->count;
        job.extra_steps = references->steps;
        job.world_size = 1;
        if (job.noise_seed)
            job.outputs = rk_path_of("%s-noise-%d", request->job.outputs.text, job.noise_seed);
        // One rank has all the ranks' work, and may wait for a peer that it lacks.
        if (job.timeout == 0)
            job.timeout = ceil(60 + 4 * request->job.world_size * request->log->seconds);
        rk_job_log *run = &references->runs[references->count];
        rk_job_log_close(run);
        if (rk_run_command_job(&job, run, error) != RK_OK)
            return error->status;
    }
    return RK_OK;
}

// Why a run has sampled fewer steps than it was asked for.
static void explain_early_end(const rk_job_log *run, rk_gaps *gaps) {
    rk_job_record record;
    rk_finding trouble = {0};
    rk_error ignored;
    if (rk_job_log_to_record(run, 0, &record, &ignored) == RK_OK)
        rk_check_exits(&record, &trouble);
    rk_record_close(&record);
    rk_add_gaps(gaps, RK_CHECK_REFERENCE, &run->gaps, NULL);
    if (trouble.kind != RK_NO_FINDING)
        rk_rule_out(gaps, RK_CHECK_REFERENCE, "the command fails on one rank%s (%s)",
                    run->could_not_write && strstr(trouble.message, "ermission")
                        ? ", where Landlock lets it write nothing"
                        : "",
                    trouble.message);
    else if (!run->lost_checks)
        rk_rule_out(gaps, RK_CHECK_REFERENCE, "one rank takes fewer steps");
}

// The steps that can be compared. Those before a failure can, as when a job cannot save.
static int fair_steps(const rk_comparison_request *request, rk_gaps *gaps) {
    const rk_job_log *exact = &request->references->runs[0];
    rk_gaps next = {0}; // against the first step that cannot
    int steps = rk_comparable_steps(request->log, exact, &next);
    if (!(rk_applied_checks(&exact->gaps) & RK_CHECK_REFERENCE)) {
        rk_add_gaps(&next, RK_CHECK_REFERENCE, &exact->gaps, NULL);
        steps = 0;
    }
    if (steps == rk_sampled_steps(exact) && steps < request->references->steps)
        explain_early_end(exact, &next);
    rk_label context = rk_label_of("from step %d on", steps);
    rk_add_gaps(gaps, RK_CHECK_REFERENCE, &next, steps > 0 ? context.text : NULL);
    return steps;
}

// How an extra run ended, after the steps that are compared, is no evidence.
static rk_status record_samples(const rk_job_log *run, int steps, rk_job_record *record,
                                rk_error *error) {
    static const rk_exit_event ended_well = {0};
    if (rk_job_log_to_record(run, steps, record, error) != RK_OK)
        return error->status;
    record->interruption = (rk_interruption){0};
    record->ranks[0].exit = &ended_well;
    record->ranks[0].failure = NULL;
    return RK_OK;
}

static rk_status gather(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                        rk_error *error) {
    const rk_references *references = request->references;
    rk_status status = rk_job_log_to_record(request->log, steps, &evidence->job, error);
    for (int i = 0; status == RK_OK && i < references->count; i++)
        status = record_samples(&references->runs[i], steps,
                                i ? &evidence->noisy[i - 1] : &evidence->reference, error);
    return status;
}

// False, with the reason among the gaps, if the references give no tolerance.
static bool try_comparing(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                          rk_examination *examination, rk_gaps *gaps) {
    for (int i = 1; i < request->references->count; i++) {
        const rk_job_log *noisy = &request->references->runs[i];
        if (rk_sampled_steps(noisy) < steps || (noisy->lost_checks & RK_CHECK_REFERENCE)) {
            explain_early_end(noisy, gaps);
            return false;
        }
    }
    rk_error error;
    if (gather(request, steps, evidence, &error) == RK_OK &&
        rk_examine(evidence, examination, &error) == RK_OK)
        return true;
    rk_rule_out(gaps, RK_CHECK_REFERENCE, "%s", error.message);
    return false;
}

// Agreement says little where an error could not have shown.
static void weigh_agreement(const rk_comparison_request *request, int steps,
                            const rk_examination *examination, rk_gaps *gaps) {
    if (examination->compared == 0)
        rk_rule_out(gaps, RK_CHECK_REFERENCE,
                    "rounding noise would hide an error of 0.1%% in every parameter");
    else if (examination->compared < examination->unchecked)
        rk_leave_out(gaps, RK_CHECK_REFERENCE,
                     "rounding noise would hide an error of 0.1%% in most parameters");
    if (!rk_has_moved(request->log, steps)) {
        rk_rule_out(gaps, RK_CHECK_REFERENCE,
                    "the parameters barely move in the %s that could be compared",
                    rk_count_label(steps, "step").text);
    }
}

// Noise only widens a tolerance, so it is measured only while a difference still stands.
static rk_status compare(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                         rk_gaps *gaps, rk_error *error) {
    for (;;) {
        int count = request->references->count;
        rk_evidence fuller = {0};
        rk_examination examination;
        if (!try_comparing(request, steps, &fuller, &examination, gaps)) {
            rk_evidence_close(&fuller);
            return RK_OK;
        }
        if (examination.finding.kind == RK_NO_FINDING || count > RK_NOISY_COMMAND_RUNS ||
            (count > 1 && examination.worst_ratio > HOPELESS_RATIO)) {
            if (examination.finding.kind == RK_NO_FINDING)
                weigh_agreement(request, steps, &examination, gaps);
            rk_evidence_close(evidence);
            *evidence = fuller;
            return RK_OK;
        }
        rk_evidence_close(&fuller);
        if (make_runs(request, count + 2, error) != RK_OK)
            return error->status;
    }
}

static rk_status run_and_compare(const rk_comparison_request *request, rk_evidence *evidence,
                                 rk_gaps *gaps, int *steps, rk_error *error) {
    rk_references *references = request->references;
    int sampled = rk_sampled_steps(request->log);
    if (references->words != request->job.words || references->steps != sampled) {
        rk_references_close(references);
        *references = (rk_references){.words = request->job.words, .steps = sampled};
    }
    if (make_runs(request, 1, error) != RK_OK)
        return error->status;
    *steps = fair_steps(request, gaps);
    return *steps > 0 ? compare(request, *steps, evidence, gaps, error) : RK_OK;
}

rk_status rk_add_references(const rk_comparison_request *request, rk_evidence *evidence,
                            rk_gaps *gaps, int *steps, rk_error *error) {
    const rk_command_job *job = &request->job;
    bool has_samples = rk_sampled_steps(request->log) > 0;
    rk_status status = RK_OK;
    *steps = 0;
    if (job->checks_off & RK_CHECK_REFERENCE)
        return RK_OK;
    if (job->world_size == 0)
        rk_rule_out(gaps, RK_CHECK_REFERENCE,
                    "a command that starts its own ranks cannot be run on one");
    else if (!(rk_applied_checks(gaps) & RK_CHECK_REFERENCE))
        status = has_samples && job->world_size > 1 ? rk_try_confinement(job, error) : RK_OK;
    else if (!has_samples)
        rk_rule_out(gaps, RK_CHECK_REFERENCE, "the probe sampled no step");
    else
        status = run_and_compare(request, evidence, gaps, steps, error);
    if (status != RK_UNSUPPORTED)
        return status;
    rk_rule_out(gaps, RK_CHECK_REFERENCE,
                "its extra run could change your files, since %s, so it is made only with "
                "--allow-unconfined",
                error->message);
    return RK_OK;
}
