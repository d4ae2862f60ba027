#include <string.h>

#include "harness/cli/subcommand.h"
#include "harness/diagnose/flight_recorder/dump_folder.h"
#include "harness/diagnose/snapshot_checks.h"
#include "harness/run/result.h"
#include "reports/escape.h"

static void print_json(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis) {
    json_t *finding = rk_finding_json(&diagnosis->finding);
    json_object_del(finding, "step"); // dumps know no steps
    json_t *missing = json_array();
    RK_EACH(rank, diagnosis->missing)
        json_array_append_new(missing, json_integer(*rank));
    json_t *unseen = json_array();
    for (int i = 0; i < diagnosis->unseen_count; i++)
        json_array_append_new(unseen, rk_json_text(diagnosis->unseen[i]));
    rk_print_json_line(stdout, json_pack("{s:o?, s:i, s:o, s:o}", "finding", finding, "world",
                                         snapshot->ranks.count, "missing_ranks", missing, "unseen",
                                         unseen));
}

// One clause a line.
static void print_finding(const rk_finding *finding) {
    printf("%s: ", rk_finding_kind_name(finding->kind));
    const char *rest = finding->message;
    const char *end = strstr(rest, finding->kind == RK_COLLECTIVE_MISMATCH ? ": " : "; ");
    for (; end; end = strstr(rest, "; ")) {
        rk_write_plainly(stdout, rest, end - rest);
        fputs("\n  ", stdout);
        rest = end + 2;
    }
    rk_write_text(stdout, RK_FOR_TERMINAL, rest);
    putchar('\n');
}

static void print_text(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis) {
    int64_t operations = 0;
    RK_EACH(rank, snapshot->ranks)
        operations += rank->entries.count;
    printf("Read %d of %s: %s in %s.\n\n", snapshot->ranks.count - diagnosis->missing.count,
           rk_count_label(snapshot->ranks.count, "rank").text,
           rk_count_label(operations, "operation").text,
           rk_count_label(snapshot->groups.count, "group").text);
    if (diagnosis->finding.kind == RK_NO_FINDING)
        puts("No fault found.");
    else
        print_finding(&diagnosis->finding);
    puts("\nNot seen:");
    for (int i = 0; i < diagnosis->unseen_count; i++) {
        fputs("  ", stdout);
        rk_write_text(stdout, RK_FOR_TERMINAL, diagnosis->unseen[i]);
        putchar('\n');
    }
}

static rk_status diagnose(const rk_options *options, rk_exit_code *code, rk_error *error) {
    if (options->operands.count != 1)
        return rk_error_set(error, RK_INVALID,
                            "diagnose takes one folder of dumps: rankle diagnose DIR");
    rk_snapshot snapshot;
    rk_diagnosis diagnosis = {0};
    rk_status status = rk_read_dumps(options->operands.items[0], &snapshot, error);
    if (status == RK_OK)
        status = rk_diagnose(&snapshot, &diagnosis, error);
    if (status == RK_OK)
        (options->given & RK_OPTION_JSON ? print_json : print_text)(&snapshot, &diagnosis);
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
