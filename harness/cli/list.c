#include <stdlib.h>
#include <string.h>

#include "harness/base/spelling.h"
#include "harness/case/command_case.h"
#include "harness/cli/case_lookup.h"
#include "harness/cli/case_search.h"
#include "harness/cli/subcommand.h"
#include "reports/result.h"
#include "reports/terminal.h"

#define FILTERS (RK_OPTION_FAMILY | RK_OPTION_SYMPTOM | RK_OPTION_FINDING)

static const char *name_of(rk_finding_kind kind) {
    return kind == RK_NO_FINDING ? NULL : rk_finding_kind_name(kind);
}

// "deadlock", "warning repeated-order", or both.
static rk_label alarms_of(const rk_case *subject) {
    const char *finding = name_of(subject->finding);
    const char *warning = name_of(rk_case_warning(subject));
    if (!warning)
        return rk_label_of("%s", finding ? finding : "no faulty variant");
    return rk_label_of("%s%swarning %s", finding ? finding : "", finding ? ", " : "", warning);
}

// NULL for a command, and for a case that keeps no bug.
static const char *origin_of(const rk_case *subject) {
    return subject->command || !rk_has_faulty_variant(subject) ? NULL
                                                               : rk_origin_name(subject->origin);
}

// Only a search has an excerpt.
static void print_json(const rk_case *subject, const char *excerpt) {
    rk_print_json_line(
        stdout,
        json_pack("{s:o, s:o, s:o, s:s?, s:o, s:s, s:s?, s:s?, s:s?, s:s*, s:o, s:o*}", "case",
                  rk_json_text(subject->name), "family", rk_json_text(subject->family), "source",
                  rk_json_text(subject->source ? subject->source : ""), "origin",
                  origin_of(subject), "summary", rk_json_text(subject->summary), "runs_on",
                  subject->command ? "command" : "runtime", "symptom",
                  rk_symptom_name(rk_symptom_of(subject)), "finding", name_of(subject->finding),
                  "expected", name_of(rk_case_alarm(subject)), "warning",
                  name_of(rk_case_warning(subject)), "seen_as", rk_json_text(subject->seen_as),
                  "excerpt", excerpt ? rk_json_text(excerpt) : NULL));
}

static void print_case(const rk_terminal *terminal, const rk_case *subject, int indent) {
    const char *origin = subject->command ? "command" : origin_of(subject);
    printf("%*s%s%s%s  %s%s%s%s%s\n", indent, "", terminal->bold, subject->name, terminal->plain,
           terminal->dim, alarms_of(subject).text, origin ? ", " : "", origin ? origin : "",
           terminal->plain);
    rk_print_paragraph(terminal, "", indent + 2, subject->summary);
}

static void print_by_family(rk_case_list cases) {
    rk_terminal terminal = rk_terminal_for(stdout);
    const char *family = NULL;
    RK_EACH(entry, cases) {
        const rk_case *subject = *entry;
        if (!family || strcmp(family, subject->family) != 0)
            printf("%s%s\n", family ? "\n" : "", subject->family);
        family = subject->family;
        print_case(&terminal, subject, 2);
    }
}

static void print_fits(const rk_fits *fits) {
    rk_terminal terminal = rk_terminal_for(stdout);
    for (const rk_fit *fit = fits->items; fit < fits->items + fits->count; fit++) {
        if (fit > fits->items)
            putchar('\n');
        print_case(&terminal, fit->subject, 0);
        if (strcmp(fit->excerpt, fit->subject->summary) != 0)
            rk_print_paragraph(&terminal, "  Fits", 8, fit->excerpt);
    }
}

// An option that was not given passes. `words` may repeat a word, but only right after itself.
static rk_status require_one_of(const char *typed, const char *noun, rk_words words,
                                rk_error *error) {
    if (!typed)
        return RK_OK;
    rk_nearest nearest = {.typed = typed};
    char known[RK_MESSAGE_SIZE] = "";
    RK_EACH(word, words) {
        if (strcmp(typed, *word) == 0)
            return RK_OK;
        rk_nearest_offer(&nearest, *word);
        if (word == words.items || strcmp(word[-1], *word) != 0)
            rk_text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", *word);
    }
    if (rk_nearest_slip(&nearest))
        return rk_error_set(error, RK_INVALID, "there is no %s '%s'; did you mean '%s'?", noun,
                            typed, nearest.best);
    return rk_error_set(error, RK_INVALID, "there is no %s '%s'; --%s takes one of %s", noun, typed,
                        noun, known);
}

static rk_status check_family(const char *family, const rk_catalogue *catalogue, rk_error *error) {
    rk_case_list cases;
    rk_words families = {0};
    rk_status status = rk_select_cases(catalogue, (const char *[]){"*"}, 1, &cases, error);
    RK_EACH(subject, cases)
        if (status == RK_OK && !RK_PUSH(&families, (*subject)->family))
            status = rk_error_no_memory(error);
    if (status == RK_OK)
        status = require_one_of(family, "family", families, error);
    free(families.items);
    free(cases.items);
    return status;
}

