// catalogue FOLDER... -- PATTERN...
//
// Prints docs/catalogue.md for the cases that match, among the linked ones and folders of command
// cases. It runs the first kind, and takes the second at its word so as to need no PyTorch.
#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/cli/subcommand.h"
#include "harness/plan/shrink_candidates.h"
#include "harness/plan/topology_text.h"
#include "harness/run/shrink.h"

enum { GPUS = 2 };

typedef struct {
    const rk_case *subject;
    rk_label smallest;
    char hides[1024]; // topologies, as Markdown
    bool shows_on_two_gpus;
} entry;

typedef RK_ARRAY(entry) entry_list;

// Gathering

static void add_hiding_place(entry *row, const char *topology) {
    rk_text_append(row->hides, sizeof row->hides, "%s`%s`", row->hides[0] ? "<br>" : "", topology);
}

static rk_status read_command(entry *row, rk_error *error) {
    const rk_case *subject = row->subject;
    int shows_from = subject->command->shows_from;
    row->smallest = rk_label_of("dp=%d", shows_from);
    row->shows_on_two_gpus = shows_from <= GPUS;
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        rk_topology topology;
        if (rk_parse_topology(subject->topologies[i], &topology, error) != RK_OK)
            return error->status;
        if (topology.dp < shows_from)
            add_hiding_place(row, subject->topologies[i]);
    }
    return RK_OK;
}

// Every layout of the two GPUs, with each listed topology's other keys or less of them.
static rk_status try_two_gpus(const rk_search *search, entry *row, rk_error *error) {
    *error = (rk_error){0};
    const char *const *listed = row->subject->topologies;
    rk_candidates candidates = {0};
    rk_topology topology;
    rk_search_step step;
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && listed[i] && error->status == RK_OK &&
                    rk_parse_topology(listed[i], &topology, error) == RK_OK;
         i++) {
        topology.dp = topology.pp = topology.tp = topology.dev = GPUS;
        topology.bn = 0;
        rk_candidates_start(&candidates, &topology);
        while (!row->shows_on_two_gpus && rk_next_candidate(&candidates, &topology, error) &&
               rk_devices_in_all(&topology) <= GPUS &&
               rk_try_topology(search, &topology, &step, error) == RK_OK)
            row->shows_on_two_gpus = step.shows;
    }
    rk_candidates_close(&candidates);
    return error->status;
}

static rk_status find_smallest(const rk_search *search, rk_topology topology, entry *row,
                               rk_error *error) {
    if (rk_shrink(search, &topology, error) != RK_OK)
        return error->status;
    row->smallest = rk_label_of("%s", rk_format_topology(&topology).text);
    if (rk_devices_in_all(&topology) <= GPUS && rk_bn_size(&topology, 0) == topology.dp)
        row->shows_on_two_gpus = true;
    return RK_OK;
}

static rk_status run_case(entry *row, rk_error *error) {
    const rk_case *subject = row->subject;
    const rk_search search = {
        .subject = subject, .kind = subject->finding, .mentions = subject->mentions};
    rk_topology topology;
    rk_search_step step;
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        if (rk_parse_topology(subject->topologies[i], &topology, error) != RK_OK ||
            rk_try_topology(&search, &topology, &step, error) != RK_OK)
            return error->status;
        if (i == 0 && !step.shows)
            return rk_error_set(error, RK_INVALID, "its first topology, %s, does not show its bug",
                                step.topology.text);
        if (i == 0 && find_smallest(&search, topology, row, error) != RK_OK)
            return error->status;
        if (step.has_run && step.kind == RK_NO_FINDING)
            add_hiding_place(row, step.topology.text);
    }
    return try_two_gpus(&search, row, error);
}

static rk_status gather(const rk_catalogue *catalogue, rk_words patterns, entry_list *rows,
                        rk_error *error) {
    rk_case_list cases;
    rk_status status = rk_select_cases(catalogue, patterns.items, patterns.count, &cases, error);
    for (int i = 0; status == RK_OK && i < cases.count; i++) {
        entry row = {.subject = cases.items[i]};
        if (!rk_has_faulty_variant(row.subject))
            continue;
        if (rk_require_model(catalogue, row.subject, error) != RK_OK) {
            status = error->status;
            break;
        }
        status = row.subject->command ? read_command(&row, error) : run_case(&row, error);
        if (status != RK_OK)
            rk_error_prefix(error, "%s", row.subject->name);
        else if (!RK_PUSH(rows, row))
            status = rk_error_no_memory(error);
    }
    free(cases.items);
    return status;
}

