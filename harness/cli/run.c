#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/cli/run_settings.h"
#include "harness/run/database.h"
#include "reports/formats/formats.h"
#include "reports/installed.h"
#include "reports/store/load.h"
#include "reports/warnings.h"
#include "runtime/base/clock.h"

typedef struct {
    rk_recording recording;
    rk_summary_row *rows; // one a pairing, plan after plan
    rk_terminal progress;
    bool json;
    bool has_coverage; // whether any result says which checks applied
} run_state;

static void erase_progress(const run_state *run) {
    if (run->progress.interactive && !run->json)
        fputs("\r\033[K", stderr);
    fflush(stderr);
}

// One line, redrawn.
static void draw_progress(const run_state *run, int64_t done, int64_t total) {
    enum { BAR = 20 };
    const rk_tally *tally = &run->recording.tally;
    int filled = (int)(BAR * done / total);
    fprintf(stderr, "\r[%.*s%*s] %" PRId64 "/%" PRId64 "%s\033[K", filled,
            "====================", BAR - filled, "", done, total,
            tally->failed + tally->errors
                ? rk_label_of(", %s%" PRId64 " failed%s", run->progress.red,
                              tally->failed + tally->errors, run->progress.plain)
                      .text
                : "");
    fflush(stderr);
}

static void log_progress(const run_state *run, const rk_result *result, int64_t done,
                         int64_t total) {
    const char *kind = rk_result_finding_kind(result);
    if (!kind)
        kind = rk_warning_kind(json_array_get(result->warnings, 0));
    rk_label platform = run->recording.matrix->plans.count > 1
                            ? rk_label_of(" %s/%s", result->backend, result->device)
                            : (rk_label){""};
    fprintf(stderr, "[%" PRId64 "/%" PRId64 "] %s %s %s %s%s seed %" PRId64 "%s%s (%.1f ms)\n",
            done, total, result->verdict, result->case_name, result->variant, result->topology,
            platform.text, result->seed, kind ? ": " : "", kind ? kind : "", 1e3 * result->seconds);
}

// With the end of the plans, the end of the rows.
static int first_row_of(const rk_matrix *matrix, const rk_plan *plan) {
    int row = 0;
    for (const rk_plan *earlier = matrix->plans.items; earlier < plan; earlier++)
        row += earlier->pairings.count;
    return row;
}

static void announce(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result) {
    run_state *run = user;
    const rk_matrix *matrix = run->recording.matrix;
    int64_t done = rk_tally_total(&run->recording.tally);
    rk_summary_add(&run->rows[first_row_of(matrix, plan) + (cell.pairing - plan->pairings.items)],
                   result);
    run->has_coverage = run->has_coverage || result->checked || result->not_checked;
    if (run->json)
        rk_print_json_line(stdout, rk_result_json(result));
    else if (run->progress.interactive)
        draw_progress(run, done, matrix->samples);
    else
        log_progress(run, result, done, matrix->samples);
}

// The samples of a cell come together only in the database.
static rk_status print_stored_cells(const rk_terminal *terminal, const rk_recording *recording,
                                    rk_error *error) {
    rk_store store;
    rk_report report = {0};
    bool loaded = rk_store_open(&store, recording->database, RK_STORE_READ) &&
                  rk_report_open(&report, &store, recording->run_id, RK_NO_BASELINE);
    if (loaded && rk_print_coverage(terminal, &report, ""))
        fputc('\n', terminal->stream);
    if (loaded && rk_print_warnings(terminal, &report, ""))
        fputc('\n', terminal->stream);
    if (loaded && report.comparison.counts[RK_FLAKY]) {
        rk_print_section(terminal, &report, RK_FLAKY);
        fputc('\n', terminal->stream);
    }
    rk_report_close(&report);
    rk_store_close(&store);
    return loaded ? RK_OK : rk_store_problem(&store, error);
}

static rk_status print_ending(const run_state *run, double seconds, rk_error *error) {
    const rk_recording *recording = &run->recording;
    const rk_matrix *matrix = recording->matrix;
    rk_terminal terminal = rk_terminal_for(run->json ? stderr : stdout);
    RK_EACH(plan, matrix->plans) {
        if (run->json || rk_plan_size(plan) == 0)
            continue;
        if (strcmp(plan->device, RK_VIRTUAL_DEVICE) == 0)
            printf("%s== %s on virtual GPUs%s\n", terminal.bold, plan->backend, terminal.plain);
        else if (matrix->plans.count > 1)
            printf("%s== %s on %s%s\n", terminal.bold, plan->backend, plan->device, terminal.plain);
        rk_print_summary(&terminal, run->rows + first_row_of(matrix, plan), plan->pairings.count,
                         rk_invocation_of(&recording->settings, plan));
    }
    if ((matrix->repeats > 1 || run->has_coverage || recording->tally.warned) &&
        print_stored_cells(&terminal, recording, error) != RK_OK)
        return error->status;
    rk_print_tally(&terminal, &recording->tally, matrix->repeats > 1 ? "sample" : "cell");
    fprintf(terminal.stream, "%s in %.2f s, stored as %srun %" PRId64 " of %s\n",
            recording->used_stand_ins ? " on stand-ins for GPUs" : "", seconds,
            matrix->shard.count > 1
                ? rk_label_of("shard %d/%d in ", matrix->shard.number, matrix->shard.count).text
                : "",
            recording->run_id, recording->database);
    return RK_OK;
}

