// catalogue FOLDER PATTERN...
//
// Prints docs/catalogue.md for the cases that match, among the linked ones and a folder of command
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

typedef struct {
    int bugs, missed_by_two_gpus;
} totals;

static totals add_up(entry_list rows, bool commands) {
    totals sum = {0};
    RK_EACH(row, rows) {
        if ((row->subject->command != NULL) != commands)
            continue;
        sum.bugs++;
        sum.missed_by_two_gpus += !row->shows_on_two_gpus;
    }
    return sum;
}

static void print_introduction(entry_list rows) {
    totals run = add_up(rows, false);
    totals read = add_up(rows, true);
    printf("# Catalogue\n\n"
           "<!-- `make catalogue` writes this file. Edit the cases, or ci/catalogue/catalogue.c. "
           "-->\n\n"
           "%d bugs replay on Rankle's runtime, and %d more are [scripts](command-cases.md) for "
           "real PyTorch. `rankle repro CASE` runs\n"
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
           "| Source | A bug that was `reported` upstream, or a `guard`: a rule of working code, "
           "which the faulty variant removes |\n",
           run.bugs, read.bugs, run.missed_by_two_gpus, run.bugs, read.missed_by_two_gpus,
           read.bugs);
}

static void print_row(const entry *row) {
    const rk_case *subject = row->subject;
    printf("| [`%s`](../%s)<br>", subject->name, rk_case_file(subject));
    for (const char *letter = subject->summary; *letter; letter++)
        printf("%s%c", strchr("\\|*<[", *letter) ? "\\" : "", *letter);
    const char *bold = row->shows_on_two_gpus ? "" : "**";
    printf(" | %s | `%s`%s | %s`%s`%s | %s | ", rk_symptom_name(rk_symptom_of(subject)),
           rk_finding_kind_name(rk_case_alarm(subject)),
           subject->finding == RK_NO_FINDING ? " (a warning)" : "", bold, row->smallest.text, bold,
           row->hides[0] ? row->hides : "none listed");
    if (subject->source[0])
        printf("[%s](%s) |\n", rk_origin_name(subject->origin), subject->source);
    else
        puts("a demonstration |");
}

static void print_page(entry_list rows) {
    print_introduction(rows);
    RK_EACH(row, rows) {
        if (row == rows.items || strcmp(row[-1].subject->family, row->subject->family) != 0)
            printf("\n## %s\n\n| Case | Symptom | Finding | Smallest | Hides on | Source |\n"
                   "|---|---|---|---|---|---|\n",
                   row->subject->family);
        print_row(row);
    }
}

int main(int count, char **arguments) {
    if (count < 3) {
        fputs("Usage: catalogue FOLDER PATTERN...\n", stderr);
        return RK_EXIT_BAD_INPUT;
    }
    rk_catalogue catalogue = {0};
    rk_words patterns = {(const char **)arguments + 2, count - 2, 0};
    entry_list rows = {0};
    rk_error error;
    bool has_rows =
        rk_catalogue_add_folder(&catalogue, arguments[1], RK_SHIPPED, &error) == RK_OK &&
        gather(&catalogue, patterns, &rows, &error) == RK_OK;
    if (has_rows)
        print_page(rows);
    else
        fprintf(stderr, "catalogue: %s\n", error.message);
    free(rows.items);
    rk_catalogue_close(&catalogue);
    return has_rows && fflush(stdout) == 0 ? RK_EXIT_AS_EXPECTED : RK_EXIT_FAILED;
}
