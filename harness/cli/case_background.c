#include "harness/cli/case_background.h"

#include "harness/cli/case_lookup.h"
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

void rk_print_background(const rk_terminal *terminal, const rk_catalogue *catalogue,
                         const rk_case *subject) {
    printf("%s%s%s\n", terminal->bold, subject->name, terminal->plain);
    rk_print_paragraph(terminal, "", 0, subject->summary);
    putchar('\n');
    if (subject->source[0])
        rk_print_paragraph(terminal, "Source", LABEL_WIDTH, subject->source);
    if (subject->command)
        print_commands(terminal, subject->command);
    else
        print_model(terminal, subject);
    RK_EACH(file, catalogue->files)
        if (rk_is_model_of(subject, &(*file)->subject))
            print_pointer(terminal, "Real bug", (*file)->subject.name,
                          "runs it on the framework itself");
    rk_print_paragraph(terminal, "Case", LABEL_WIDTH, rk_locate_case(subject).text);
}