static rk_status print_answers(const run_state *run, double seconds, rk_error *error) {
    const rk_recording *recording = &run->recording;
    rk_terminal terminal = rk_terminal_for(run->json ? stderr : stdout);
    rk_store store;
    rk_run stored = {0};
    bool loaded = rk_store_open(&store, recording->database, RK_STORE_READ) &&
                  rk_store_load_run(&store, recording->run_id, &stored);
    if (loaded) {
        char sentence[RK_SENTENCE_SIZE];
        rk_describe_answers(&stored, sentence, sizeof sentence);
        rk_print_answers(&terminal, &stored);
        fprintf(terminal.stream,
                "\n%s%s.%s\nIt took %.2f s, and is stored as run %" PRId64 " of %s\n",
                terminal.bold, sentence, terminal.plain, seconds, recording->run_id,
                recording->database);
    }
    rk_run_close(&stored);
    rk_store_close(&store);
    return loaded ? RK_OK : rk_store_problem(&store, error);
}

static rk_status run_matrix(const rk_options *options, rk_matrix *matrix, rk_exit_code *code,
                            rk_error *error) {
    run_state run = {
        .recording = {.settings = rk_run_settings_of(options),
                      .matrix = matrix,
                      .database = rk_database_of(options),
                      .announce = announce,
                      .user = &run},
        .rows = calloc(first_row_of(matrix, matrix->plans.items + matrix->plans.count) + 1,
                       sizeof(rk_summary_row)),
        .progress = rk_terminal_for(stderr),
        .json = options->given & RK_OPTION_JSON,
    };
    if (!run.rows)
        return rk_error_no_memory(error);
    run.recording.settings.runner.may_lack = options->matrix && !options->backend &&
                                             !options->device && !(options->given & RK_GPU_OPTIONS);
    rk_summary_row *row = run.rows;
    RK_EACH(plan, matrix->plans)
        RK_EACH(pairing, plan->pairings) {
            row->case_name = pairing->subject->name;
            row->replay = rk_case_replay(pairing->subject);
            row++->topology = pairing->topology_text;
        }
    double start = rk_now();
    rk_status status = rk_record_run(&run.recording, error);
    erase_progress(&run);
    if (status == RK_OK)
        status = options->given & RK_OPTION_INSTALLED ? print_answers(&run, rk_now() - start, error)
                                                      : print_ending(&run, rk_now() - start, error);
    if (status == RK_ABORTED && run.recording.run_id)
        rk_error_set(error, status, "interrupted; %s stored as run %" PRId64 " of %s",
                     rk_count_label(rk_tally_total(&run.recording.tally), "cell").text,
                     run.recording.run_id, run.recording.database);
    *code = rk_exit_code_under(options, &run.recording.tally);
    free(run.rows);
    return status == RK_OK && *code == RK_EXIT_UNAVAILABLE && !run.recording.tally.errors
               ? rk_error_set(error, RK_SYSTEM, "no cell ran")
               : status;
}

static rk_status run(const rk_options *options, rk_exit_code *code, rk_error *error) {
    rk_cell_choice choice;
    rk_status status = rk_choose_cells_by(&choice, options, error);
    rk_options inherited = *options;
    if (inherited.timeout == 0)
        inherited.timeout = choice.last_run.timeout;
    if (status == RK_OK)
        status = run_matrix(&inherited, &choice.matrix, code, error);
    rk_cell_choice_close(&choice);
    return status;
}

const rk_command rk_run_command = {
    .name = "run",
    .operands = "[PATTERN...]",
    .summary = "Run cases across topologies, and store the verdicts",
    .description =
        "Runs both variants of the cases whose name or family matches a pattern. Without one,\n"
        "it takes those in the folders of --cases, or else all that are built in.\n"
        "A cell passes if its bug shows where the case says it does, and nowhere else.",
    .examples = "  rankle run\n"
                "  rankle run 'pipeline-*' --topology pp=4,accum=8 --topology dp=2,pp=2\n"
                "  rankle run --variant fixed --seeds 20 --json\n"
                "  rankle run --matrix ci/full.yaml --shard 2/3 --db shard-2.db\n"
                "  rankle run --cases tests/distributed\n"
                "  rankle run upstream --install\n"
                "  rankle run --installed\n"
                "  rankle run --failed --repeat 10\n",
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGIES | RK_OPTION_VARIANT | RK_OPTION_SEEDS |
               RK_OPTION_MATRIX | RK_OPTION_SHARD | RK_OPTION_LABEL | RK_OPTION_REPEAT |
               RK_OPTION_FAILED | RK_OPTION_FAIL_ON_SKIP | RK_OPTION_JOBS | RK_OPTION_DB |
               RK_OPTION_CASES | RK_OPTION_INSTALL | RK_OPTION_INSTALLED | RK_OPTION_STRICT |
               RK_PROGRAM_OPTIONS,
    .run = run,
};