// Printing

static bool is_upstream(const rk_case *subject) {
    return subject->command && strcmp(subject->family, "upstream") == 0;
}

typedef struct {
    int bugs, upstream, missed_by_two_gpus;
} totals;

static totals add_up(entry_list rows, bool commands) {
    totals sum = {0};
    RK_EACH(row, rows) {
        if ((row->subject->command != NULL) != commands)
            continue;
        sum.bugs++;
        sum.upstream += is_upstream(row->subject);
        sum.missed_by_two_gpus += !row->shows_on_two_gpus;
    }
    return sum;
}

static void print_introduction(entry_list rows) {
    totals run = add_up(rows, false);
    totals read = add_up(rows, true);
    printf(
        "# Catalogue\n\n"
        "<!-- `make catalogue` writes this file. Edit the cases, or ci/catalogue/catalogue.c. "
        "-->\n\n"
        "%d bugs replay on Rankle's runtime, and %d more are [scripts](command-cases.md) for "
        "real PyTorch. Of those, %d are [bugs in the frameworks' own "
        "releases](#upstream).\n`rankle repro CASE` runs "
        "one and explains it, and `rankle list` filters them by `--family`, `--symptom` and "
        "`--finding`.\n\n"
        "## What a two-GPU CI misses\n\n"
        "A CI that tries every layout of two GPUs, with the feature that each bug needs "
        "switched on, still misses **%d of the %d** bugs.\n"
        "Those need more devices, or SyncBatchNorm groups that are smaller than the world. The "
        "tables below mark them in bold.\n\n"
        "The figure comes from running each faulty variant under `sim` with seed 0, and looking "
        "for its documented finding. The layouts\n"
        "are `dp=1`, `dp=2`, `pp=2`, `tp=2` and `dev=2`. Each is tried alone, with the other "
        "keys (except `bn`) of every topology that the\n"
        "case lists, and with those keys lowered as [`shrink`](command-line.md#shrinking) "
        "lowers them.\n\n"
        "The figure assumes a CI that has all of Rankle's checks and the case's own model. It "
        "describes this collection, which is not a\n"
        "random sample of bugs. The PyTorch scripts are not run for this page. According to "
        "their files, two ranks miss %d of the %d.\n\n"
        "## Columns\n\n"
        "| Column | Meaning |\n|---|---|\n"
        "| Symptom | What the bug's victims see: a `hang`, an `error`, or nothing, if it is "
        "`silent` |\n"
        "| Finding | What [the checks](command-line.md#findings) see |\n"
        "| Smallest | The smallest topology that shows the bug, as `rankle shrink CASE` finds "
        "it, or a script's `shows_from`. It is bold if no layout of two GPUs shows the bug. |\n"
        "| Hides on | Those of the case's own topologies on which the faulty variant comes out "
        "clean |\n"
        "| Faulty release, Fixed release | In the family "
        "[`upstream`](command-cases.md#the-family-upstream), the releases that the two variants "
        "run on. Where there is no fixed one, the fixed variant works around the bug. |\n"
        "| Found by | The general checks, which know nothing of the case; the job's own failure, "
        "where the bug raises an exception; or the script's assertion of the right value, where "
        "no check can see the bug |\n"
        "| Source | A bug that was `reported` upstream, or a `guard`: a rule of working code, "
        "which the faulty variant removes |\n",
        run.bugs, read.bugs, read.upstream, run.missed_by_two_gpus, run.bugs,
        read.missed_by_two_gpus, read.bugs);
}

static void print_plainly(const char *before, const char *text) {
    fputs(before, stdout);
    for (const char *letter = text; *letter; letter++)
        printf("%s%c", strchr("\\|*<[", *letter) ? "\\" : "", *letter == '\n' ? ' ' : *letter);
}

static void print_link(const char *before, const rk_case *subject) {
    printf("%s[`%s`](../%s)", before, subject->name, rk_case_file(subject));
}

