#include <stdlib.h>

#include "harness/cli/choice.h"
#include "harness/cli/explain.h"
#include "harness/cli/recording.h"

enum { LABEL_WIDTH = 11 };

static void print_background(const rk_terminal *terminal, rk_cell cell) {
    const rk_case *subject = cell.pairing->subject;
    printf("%s%s%s\n", terminal->bold, subject->name, terminal->plain);
    rk_print_paragraph(terminal, "", 0, subject->summary);
    putchar('\n');
    rk_print_paragraph(terminal, "Source", LABEL_WIDTH, subject->source);
    rk_print_paragraph(terminal, "Origin", LABEL_WIDTH,
                       subject->origin == RK_GUARD
                           ? "a guard: a rule of working code, which the faulty variant removes"
                           : "reported upstream");
    rk_print_paragraph(terminal, "Runs on", LABEL_WIDTH,
                       "Rankle's own runtime, as a model of the upstream code");
    rk_print_paragraph(terminal, "Mechanism", LABEL_WIDTH, subject->mechanism);
    rk_print_paragraph(terminal, "Fix", LABEL_WIDTH, subject->fix);
    rk_print_paragraph(terminal, "Case", LABEL_WIDTH, rk_case_file(subject));
}

static void print_headline(const rk_terminal *terminal, rk_cell cell, const rk_outcome *outcome) {
    const rk_finding *finding = &outcome->examination.finding;
    printf("\n%sThe %s variant on %s: ", terminal->bold, rk_variant_name(cell.variant),
           cell.pairing->topology_text);
    if (outcome->verdict == RK_VERDICT_SKIP || outcome->verdict == RK_VERDICT_ERROR)
        printf("%s%s", terminal->yellow,
               outcome->verdict == RK_VERDICT_SKIP ? "skipped" : "could not be run");
    else if (finding->kind != RK_NO_FINDING)
        printf("%s%s in step %d", terminal->red, rk_finding_kind_name(finding->kind),
               finding->step);
    else
        printf("%s%s", terminal->green,
               cell.variant == RK_FAULTY && outcome->verdict == RK_VERDICT_PASS
                   ? "the bug stays hidden"
                   : "clean");
    fputs(terminal->plain, stdout);
    if (outcome->verdict == RK_VERDICT_FAIL)
        printf(", %sNOT as documented%s", terminal->red, terminal->plain);
    puts(outcome->verdict == RK_VERDICT_PASS && cell.variant == RK_FAULTY ? ", as documented" : "");
}

static void tell(void *user, rk_cell cell, const rk_evidence *evidence, const rk_outcome *outcome) {
    const rk_terminal *terminal = user;
    if (cell.variant == RK_FAULTY)
        print_background(terminal, cell);
    print_headline(terminal, cell, outcome);
    if (outcome->verdict != RK_VERDICT_PASS)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    if (outcome->verdict == RK_VERDICT_PASS || outcome->verdict == RK_VERDICT_FAIL)
        rk_explain(terminal, &evidence->job, &outcome->examination);
}

static void print_json(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result) {
    (void)user;
    (void)plan;
    (void)cell;
    rk_print_json_line(stdout, rk_result_json(result));
}

static rk_status make_matrix(const rk_options *options, rk_matrix *matrix, rk_error *error) {
    if (options->operands.count != 1)
        return rk_error_set(error, RK_INVALID,
                            "repro takes one case: rankle repro CASE; `rankle list` shows them");
    rk_case_list cases;
    rk_status status = rk_select_cases(options->operands.items, 1, &cases, error);
    if (status == RK_OK && cases.count > 1)
        status = rk_error_set(error, RK_INVALID,
                              "'%s' matches %d cases, such as %s, and repro takes one",
                              options->operands.items[0], cases.count, cases.items[0]->name);
    if (status == RK_OK) {
        rk_selection one = {
            .patterns = options->operands,
            .backends = RK_WORDS_OF(options->backend),
            .devices = RK_WORDS_OF(options->device),
            .topologies = options->topologies.count ? options->topologies
                                                    : RK_WORDS_OF(cases.items[0]->topologies[0]),
            .seeds = {&(rk_seeds){options->seed, 1}, 1, 0},
        };
        status = rk_matrix_add(matrix, &one, &(rk_sieve){0}, error);
        rk_matrix_seal(matrix, RK_WHOLE, 1);
    }
    free(cases.items);
    return status;
}

static rk_status repro(const rk_options *options, rk_exit_code *code, rk_error *error) {
    bool json = options->given & RK_OPTION_JSON;
    rk_terminal terminal = rk_terminal_for(stdout);
    rk_matrix matrix = {0};
    rk_recording recording = {
        .options = options,
        .matrix = &matrix,
        .database = options->db,
        .workers = 1,
        .inspect = json ? NULL : tell,
        .announce = json ? print_json : NULL,
        .user = &terminal,
    };
    rk_status status = make_matrix(options, &matrix, error);
    if (status == RK_OK)
        status = rk_record_run(&recording, error);
    if (status == RK_OK && !json) {
        const rk_plan *plan = &matrix.plans.items[0];
        fputs("\nReplay it with:\n  ", stdout);
        rk_write_replay(stdout, rk_invocation_of(options, plan),
                        plan->pairings.items[0].subject->name,
                        plan->pairings.items[0].topology_text, options->seed);
        putchar('\n');
    }
    *code = rk_exit_code_of(&recording.tally);
    rk_matrix_close(&matrix);
    return status;
}

const rk_command rk_repro_command = {
    .name = "repro",
    .operands = "CASE",
    .summary = "Tell one bug's story, by running it",
    .description = "Runs a case's faulty and fixed variants, and explains what the checks saw.\n"
                   "Without --topology it takes one on which the bug shows.",
    .examples = "  rankle repro pipeline-receive-before-drain\n"
                "  rankle repro syncbn-gathers-on-default-group --topology dp=2\n",
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGY | RK_OPTION_DB,
    .run = repro,
};
