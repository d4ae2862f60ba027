#include "harness/exec/reference.h"

#include <math.h>
#include <stdio.h>

#include "harness/exec/likeness.h"

// So far beyond the tolerance that two noisy runs measured, two more would change nothing.
#define HOPELESS_RATIO 30

void rk_references_close(rk_references *references) {
    for (int i = 0; i < RK_LENGTH(references->runs); i++)
        rk_transcript_close(&references->runs[i]);
    *references = (rk_references){0};
}

static rk_status make_runs(const rk_comparison_request *request, int count, rk_error *error) {
    rk_references *references = request->references;
    for (; references->count < count; references->count++) {
        rk_command_job job = request->job;
        job.noise_seed = references->count;
        job.reference_steps = references->steps;
        job.world_size = 1;
        job.logs =
            job.noise_seed ? rk_path_of("%s-noise-%d", job.logs.text, job.noise_seed) : job.logs;
        // One rank has all the ranks' work, and may wait for a peer that it lacks.
        if (job.timeout == 0)
            job.timeout = ceil(60 + 4 * request->job.world_size * request->transcript->seconds);
        rk_transcript *run = &references->runs[references->count];
        rk_transcript_close(run);
        if (rk_run_command_job(&job, run, error) != RK_OK)
            return error->status;
    }
    return RK_OK;
}

#define SAY(caveat, ...) snprintf(caveat, RK_MESSAGE_SIZE, __VA_ARGS__)

static bool ended_well(const rk_transcript *run, char *caveat) {
    rk_job_record record;
    rk_finding trouble = {0};
    rk_error ignored;
    if (rk_transcribe(run, 0, &record, &ignored) == RK_OK)
        rk_check_exits(&record, &trouble);
    rk_record_close(&record);
    if (trouble.kind != RK_NO_FINDING)
        SAY(caveat, "the command fails on one rank (%.200s)", trouble.message);
    return trouble.kind == RK_NO_FINDING;
}

// The steps that can be compared.
static int fair_steps(const rk_comparison_request *request, char *caveat) {
    const rk_transcript *exact = &request->references->runs[0];
    if (!ended_well(exact, caveat))
        return 0;
    const char *reason = rk_reason_against(&exact->ranks[0], RK_CHECK_REFERENCE);
    int steps = reason ? 0 : rk_like_steps(request->transcript, exact, &reason);
    if (steps > 0 && reason)
        SAY(caveat, "from step %d on, %s", steps, reason);
    else if (reason)
        SAY(caveat, "%s", reason);
    return steps;
}

static rk_status gather(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                        rk_error *error) {
    const rk_references *references = request->references;
    rk_status status = rk_transcribe(request->transcript, steps, &evidence->job, error);
    for (int i = 0; status == RK_OK && i < references->count; i++)
        status = rk_transcribe(&references->runs[i], steps,
                               i ? &evidence->noisy[i - 1] : &evidence->reference, error);
    return status;
}

// False, with the reason, if the references give no tolerance.
static bool try_comparing(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                          rk_examination *examination, char *caveat) {
    for (int i = 1; i < request->references->count; i++)
        if (!ended_well(&request->references->runs[i], caveat))
            return false;
    rk_error error;
    if (gather(request, steps, evidence, &error) == RK_OK &&
        rk_examine(evidence, examination, &error) == RK_OK)
        return true;
    SAY(caveat, "%s", error.message);
    return false;
}

// Noise only widens a tolerance, so it is measured only while a difference still stands.
static rk_status compare(const rk_comparison_request *request, int steps, rk_evidence *evidence,
                         char *caveat, rk_error *error) {
    for (;;) {
        int count = request->references->count;
        rk_evidence fuller = {0};
        rk_examination examination;
        if (!try_comparing(request, steps, &fuller, &examination, caveat)) {
            rk_evidence_close(&fuller);
            return RK_OK;
        }
        if (examination.finding.kind == RK_NO_FINDING || count > RK_NOISY_COMMAND_RUNS ||
            (count > 1 && examination.worst_ratio > HOPELESS_RATIO)) {
            if (examination.compared == 0 && examination.finding.kind == RK_NO_FINDING)
                SAY(caveat, "rounding noise would hide an error of 0.1%% in every parameter");
            rk_evidence_close(evidence);
            *evidence = fuller;
            return RK_OK;
        }
        rk_evidence_close(&fuller);
        if (make_runs(request, count + 2, error) != RK_OK)
            return error->status;
    }
}

rk_status rk_add_references(const rk_comparison_request *request, rk_evidence *evidence,
                            char caveat[RK_MESSAGE_SIZE], rk_error *error) {
    rk_references *references = request->references;
    int steps = rk_sampled_steps(request->transcript);
    if (steps == 0) {
        SAY(caveat, "not every rank has an optimizer that took a step");
        return RK_OK;
    }
    if (references->words != request->job.words || references->steps != steps) {
        rk_references_close(references);
        *references = (rk_references){.words = request->job.words, .steps = steps};
    }
    if (make_runs(request, 1, error) != RK_OK)
        return error->status;
    steps = fair_steps(request, caveat);
    return steps > 0 ? compare(request, steps, evidence, caveat, error) : RK_OK;
}