static void print_description(const rk_catalogue *catalogue, const rk_case *subject) {
    const rk_case_command *command = subject->command;
    print_link("| ", subject);
    print_plainly("<br>", subject->summary);
    if (command && command->virtual_gpus.count)
        printf("<br>It runs on %s.",
               rk_count_label(command->virtual_gpus.count, "virtual GPU").text);
    if (command && command->stand_ins)
        print_plainly("<br>Stand-ins: ", command->stand_ins);
    if (command && command->model)
        print_link("<br>Its model: ", rk_catalogue_find(catalogue, command->model));
    RK_EACH(file, catalogue->files)
        if (rk_is_model_of(subject, &(*file)->subject))
            print_link("<br>On the real framework: ", &(*file)->subject);
}

static void print_pins(const char *const *pins, int most) {
    for (int i = 0; pins && pins[i] && i < most; i++)
        printf("%s%s %s", i ? ", " : "", rk_pin_name(pins[i]).text, rk_pin_version(pins[i]));
}

// A case whose variants have no pins of their own lists first the package that has the bug.
static void print_releases(const rk_case *subject) {
    const rk_case_command *command = subject->command;
    const rk_case_pins *pins = &command->pins;
    print_pins(pins->faulty ? pins->faulty : pins->both, pins->faulty ? INT_MAX : 1);
    fputs(rk_has_fixed_release(pins) ? " | " : " | none", stdout);
    print_pins(rk_has_fixed_release(pins) ? pins->fixed : NULL, INT_MAX);
    printf(" | %s | ", command->asserts               ? "the script's assertion"
                       : subject->finding == RK_ERROR ? "the job's own failure"
                                                      : "the checks");
}

static void print_row(const rk_catalogue *catalogue, const entry *row) {
    const rk_case *subject = row->subject;
    print_description(catalogue, subject);
    const char *bold = row->shows_on_two_gpus ? "" : "**";
    printf(" | %s | `%s`%s | %s`%s`%s | %s | ", rk_symptom_name(rk_symptom_of(subject)),
           rk_finding_kind_name(rk_case_alarm(subject)),
           subject->finding == RK_NO_FINDING ? " (a warning)" : "", bold, row->smallest.text, bold,
           row->hides[0] ? row->hides : "none listed");
    if (is_upstream(subject))
        print_releases(subject);
    // A command case has no key for its origin, which is its model's.
    const char *model = subject->command ? subject->command->model : NULL;
    const rk_case *described = model ? rk_catalogue_find(catalogue, model) : NULL;
    if (subject->source[0])
        printf("[%s](%s) |\n", rk_origin_name((described ? described : subject)->origin),
               subject->source);
    else
        puts("a demonstration |");
}

static void print_page(const rk_catalogue *catalogue, entry_list rows) {
    print_introduction(rows);
    RK_EACH(row, rows) {
        if (row == rows.items || strcmp(row[-1].subject->family, row->subject->family) != 0)
            printf("\n## %s\n\n| Case | Symptom | Finding | Smallest | Hides on | %sSource |\n"
                   "|---|---|---|---|---|---|%s\n",
                   row->subject->family,
                   is_upstream(row->subject) ? "Faulty release | Fixed release | Found by | " : "",
                   is_upstream(row->subject) ? "---|---|---|" : "");
        print_row(catalogue, row);
    }
}

int main(int count, char **arguments) {
    int divider = 1;
    while (divider < count && strcmp(arguments[divider], "--") != 0)
        divider++;
    if (divider + 1 >= count) {
        fputs("Usage: catalogue FOLDER... -- PATTERN...\n", stderr);
        return RK_EXIT_BAD_INPUT;
    }
    rk_catalogue catalogue = {0};
    rk_words patterns = {(const char **)arguments + divider + 1, count - divider - 1, 0};
    entry_list rows = {0};
    rk_error error;
    bool has_rows = true;
    for (int i = 1; has_rows && i < divider; i++)
        has_rows = rk_catalogue_add_folder(&catalogue, arguments[i], RK_SHIPPED, &error) == RK_OK;
    has_rows = has_rows && gather(&catalogue, patterns, &rows, &error) == RK_OK;
    if (has_rows)
        print_page(&catalogue, rows);
    else
        fprintf(stderr, "catalogue: %s\n", error.message);
    free(rows.items);
    rk_catalogue_close(&catalogue);
    return has_rows && fflush(stdout) == 0 ? RK_EXIT_AS_EXPECTED : RK_EXIT_FAILED;
}
