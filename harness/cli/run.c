#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/cli/recording.h"
#include "runtime/base/clock.h"

typedef struct {
    rk_recording recording;
    rk_summary_row *rows; // one a pairing
    rk_terminal progress;
    bool json;
} run_state;

static void erase_progress(const run_state *run) {
    if (run->progress.interactive && !run->json)
        fputs("\r\033[K", stderr);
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
}

static void announce(void *user, rk_cell cell, const rk_result *result) {
    run_state *run = user;
    const rk_plan *plan = run->recording.plan;
    int64_t done = rk_tally_total(&run->recording.tally);
    const char *kind = rk_result_finding_kind(result);
    rk_summary_add(&run->rows[cell.pairing - plan->pairings.items], result);
    if (run->json)
        rk_print_json_line(stdout, rk_result_json(result));
    else if (run->progress.interactive)
        draw_progress(run, done, rk_plan_size(plan));
    else
        fprintf(stderr, "[%" PRId64 "/%" PRId64 "] %s %s %s %s seed %" PRId64 "%s%s (%.1f ms)\n",
                done, rk_plan_size(plan), result->verdict, result->case_name, result->variant,
                result->topology, result->seed, kind ? ": " : "", kind ? kind : "",
                1e3 * result->seconds);
}

static rk_status make_plan(const rk_options *options, rk_plan *plan, rk_error *error) {
    *plan = rk_new_plan(options->seed);
    if (options->seeds)
        plan->seeds = (int)options->seeds;
    if (options->variant) {
        plan->variants[0] =
            strcmp(options->variant, rk_variant_name(RK_FAULTY)) == 0 ? RK_FAULTY : RK_FIXED;
        plan->variant_count = 1;
    }
    rk_case_list cases;
    rk_status status =
        rk_select_cases(options->operands.items, options->operands.count, &cases, error);
    for (int i = 0; status == RK_OK && i < cases.count; i++)
        status = rk_plan_add(plan, cases.items[i], options->topologies.items,
                             options->topologies.count, error);
    free(cases.items);
    return status;
}

static void print_ending(const run_state *run, double seconds) {
    const rk_recording *recording = &run->recording;
    rk_terminal terminal = rk_terminal_for(run->json ? stderr : stdout);
    if (!run->json)
        rk_print_summary(&terminal, run->rows, recording->plan->pairings.count,
                         rk_invocation_of(recording->options));
    rk_print_tally(&terminal, &recording->tally);
    if (strcmp(recording->device, RK_STAND_IN_DEVICE) == 0)
        fputs(" on stand-ins for GPUs", terminal.stream);
    fprintf(terminal.stream, " in %.2f s, stored as run %" PRId64 " of %s\n", seconds,
            recording->run_id, recording->database);
}

static rk_status run_plan(const rk_options *options, rk_plan *plan, rk_exit_code *code,
                          rk_error *error) {
    run_state run = {
        .recording = {.options = options,
                      .plan = plan,
                      .database = options->db ? options->db : "rankle.db",
                      .workers = (int)options->jobs,
                      .announce = announce,
                      .user = &run},
        .rows = calloc(plan->pairings.count + 1, sizeof(rk_summary_row)),
        .progress = rk_terminal_for(stderr),
        .json = options->given & RK_OPTION_JSON,
    };
    if (!run.rows)
        return rk_error_no_memory(error);
    for (int i = 0; i < plan->pairings.count; i++) {
        run.rows[i].case_name = plan->pairings.items[i].subject->name;
        run.rows[i].topology = plan->pairings.items[i].topology_text;
    }
    double start = rk_now();
    rk_status status = rk_record_run(&run.recording, error);
    erase_progress(&run);
    if (status == RK_OK)
        print_ending(&run, rk_now() - start);
    if (status == RK_ABORTED && run.recording.run_id)
        rk_error_set(error, status, "interrupted; %s stored as run %" PRId64 " of %s",
                     rk_count_label(rk_tally_total(&run.recording.tally), "cell").text,
                     run.recording.run_id, run.recording.database);
    *code = rk_exit_code_of(&run.recording.tally);
    free(run.rows);
    return status == RK_OK && *code == RK_EXIT_UNAVAILABLE
               ? rk_error_set(error, RK_SYSTEM, "no cell ran")
               : status;
}

static rk_status run(const rk_options *options, rk_exit_code *code, rk_error *error) {
    rk_plan plan;
    rk_status status = make_plan(options, &plan, error);
    if (status == RK_OK)
        status = run_plan(options, &plan, code, error);
    rk_plan_close(&plan);
    return status;
}

const rk_command rk_run_command = {
    .name = "run",
    .operands = "[PATTERN...]",
    .summary = "Run cases across topologies, and store the verdicts",
    .description = "Runs both variants of the cases whose name or family matches a pattern, or of "
                   "all of them.\n"
                   "A cell passes if its bug shows where the case says it does, and nowhere else.",
    .examples = "  rankle run\n"
                "  rankle run 'pipeline-*' --topology pp=4,accum=8 --topology dp=2,pp=2\n"
                "  rankle run --variant fixed --seeds 20 --json\n",
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGIES | RK_OPTION_VARIANT | RK_OPTION_SEEDS |
               RK_OPTION_JOBS | RK_OPTION_DB,
    .run = run,
};
