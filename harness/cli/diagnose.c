#include "harness/cli/diagnosis_output.h"
#include "harness/cli/subcommand.h"
#include "harness/diagnose/inputs.h"
#include "harness/diagnose/snapshot_checks.h"

static rk_status diagnose(const rk_options *options, rk_exit_code *code, rk_error *error) {
    rk_snapshot snapshot;
    rk_diagnosis diagnosis = {0};
    rk_status status =
        rk_read_inputs(options->operands.items, options->operands.count, &snapshot, error);
    if (status == RK_OK)
        status = rk_diagnose(&snapshot, &diagnosis, error);
    if (status == RK_OK)
        (options->given & RK_OPTION_JSON ? rk_print_diagnosis_json
                                         : rk_print_diagnosis)(&snapshot, &diagnosis);
    *code = diagnosis.finding.kind == RK_NO_FINDING ? RK_EXIT_AS_EXPECTED : RK_EXIT_FAILED;
    rk_diagnosis_close(&diagnosis);
    rk_snapshot_close(&snapshot);
    return status;
}

const rk_command rk_diagnose_command = {
    .name = "diagnose",
    .operands = "DIR",
    .summary = "Explain a hang from PyTorch's Flight Recorder dumps",
    .description = "Reads each rank's dump, pickle or JSON, from gloo or NCCL. Names the first "
                   "mismatch or who waits\n"
                   "for whom, and says what the dumps could not show. Exits 1 on a finding.",
    .examples = "  rankle diagnose dumps\n"
                "  rankle diagnose dumps --json\n",
    .options = RK_OPTION_JSON,
    .run = diagnose,
};
