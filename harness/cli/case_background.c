#include "harness/cli/case_background.h"

#include <string.h>

#include "harness/cli/case_lookup.h"
#include "harness/plan/plan.h"
#include "harness/plan/topology_text.h"
#include "reports/escape.h"

enum { LABEL_WIDTH = 11 };

static void print_seen_as(const rk_terminal *terminal, const rk_case *subject) {
    if (subject->seen_as && subject->seen_as[0])
        rk_print_paragraph(terminal, "Seen as", LABEL_WIDTH, subject->seen_as);
}

static void print_bug(const rk_terminal *terminal, const rk_case *subject) {
    rk_print_paragraph(terminal, "Origin", LABEL_WIDTH,
                       subject->origin == RK_GUARD
                           ? "a guard: a rule of working code, which the faulty variant removes"
                           : "reported upstream");
    print_seen_as(terminal, subject);
    rk_print_paragraph(terminal, "Mechanism", LABEL_WIDTH, subject->mechanism);
    rk_print_paragraph(terminal, "Fix", LABEL_WIDTH, subject->fix);
}

static void print_runtime_case(const rk_terminal *terminal, const rk_case *subject,
                               const char *model) {
    bool has_bug = rk_has_faulty_variant(subject);
    if (has_bug)
        print_bug(terminal, subject);
    rk_print_paragraph(
        terminal, "Runs on", LABEL_WIDTH,
        has_bug ? "Rankle's own runtime, as a model of the upstream code"
                : "Rankle's own runtime. It has no mistake, and must match the reference.");
    rk_print_paragraph(terminal, "Model", LABEL_WIDTH,
                       model[0] ? model : "not known, since `setup` did not run to its end");
}

// On one line, so that it can be pasted.
static void print_words(const rk_terminal *terminal, const char *label, const char *const *words) {
    fprintf(terminal->stream, "%-*s", LABEL_WIDTH, label);
    rk_write_shell_words(terminal->stream, words);
    fputc('\n', terminal->stream);
}

// Wrapped, since it may be long.
static void print_list(const rk_terminal *terminal, const char *label, const char *const *words) {
    char line[4096] = "";
    for (const char *const *word = words; word && *word; word++)
        rk_text_append(line, sizeof line, "%s%s", line[0] ? " " : "", *word);
    if (line[0])
        rk_print_paragraph(terminal, label, LABEL_WIDTH, line);
}

static void print_pointer(const rk_terminal *terminal, const char *label, const char *name,
                          const char *purpose) {
    fprintf(terminal->stream, "%-*s`rankle repro %s` %s\n", LABEL_WIDTH, label, name, purpose);
}

static void print_variants(const rk_terminal *terminal, const rk_case_command *command) {
    const rk_case_pins *pins = &command->pins;
    if (command->faulty)
        print_words(terminal, "Faulty", command->faulty);
    print_list(terminal, "  on", pins->faulty);
    print_words(terminal, command->faulty ? "Fixed" : "Command", command->fixed);
    print_list(terminal, "  on", pins->fixed);
    if (command->faulty && rk_has_pins(pins) && !rk_has_fixed_release(pins))
        rk_print_paragraph(terminal, "", LABEL_WIDTH, "Both variants run on the same releases.");
    print_list(terminal, "Packages", pins->both);
    if (pins->python)
        rk_print_paragraph(terminal, "Python", LABEL_WIDTH, pins->python);
}

static void print_commands(const rk_terminal *terminal, const rk_case_command *command) {
    rk_print_paragraph(terminal, "Runs on", LABEL_WIDTH,
                       command->virtual_gpus.count
                           ? "the real framework, in a process for each rank, on virtual GPUs"
                           : "the real framework, in a process for each rank");
    if (command->is_on_installed)
        print_words(terminal, "Command", command->faulty);
    else
        print_variants(terminal, command);
    print_list(terminal, "Variables", command->variables);
    if (command->stand_ins)
        rk_print_paragraph(terminal, "Stand-ins", LABEL_WIDTH, command->stand_ins);
    if (command->asserts)
        rk_print_paragraph(terminal, "Found by", LABEL_WIDTH,
                           "the script's own assertion, since no general check can see this bug");
    if (command->model)
        print_pointer(terminal, "Model", command->model, "replays it on Rankle's runtime");
}

typedef struct {
    const char *text;
    rk_prediction prediction;
    bool is_printed;
} listed_topology;

static bool is_alike(rk_prediction a, rk_prediction b) {
    return a.shows == b.shows && (a.shows || strcmp(a.why_hidden ? a.why_hidden : "",
                                                    b.why_hidden ? b.why_hidden : "") == 0);
}

// Those that show the bug on one line, and the others on a line for each reason.
static void print_topologies(const rk_terminal *terminal, const rk_case *subject, bool shows) {
    listed_topology listed[RK_MAX_CASE_TOPOLOGIES];
    int count = 0;
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        rk_topology topology;
        rk_error ignored;
        if (rk_parse_topology(subject->topologies[i], &topology, &ignored) != RK_OK)
            continue;
        rk_prediction prediction = rk_predict(subject, &topology);
        if (!prediction.skip && prediction.shows == shows)
            listed[count++] = (listed_topology){subject->topologies[i], prediction, false};
    }
    for (int first = 0; first < count; first++) {
        char line[2048] = "";
        for (listed_topology *other = &listed[first]; other < listed + count; other++)
            if (!other->is_printed && is_alike(listed[first].prediction, other->prediction)) {
                rk_text_append(line, sizeof line, "%s%s",
                               !line[0] ? ""
                               : shows  ? "; "
                                        : " or ",
                               other->text);
                other->is_printed = true;
            }
        if (!line[0])
            continue;
        const char *reason = listed[first].prediction.why_hidden;
        if (!shows && reason)
            rk_text_append(line, sizeof line, ", because %s", reason);
        rk_print_paragraph(terminal,
                           first > 0 ? ""
                           : shows   ? "Shows on"
                                     : "Hides on",
                           LABEL_WIDTH, line);
    }
}

static void print_where_it_shows(const rk_terminal *terminal, const rk_case *subject) {
    print_topologies(terminal, subject, true);
    if (!subject->command)
        print_topologies(terminal, subject, false);
    else if (subject->command->shows_from > 1)
        rk_print_paragraph(
            terminal, "Hides on", LABEL_WIDTH,
            subject->command->shows_from == 2
                ? "a single rank"
                : rk_label_of("fewer than %d ranks", subject->command->shows_from).text);
}

void rk_print_background(const rk_terminal *terminal, const rk_catalogue *catalogue,
                         const rk_case *subject, const char *model) {
    printf("%s%s%s\n", terminal->bold, subject->name, terminal->plain);
    rk_print_paragraph(terminal, "", 0, subject->summary);
    putchar('\n');
    if (subject->source && subject->source[0])
        rk_print_paragraph(terminal, "Source", LABEL_WIDTH, subject->source);
    if (subject->command) {
        print_seen_as(terminal, subject);
        print_commands(terminal, subject->command);
    } else {
        print_runtime_case(terminal, subject, model);
    }
    if (rk_has_faulty_variant(subject))
        print_where_it_shows(terminal, subject);
    RK_EACH(file, catalogue->files)
        if (rk_is_model_of(subject, &(*file)->subject))
            print_pointer(terminal, "Real bug", (*file)->subject.name,
                          "runs it on the framework itself");
    rk_print_paragraph(terminal, "Case", LABEL_WIDTH, rk_locate_case(subject).text);
}
