#include "harness/cli/diagnosis_output.h"
#include "harness/cli/diagnosis_page.h"
#include "harness/cli/page_destination.h"
#include "harness/cli/subcommand.h"
#include "harness/diagnose/inputs.h"
#include "harness/diagnose/snapshot_checks.h"

// The text comes first, so that a full disk does not cost the answer.
static rk_status deliver(const rk_options *options, const rk_snapshot *snapshot,
                         const rk_diagnosis *diagnosis, rk_error *error) {
    if (options->given & RK_OPTION_JSON)
        rk_print_diagnosis_json(snapshot, diagnosis);
    else
        rk_print_diagnosis(snapshot, diagnosis);
    if (!options->out)
        return RK_OK;
    fflush(stdout);
    rk_status status =
        rk_save_diagnosis_page(options->out, &options->operands, snapshot, diagnosis, error);
    if (status == RK_OK)
        fprintf(stderr, "Wrote %s\n", options->out);
    return status;
}

static rk_status diagnose(const rk_options *options, rk_exit_code *code, rk_error *error) {
    if (options->out && rk_check_page_destination(options->out, &options->operands, error) != RK_OK)
        return error->status;
    rk_snapshot snapshot;
    rk_diagnosis diagnosis = {0};
    rk_status status =
        rk_read_inputs(options->operands.items, options->operands.count, &snapshot, error);
    if (status == RK_OK)
        status = rk_diagnose(&snapshot, &diagnosis, error);
    if (status == RK_OK)
        status = deliver(options, &snapshot, &diagnosis, error);
    *code = diagnosis.finding.kind == RK_NO_FINDING ? RK_EXIT_AS_EXPECTED : RK_EXIT_FAILED;
    rk_diagnosis_close(&diagnosis);
    rk_snapshot_close(&snapshot);
    return status;
}

const rk_command rk_diagnose_command = {
    .name = "diagnose",
    .operands = "PATH...",
    .summary = "Explain a hang from a job's Flight Recorder dumps or logs",
    .description =
        "Each PATH is a folder or a file of one job's Flight Recorder dumps or logs, or - for\n"
        "standard input. Names the suspects with their evidence, and says what could not be seen\n"
        "and which settings would show it next time. Exits 1 on a finding.",
    .examples = "  rankle diagnose dumps\n"
                "  rankle diagnose dumps slurm-4182.out --out hang.html\n"
                "  kubectl logs trainer-0 | rankle diagnose - --json\n",
    .options = RK_OPTION_PAGE_OUT | RK_OPTION_JSON,
    .run = diagnose,
};
