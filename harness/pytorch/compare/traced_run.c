#include "harness/pytorch/compare/traced_run.h"

#include <string.h>

#include "harness/check/check.h"
#include "harness/pytorch/exec/virtual_gpus.h"

static rk_status examine(const rk_job_log *log, rk_run_ending *ending, rk_error *error) {
    rk_evidence evidence = {0};
    rk_examination examination = {0};
    rk_status status = rk_job_log_to_record(log, &evidence.job, error);
    if (status == RK_OK)
        status = rk_examine(&evidence, &examination, error);
    rk_evidence_close(&evidence);
    ending->failure = examination.finding;
    ending->could_not_write =
        log->could_not_write && strstr(ending->failure.message, "Permission denied");
    for (int rank = 0; rank < log->world_size && !ending->pytorch.text[0]; rank++)
        ending->pytorch = log->ranks[rank].pytorch;
    if (status != RK_OK || !(log->lost_checks & RK_CHECK_REFERENCE))
        return status;
    const char *reasons = log->gaps.whole[__builtin_ctz(RK_CHECK_REFERENCE)].text;
    return rk_error_set(error, RK_INVALID, "it could not be observed: %.*s",
                        (int)strcspn(reasons, "\n"), reasons);
}

rk_status rk_trace_run(const rk_trace_request *request, rk_trace *trace, rk_run_ending *ending,
                       rk_error *error) {
    rk_label extra =
        rk_label_of("{\"purpose\": \"compare\", \"steps\": %d, \"noise\": %d, \"noise_from\": %d}",
                    request->steps, request->noise, request->noise_from);
    rk_command_job job = request->job;
    job.words = request->command->words;
    job.variables = request->command->variables;
    job.world_size = request->command->world_size;
    job.checks_off = RK_ALL_CHECKS & ~RK_CHECK_COLLECTIVES; // which explains a hang
    job.extra = extra.text;
    job.observer = (rk_observer){rk_trace_receive, trace};
    *ending = (rk_run_ending){0};
    // The two commands take turns, and each would have the fork servers start again.
    bool has_variables = job.variables && job.variables[0];
    if (rk_warm_up(&job, request->job.is_warm && !has_variables, error) != RK_OK)
        return error->status;
    rk_job_log log;
    rk_status status = rk_run_command_job(&job, &log, error);
    if (status == RK_OK && job.virtual_gpus.count)
        status = rk_check_virtual_limits(&log, error);
    if (status == RK_OK)
        status = examine(&log, ending, error);
    rk_job_log_close(&log);
    return status;
}
