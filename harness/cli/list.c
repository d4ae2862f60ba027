#include <stdlib.h>
#include <string.h>

#include "harness/cli/cases.h"
#include "harness/cli/command.h"
#include "reports/result.h"
#include "reports/terminal.h"

// NULL for a plain regression test.
static const char *finding_of(const rk_case *subject) {
    return subject->finding == RK_NO_FINDING ? NULL : rk_finding_kind_name(subject->finding);
}

static json_t *case_json(const rk_case *subject) {
    return json_pack("{s:o, s:o, s:o, s:s?, s:o, s:s, s:s?}", "case", rk_json_text(subject->name),
                     "family", rk_json_text(subject->family), "source",
                     rk_json_text(subject->source), "origin",
                     subject->command ? NULL : rk_origin_name(subject->origin), "summary",
                     rk_json_text(subject->summary), "runs_on",
                     subject->command ? "command" : "runtime", "expected", finding_of(subject));
}

static void print_by_family(rk_case_list cases) {
    rk_terminal terminal = rk_terminal_for(stdout);
    const char *family = NULL;
    RK_EACH(entry, cases) {
        const rk_case *subject = *entry;
        if (!family || strcmp(family, subject->family) != 0)
            printf("%s%s\n", family ? "\n" : "", subject->family);
        family = subject->family;
        printf("  %s%s%s  %s%s, %s%s\n", terminal.bold, subject->name, terminal.plain, terminal.dim,
               finding_of(subject) ? finding_of(subject) : "no faulty variant",
               subject->command ? "command" : rk_origin_name(subject->origin), terminal.plain);
        rk_print_paragraph(&terminal, "", 4, subject->summary);
    }
}

static rk_status list(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    rk_words patterns =
        options->operands.count ? options->operands : (rk_words){(const char *[]){"*"}, 1, 1};
    rk_catalogue catalogue;
    rk_case_list cases = {0};
    rk_status status = rk_open_catalogue(&catalogue, options, error);
    if (status == RK_OK)
        status = rk_select_cases(&catalogue, patterns.items, patterns.count, &cases, error);
    if (status == RK_OK && (options->given & RK_OPTION_JSON)) {
        RK_EACH(subject, cases)
            rk_print_json_line(stdout, case_json(*subject));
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
    .summary = "List the cases",
    .description = "Lists the cases. A pattern is a glob on a case's name or on its family.",
    .examples = "  rankle list\n"
                "  rankle list pipeline 'oom-*' --json\n",
    .options = RK_OPTION_CASES | RK_OPTION_JSON,
    .run = list,
};
