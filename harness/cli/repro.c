#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/cli/case_background.h"
#include "harness/cli/case_lookup.h"
#include "harness/cli/explain.h"
#include "harness/cli/mistake_output.h"
#include "harness/cli/reach_output.h"
#include "harness/cli/run_settings.h"
#include "harness/plan/topology_text.h"
#include "reports/packages.h"

typedef struct {
    rk_terminal terminal;
    rk_catalogue catalogue;
    rk_model_summary model;
} repro_state;

static void print_headline(const rk_terminal *terminal, rk_cell cell, const rk_outcome *outcome) {
    const rk_case_command *command = cell.pairing->subject->command;
    rk_label what = rk_has_faulty_variant(cell.pairing->subject)
                        ? rk_label_of("%s variant", rk_variant_name(cell.variant))
                        : rk_label_of("%s", command ? "command" : "case");
    const rk_finding *warning =
        rk_warning_of_kind(&outcome->warnings, rk_case_warning(cell.pairing->subject));
    printf("\n%sThe %s on %s%s: ", terminal->bold, what.text, cell.pairing->topology_text,
           command && command->virtual_gpus.count ? " with virtual GPUs" : "");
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

static void tell_of_installed(const rk_terminal *terminal, rk_cell cell,
                              const rk_evidence *evidence, const rk_outcome *outcome) {
    const struct {
        const char *color, *words;
    } answers[RK_VERDICTS] = {[RK_VERDICT_PASS] = {terminal->green, "they do not have this bug"},
                              [RK_VERDICT_FAIL] = {terminal->red, "they have this bug"},
                              [RK_VERDICT_SKIP] = {terminal->yellow, "not tried"},
                              [RK_VERDICT_ERROR] = {terminal->yellow, "could not tell"}};
    printf("\n%sThe installed packages on %s: %s%s%s\n", terminal->bold,
           cell.pairing->topology_text, answers[outcome->verdict].color,
           answers[outcome->verdict].words, terminal->plain);
    char *packages = outcome->command.packages ? rk_packages_text(outcome->command.packages) : NULL;
    if (packages)
        rk_print_paragraph(terminal, "", 2, packages);
    free(packages);
    if (outcome->verdict == RK_VERDICT_SKIP || outcome->verdict == RK_VERDICT_ERROR)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    if (outcome->examination.finding.kind != RK_NO_FINDING)
        rk_explain(terminal, &evidence->job, &outcome->examination);
    rk_explain_command(terminal, outcome);
}

static void print_why_hidden(const rk_terminal *terminal, const rk_pairing *pairing) {
    const rk_case_command *command = pairing->subject->command;
    const char *reason = pairing->prediction.why_hidden;
    char sentence[RK_MESSAGE_SIZE];
    if (command)
        snprintf(sentence, sizeof sentence, "It takes %d ranks or more to show.",
                 command->shows_from);
    else if (reason)
        snprintf(sentence, sizeof sentence, "It stays hidden here because %s.", reason);
    if (command || reason)
        rk_print_paragraph(terminal, "", 2, sentence);
}

static void tell(void *user, rk_cell cell, const rk_evidence *evidence, const rk_outcome *outcome) {
    const repro_state *state = user;
    const rk_terminal *terminal = &state->terminal;
    if (cell.variant == RK_FAULTY || !rk_has_faulty_variant(cell.pairing->subject)) {
        rk_print_background(terminal, &state->catalogue, cell.pairing->subject, state->model.text);
        rk_print_mistake(terminal, cell.pairing->subject, &state->model);
    }
    if (rk_is_on_installed(cell.pairing->subject)) {
        tell_of_installed(terminal, cell, evidence, outcome);
        return;
    }
    print_headline(terminal, cell, outcome);
    if (outcome->verdict != RK_VERDICT_PASS && !outcome->lacking)
        rk_print_paragraph(terminal, "", 2, outcome->reason);
    if (outcome->verdict == RK_VERDICT_PASS && cell.variant == RK_FAULTY &&
        !cell.pairing->prediction.shows)
        print_why_hidden(terminal, cell.pairing);
    rk_label fault = rk_fault_label(evidence);
    if (fault.text[0] && !strstr(outcome->examination.finding.message, fault.text) &&
        !strstr(outcome->reason, fault.text))
        rk_print_paragraph(terminal, "", 2, fault.text);
    if (outcome->verdict == RK_VERDICT_PASS || outcome->verdict == RK_VERDICT_FAIL) {
        rk_explain(terminal, rk_examined_job(evidence, &outcome->examination),
                   &outcome->examination);
        rk_print_reach(terminal, evidence, &outcome->examination);
    }
    rk_explain_command(terminal, outcome);
}

static rk_status make_matrix(const rk_options *options, const rk_catalogue *catalogue,
                             rk_matrix *matrix, rk_error *error) {
    const rk_case *subject = rk_chosen_case(options, catalogue, error);
    if (!subject)
        return error->status;
    if ((options->given & RK_OPTION_INSTALLED) && !rk_is_on_installed(subject))
        return rk_error_set(error, RK_INVALID, RK_NOTHING_FOR_INSTALLED ", and %s is none",
                            subject->name);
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

// `setup` may assume a topology that its case can take, so on any other it gets the case's first.
static rk_status summarize_model(const rk_options *options, const rk_matrix *matrix,
                                 rk_model_summary *summary, rk_error *error) {
    enum { MOST_SECONDS = 10 };
    const rk_plan *plan = matrix->plans.items;
    if (!plan || rk_plan_has_commands(plan))
        return RK_OK;
    const rk_pairing *pairing = &plan->pairings.items[0];
    const rk_case *subject = pairing->subject;
    rk_topology topology = pairing->topology;
    if (rk_reason_to_skip((rk_cell){.pairing = pairing, .variant = RK_FAULTY}) &&
        rk_parse_topology(subject->topologies[0], &topology, error) != RK_OK)
        return RK_OK;
    if (topology.batch == 0)
        topology.batch = subject->batch;
    bool is_sooner = options->timeout > 0 && options->timeout < MOST_SECONDS;
    return rk_summarize_model(subject, &topology, options->seed,
                              is_sooner ? options->timeout : MOST_SECONDS, summary, error);
}

static rk_status repro(const rk_options *options, rk_exit_code *code, rk_error *error) {
    bool json = options->given & RK_OPTION_JSON;
    repro_state state = {.terminal = rk_terminal_for(stdout)};
    rk_matrix matrix = {0};
    rk_recording recording = {
        .settings = rk_run_settings_of(options),
        .matrix = &matrix,
        .database = options->db,
        .inspect = json ? NULL : tell,
        .announce = json ? rk_announce_as_json : NULL,
        .user = &state,
    };
    recording.settings.runner.workers = 1;
    rk_status status = rk_open_catalogue(&state.catalogue, options, error);
    if (status == RK_OK)
        status = make_matrix(options, &state.catalogue, &matrix, error);
    if (status == RK_OK && !json)
        status = summarize_model(options, &matrix, &state.model, error);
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
    *code = rk_exit_code_under(options, &recording.tally);
    rk_matrix_close(&matrix);
    rk_catalogue_close(&state.catalogue);
    return status;
}

const rk_command rk_repro_command = {
    .name = "repro",
    .operands = "CASE",
    .summary = "Tell one bug's story, by running it",
    .description =
        "Shows a case's faulty lines beside the right ones, runs both variants, and\n"
        "explains what the checks saw. Without --topology it takes one on which the bug\n"
        "shows. On one that hides the bug, it says why.",
    .examples = "  rankle repro pipeline-receive-before-drain\n"
                "  rankle repro syncbn-gathers-on-default-group --topology dp=2\n",
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGY | RK_OPTION_DB | RK_OPTION_CASES |
               RK_OPTION_INSTALL | RK_OPTION_INSTALLED | RK_OPTION_STRICT | RK_PROGRAM_OPTIONS,
    .run = repro,
};