static rk_status check_filters(const rk_options *options, const rk_catalogue *catalogue,
                               rk_error *error) {
    const char *symptoms[RK_SYMPTOM_SILENT];
    for (int i = 0; i < RK_LENGTH(symptoms); i++)
        symptoms[i] = rk_symptom_name(i + 1);
    const char *kinds[RK_LEAK + RK_WARNING_KINDS];
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        kinds[i] = rk_finding_kind_name(i + 1);
    if (require_one_of(options->symptom, "symptom", (rk_words){symptoms, RK_LENGTH(symptoms), 0},
                       error) != RK_OK ||
        require_one_of(options->finding, "finding", (rk_words){kinds, RK_LENGTH(kinds), 0},
                       error) != RK_OK)
        return error->status;
    return check_family(options->family, catalogue, error);
}

static bool passes(const char *filter, const char *value) {
    return !filter || (value && strcmp(filter, value) == 0);
}

static void apply_filters(const rk_options *options, rk_case_list *cases) {
    int kept = 0;
    RK_EACH(subject, *cases)
        if (passes(options->family, (*subject)->family) &&
            passes(options->symptom, rk_symptom_name(rk_symptom_of(*subject))) &&
            (passes(options->finding, name_of((*subject)->finding)) ||
             passes(options->finding, name_of(rk_case_warning(*subject)))))
            cases->items[kept++] = *subject;
    cases->count = kept;
    if (kept == 0)
        fputs("rankle: no case passes these filters\n", stderr);
}

static rk_status search(const rk_options *options, const rk_catalogue *catalogue,
                        rk_case_list cases, rk_error *error) {
    rk_fits fits;
    if (rk_search_cases(catalogue, cases, options->search, &fits, error) != RK_OK)
        return error->status;
    bool is_narrowed = options->operands.count > 0 || (options->given & FILTERS);
    if (fits.count == 0)
        fprintf(stderr, "rankle: no case %sfits that text; try fewer or other words\n",
                is_narrowed ? "that passes these filters " : "");
    else if (!fits.items[0].is_close)
        fputs("rankle: no case fits closely, but these have some of the words\n", stderr);
    if (strstr(options->search, "Watchdog caught"))
        fputs("rankle: any hang ends in that timeout; `rankle diagnose LOG` tells more\n", stderr);
    if (!(options->given & RK_OPTION_JSON))
        print_fits(&fits);
    for (int i = 0; (options->given & RK_OPTION_JSON) && i < fits.count; i++)
        print_json(fits.items[i].subject, fits.items[i].excerpt);
    return RK_OK;
}

static rk_status select_cases(const rk_options *options, const rk_catalogue *catalogue,
                              rk_case_list *cases, rk_error *error) {
    rk_words patterns =
        options->operands.count ? options->operands : (rk_words){(const char *[]){"*"}, 1, 1};
    rk_status status = rk_select_cases(catalogue, patterns.items, patterns.count, cases, error);
    if (status == RK_OK)
        apply_filters(options, cases);
    else if (options->search && options->operands.count > 0)
        rk_text_append(error->message, sizeof error->message,
                       ". To search for several words, put quotes around them");
    return status;
}

static rk_status list(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    rk_catalogue catalogue;
    rk_case_list cases = {0};
    rk_status status = rk_open_catalogue(&catalogue, options, error);
    if (status == RK_OK)
        status = check_filters(options, &catalogue, error);
    if (status == RK_OK)
        status = select_cases(options, &catalogue, &cases, error);
    if (status == RK_OK && options->search && cases.count > 0) {
        status = search(options, &catalogue, cases, error);
    } else if (status == RK_OK && (options->given & RK_OPTION_JSON)) {
        RK_EACH(subject, cases)
            print_json(*subject, NULL);
    } else if (status == RK_OK) {
        print_by_family(cases);
    }
    free(cases.items);
    rk_catalogue_close(&catalogue);
    return status;
}

const rk_command rk_list_command = {
    .name = "list",
    .operands = "[PATTERN...]",
    .summary = "List the cases, or search them for an error message",
    .description = "Lists the cases. A pattern is a glob on a case's name or on its family.\n"
                   "A case must pass every filter that is given. --search shows up to five cases,\n"
                   "the best first, each with the part of its text that fits.",
    .examples = "  rankle list\n"
                "  rankle list --family pipeline --symptom hang\n"
                "  rankle list --search 'hangs when saving a checkpoint'\n"
                "  rankle list --search \"$(tail -n 50 train.log)\"\n"
                "  rankle list pipeline 'oom-*' --json\n",
    .options = RK_OPTION_SEARCH | FILTERS | RK_OPTION_CASES | RK_OPTION_JSON,
    .run = list,
};
