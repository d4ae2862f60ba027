#include "harness/case/command_case.h"
#include "harness/cli/case_lookup.h"
#include "harness/cli/explain.h"
#include "harness/cli/run_settings.h"
#include "reports/escape.h"

enum { LABEL_WIDTH = 11 };

static void print_model(const rk_terminal *terminal, const rk_case *subject) {
    rk_print_paragraph(terminal, "Origin", LABEL_WIDTH,
                       subject->origin == RK_GUARD
                           ? "a guard: a rule of working code, which the faulty variant removes"
                           : "reported upstream");
    rk_print_paragraph(terminal, "Runs on", LABEL_WIDTH,
                       "Rankle's own runtime, as a model of the upstream code");
    rk_print_paragraph(terminal, "Mechanism", LABEL_WIDTH, subject->mechanism);
    rk_print_paragraph(terminal, "Fix", LABEL_WIDTH, subject->fix);
}

// On one line, so that it can be pasted.
static void print_words(const rk_terminal *terminal, const char *label, const char *const *words) {
    fprintf(terminal->stream, "%-*s", LABEL_WIDTH, label);
    rk_write_shell_words(terminal->stream, words);
    fputc('\n', terminal->stream);
}

static void print_commands(const rk_terminal *terminal, const rk_case_command *command) {
    rk_print_paragraph(terminal, "Runs on", LABEL_WIDTH,
                       "the real framework, in a process for each rank");
    if (command->faulty)
        print_words(terminal, "Faulty", command->faulty);
    print_words(terminal, command->faulty ? "Fixed" : "Command", command->fixed);
}

static void print_background(const rk_terminal *terminal, const rk_case *subject) {
    printf("%s%s%s\n", terminal->bold, subject->name, terminal->plain);
    rk_print_paragraph(terminal, "", 0, subject->summary);
    putchar('\n');
    if (subject->source[0])
        rk_print_paragraph(terminal, "Source", LABEL_WIDTH, subject->source);
    if (subject->command)
        print_commands(terminal, subject->command);
    else
        print_model(terminal, subject);
    rk_print_paragraph(terminal, "Case", LABEL_WIDTH, rk_locate_case(subject).text);
}

static void print_headline(const rk_terminal *terminal, rk_cell cell, const rk_outcome *outcome) {
    rk_label what = rk_has_faulty_variant(cell.pairing->subject)
                        ? rk_label_of("%s variant", rk_variant_name(cell.variant))
                        : (rk_label){"command"};
    const rk_finding *warning =
        rk_warning_of_kind(&outcome->warnings, rk_case_warning(cell.pairing->subject));
    printf("\n%sThe %s on %s: ", terminal->bold, what.text, cell.pairing->topology_text);
    if (outcome->verdict == RK_VERDICT_SKIP)
        printf("%sskipped", terminal->yellow);
    else if (warning && outcome->examination.finding.kind == RK_NO_FINDING && !outcome->lacking)
        printf("%sthe warning %s in step %d", terminal->yellow, rk_finding_kind_name(warning->kind),
               warning->step);
    else
        rk_print_headline(terminal, outcome,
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
    if (cell.variant == RK_FAULTY || !rk_has_faulty_variant(cell.pairing->subject))
        print_background(terminal, cell.pairing->subject);
    print_headline(terminal, cell, outcome);
    if (outcome->verdict != RK_VERDICT_PASS && !outcome->lacking)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    if (outcome->verdict == RK_VERDICT_PASS || outcome->verdict == RK_VERDICT_FAIL)
        rk_explain(terminal, &evidence->job, &outcome->examination);
    rk_explain_command(terminal, outcome);
}

static rk_status make_matrix(const rk_options *options, const rk_catalogue *catalogue,
                             rk_matrix *matrix, rk_error *error) {
    const rk_case *subject = rk_chosen_case(options, catalogue, error);
    if (!subject)
        return error->status;
    const char *topology = rk_chosen_topology(options, subject);
    rk_selection one = {
        .subject = subject,
        .backends = RK_WORDS_OF(options->backend),
        .devices = RK_WORDS_OF(options->device),
        .topologies = RK_WORDS_OF(topology),
        .seeds = {&(rk_seeds){options->seed, 1}, 1, 0},
    };
    rk_status status = rk_matrix_add(matrix, catalogue, &one, &(rk_cell_filter){0}, error);
    rk_matrix_seal(matrix, RK_WHOLE, 1);
    return status;
}

static rk_status repro(const rk_options *options, rk_exit_code *code, rk_error *error) {
    bool json = options->given & RK_OPTION_JSON;
    rk_terminal terminal = rk_terminal_for(stdout);
    rk_matrix matrix = {0};
    rk_recording recording = {
        .settings = rk_run_settings_of(options),
        .matrix = &matrix,
        .database = options->db,
        .inspect = json ? NULL : tell,
        .announce = json ? rk_announce_as_json : NULL,
        .user = &terminal,
    };
    recording.settings.runner.workers = 1;
    rk_catalogue catalogue;
    rk_status status = rk_open_catalogue(&catalogue, options, error);
    if (status == RK_OK)
        status = make_matrix(options, &catalogue, &matrix, error);
    if (status == RK_OK)
        status = rk_record_run(&recording, error);
    if (status == RK_OK && !json) {
        const rk_plan *plan = &matrix.plans.items[0];
        const rk_pairing *pairing = &plan->pairings.items[0];
        fputs("\nReplay it with:\n  ", stdout);
        rk_write_replay(stdout, rk_invocation_of(&recording.settings, plan), pairing->subject->name,
                        rk_case_replay(pairing->subject), pairing->topology_text, options->seed);
        putchar('\n');
    }
    *code = rk_exit_code_of(&recording.tally);
    rk_matrix_close(&matrix);
    rk_catalogue_close(&catalogue);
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
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGY | RK_OPTION_DB | RK_OPTION_CASES |
               RK_OPTION_INSTALL | RK_OPTION_STRICT | RK_PROGRAM_OPTIONS,
    .run = repro,
};
