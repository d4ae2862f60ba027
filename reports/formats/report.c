#include "reports/formats/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "reports/installed.h"
#include "reports/packages.h"
#include "reports/result.h"
#include "reports/speeds.h"
#include "reports/store/load.h"
#include "reports/store/sql.h"

__attribute__((format(printf, 2, 3))) static void say(char sentence[RK_SENTENCE_SIZE],
                                                      const char *format, ...) {
    size_t used = strlen(sentence);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence + used, RK_SENTENCE_SIZE - used, format, arguments);
    va_end(arguments);
}

void rk_describe_tally(const rk_run *run, char sentence[RK_SENTENCE_SIZE]) {
    static const struct {
        rk_cell_state state;
        const char *word;
    } rarer[] = {{RK_CELL_ERRED, "error"}, {RK_CELL_FLAKY, "flaky"}, {RK_CELL_SKIPPED, "skip"}};
    sentence[0] = '\0';
    say(sentence, "%d", run->cell_count);
    if (run->cell_count != run->planned_cells)
        say(sentence, " of %" PRId64, run->planned_cells);
    say(sentence, " cell%s: %" PRId64 " pass, %" PRId64 " fail", run->planned_cells == 1 ? "" : "s",
        run->tally[RK_CELL_PASSED], run->tally[RK_CELL_FAILED]);
    for (size_t i = 0; i < sizeof rarer / sizeof rarer[0]; i++)
        if (run->tally[rarer[i].state])
            say(sentence, ", %" PRId64 " %s", run->tally[rarer[i].state], rarer[i].word);
}

// A bug in somebody else's release is no regression of the user's.
static void give_answers(rk_report *report) {
    const rk_run *run = &report->run;
    report->standing =
        run->tally[RK_CELL_SKIPPED] == run->cell_count ? RK_NOTHING_RAN
        : rk_count_answers(run, RK_BUG_PRESENT) + rk_count_answers(run, RK_BUG_UNKNOWN)
            ? RK_NO_WORSE
            : RK_ALL_IS_WELL;
    rk_describe_answers(run, report->headline, sizeof report->headline);
}

static void give_verdict(rk_report *report) {
    const rk_run *run = &report->run;
    const rk_run *baseline = report->comparison.baseline;
    if (rk_is_installed_run(run) && rk_run_is_complete(run)) {
        give_answers(report);
        return;
    }
    int64_t in_trouble =
        run->tally[RK_CELL_FAILED] + run->tally[RK_CELL_ERRED] + run->tally[RK_CELL_FLAKY];
    bool regressed = false;
    for (rk_change change = 0; change < RK_UNCHANGED; change++)
        regressed = regressed || report->comparison.regressions[change] > 0;

    bool all_is_trouble = in_trouble > 0 && run->tally[RK_CELL_PASSED] == 0;
    report->standing = !rk_run_is_complete(run) || regressed || all_is_trouble ? RK_GONE_WRONG
                       : run->tally[RK_CELL_PASSED] + in_trouble == 0          ? RK_NOTHING_RAN
                       : in_trouble                                            ? RK_NO_WORSE
                                                                               : RK_ALL_IS_WELL;
    say(report->headline, "Run %" PRId64, run->id);
    if (!rk_run_is_complete(run))
        say(report->headline, " is incomplete");
    else if (report->standing == RK_NOTHING_RAN)
        say(report->headline, " ran no cell");
    else if (!baseline)
        say(report->headline, " %s", regressed ? "has failed" : "has passed");
    else if (regressed)
        say(report->headline, " has regressed against run %" PRId64, baseline->id);
    else if (all_is_trouble)
        say(report->headline, " has no cell that passed");
    else if (in_trouble)
        say(report->headline, " still fails, but has not regressed against run %" PRId64,
            baseline->id);
    else
        say(report->headline, " has passed, with no regression against run %" PRId64, baseline->id);
}

static void note_incompleteness(rk_report *report, const rk_run *run, const char *subject) {
    if (rk_run_is_complete(run))
        return;
    char *note = report->notes[report->note_count++];
    int absent = run->shard_count - run->shards_present;
    int unfinished = run->shards_present - run->shards_finished;
    say(note, "%s", subject);
    if (!absent && !unfinished)
        say(note, " lacks some of its cells");
    if (absent)
        say(note, " lacks %d of its %d shards%s", absent, run->shard_count,
            unfinished ? ", and" : "");
    if (unfinished && run->shard_count > 1)
        say(note, " has %d %s cut short or still going", unfinished,
            unfinished == 1 ? "shard that was" : "shards that were");
    else if (unfinished)
        say(note, " was cut short, or is still going");
    say(note, ".");
}

// By the names that we know, so that the sentence has nothing from the database.
static void note_idle_platforms(rk_report *report) {
    static const char *const platforms[][2] = {
        {"sim", "cpu"}, {"sim", "cuda"}, {"mpi", "cpu"}, {"mpi", "cuda"}, {"nccl", "cuda"}};
    char *note = report->notes[report->note_count];
    for (size_t i = 0; i < sizeof platforms / sizeof platforms[0]; i++) {
        int listed = 0;
        int ran = 0;
        for (const rk_stored_cell *cell = report->run.cells;
             cell < report->run.cells + report->run.cell_count; cell++) {
            bool is_here = strcmp(cell->backend, platforms[i][0]) == 0 &&
                           strcmp(cell->device, platforms[i][1]) == 0;
            listed += is_here;
            ran += is_here && rk_has_run(cell);
        }
        if (listed && !ran)
            say(note, "%s%s/%s", note[0] ? ", " : "Every cell was skipped on ", platforms[i][0],
                platforms[i][1]);
    }
    if (note[0])
        say(report->notes[report->note_count++], ".");
}

static void add_notes(rk_report *report, int64_t baseline_id) {
    note_incompleteness(report, &report->run, "The run");
    if (report->comparison.baseline)
        note_incompleteness(report, &report->baseline, "The baseline");
    else if (baseline_id && (baseline_id != RK_PREVIOUS_RUN || rk_is_installed_run(&report->run)))
        say(report->notes[report->note_count++],
            "A run that was made with --installed is not compared with another.");
    else if (baseline_id == RK_PREVIOUS_RUN)
        say(report->notes[report->note_count++],
            "There is no earlier complete run to compare with.");
    note_idle_platforms(report);
    for (int i = 0; i < report->run.cell_count; i++)
        report->unchecked += rk_passed_unchecked(&report->run.cells[i]);
    if (report->unchecked)
        say(report->notes[report->note_count++], "%d %s passed although no check applied to %s.",
            report->unchecked, report->unchecked == 1 ? "cell" : "cells",
            report->unchecked == 1 ? "it" : "them");
    for (int i = 0; i < report->run.cell_count; i++)
        report->warned += rk_is_warned(&report->run.cells[i]);
    if (report->warned)
        say(report->notes[report->note_count++], "%d %s warnings.", report->warned,
            report->warned == 1 ? "cell has" : "cells have");
    int stand_ins = 0;
    for (int i = 0; i < report->run.cell_count; i++)
        stand_ins +=
            rk_ran_on_stand_ins(&report->run.cells[i]) && rk_has_run(&report->run.cells[i]);
    if (stand_ins)
        say(report->notes[report->note_count++],
            "%d of the cells ran on stand-ins for CUDA and NCCL, and on no GPU.", stand_ins);
    int virtual = 0;
    for (int i = 0; i < report->run.cell_count; i++)
        virtual += strcmp(report->run.cells[i].device, RK_VIRTUAL_DEVICE) == 0 &&
                   rk_has_run(&report->run.cells[i]);
    if (virtual)
        say(report->notes[report->note_count++],
            "%d of the cells ran on virtual GPUs, which compute on the CPU.", virtual);
    int shared = 0;
    for (int i = 0; i < report->run.cell_count; i++)
        shared += report->run.cells[i].shared_gpus;
    if (shared)
        say(report->notes[report->note_count++], "%d of the cells ran on shared GPUs.", shared);
}

static void describe_timings(rk_report *report) {
    const int *counts = report->comparison.timings;
    char *sentence = report->timing;
    int judged =
        counts[RK_SAME_SPEED] + counts[RK_INCONCLUSIVE] + counts[RK_SLOWER] + counts[RK_FASTER];
    if (judged)
        say(sentence, "Timings were judged for %d series: %d slower, %d faster.", judged,
            counts[RK_SLOWER], counts[RK_FASTER]);
    else
        say(sentence, "No timing was judged.");
    if (counts[RK_INCONCLUSIVE])
        say(sentence, " %d more moved as far, but their samples overlap.", counts[RK_INCONCLUSIVE]);
    if (report->comparison.typical_ratio != 1)
        say(sentence, " The typical case took %.2f times as long.",
            report->comparison.typical_ratio);
    if (report->comparison.least_ratio > RK_LEAST_RATIO + 0.05)
        say(sentence,
            " The machine was noisy, so a change of up to %.1f times in a lone series may have "
            "gone unseen.",
            report->comparison.least_ratio);
    if (counts[RK_TOO_FEW_SAMPLES])
        say(sentence,
            " %d series had too few samples for a verdict: each run needs %d, as --repeat %d "
            "gives.",
            counts[RK_TOO_FEW_SAMPLES], RK_FEWEST_SAMPLES, RK_FEWEST_SAMPLES);
    if (counts[RK_UNLIKE_HARDWARE])
        say(sentence,
            " %d series ran on unlike hardware, with another -j, or on shared GPUs in one run "
            "alone.",
            counts[RK_UNLIKE_HARDWARE]);
}

// `facts` has an item for each name. Shards that disagree give "one; other".
static void add_fact(json_t *facts, const char *side, const char *name, const char *value) {
    json_t *fact = json_object_get(facts, name);
    if (!fact) {
        fact = json_pack("{s:o, s:n, s:n}", "name", rk_json_text(name), "value", "baseline");
        if (json_object_set_new_nocheck(facts, name, fact) != 0)
            return;
    }
    const char *known = json_string_value(json_object_get(fact, side));
    json_t *text = rk_json_text(value);
    json_object_set_new(fact, side,
                        known ? json_sprintf("%s; %s", known, json_string_value(text))
                              : json_incref(text));
    json_decref(text);
}

static void add_facts_of(json_t *facts, const char *side, const rk_run *run) {
    add_fact(facts, side, "commit", run->commit);
    for (const rk_fact *fact = run->facts, *first = fact; fact < run->facts + run->fact_count;
         fact++) {
        if (strcmp(fact->name, first->name) != 0)
            first = fact;
        const rk_fact *same = first;
        while (strcmp(same->value, fact->value) != 0)
            same++;
        if (same == fact)
            add_fact(facts, side, fact->name, fact->value);
    }
}

static json_t *environment_of(const rk_comparison *comparison) {
    json_t *facts = json_object();
    add_facts_of(facts, "value", comparison->run);
    if (comparison->baseline)
        add_facts_of(facts, "baseline", comparison->baseline);
    json_t *list = json_array();
    for (void *at = json_object_iter(facts); at; at = json_object_iter_next(facts, at))
        json_array_append(list, json_object_iter_value(at));
    json_decref(facts);
    return list;
}

static const char *side_of(const json_t *fact, const char *side) {
    return json_string_value(json_object_get(fact, side));
}

// A case that only one of the runs has is told among the cells.
bool rk_fact_differs(const rk_report *report, const json_t *fact) {
    if (rk_is_packages_fact(side_of(fact, "name")) &&
        !(side_of(fact, "value") && side_of(fact, "baseline")))
        return false;
    return report->comparison.baseline &&
           !json_equal(json_object_get(fact, "value"), json_object_get(fact, "baseline"));
}

char *rk_fact_side(const json_t *fact, const char *side) {
    const char *own = side_of(fact, side);
    const char *other = side_of(fact, strcmp(side, "value") == 0 ? "baseline" : "value");
    char *text = own && other && rk_is_packages_fact(side_of(fact, "name"))
                     ? rk_packages_only_in(own, other)
                     : NULL;
    if (text && text[0])
        return text;
    const char *whole = own && !text ? own : "(none)";
    free(text);
    return strdup(whole);
}

bool rk_report_open(rk_report *report, rk_store *store, int64_t run_id, int64_t baseline_id) {
    *report = (rk_report){.store = store};
    int64_t chosen = baseline_id;
    if (!rk_store_load_run(store, run_id, &report->run) ||
        (baseline_id == RK_PREVIOUS_RUN && !rk_store_find_baseline(store, run_id, &chosen)) ||
        (chosen && !rk_store_load_run(store, chosen, &report->baseline)))
        return false;
    if (rk_is_installed_run(&report->run) || rk_is_installed_run(&report->baseline)) {
        rk_run_close(&report->baseline);
        chosen = RK_NO_BASELINE;
    }
    if (!rk_compare_runs(&report->comparison, &report->run, chosen ? &report->baseline : NULL) ||
        (chosen && !rk_compare_speeds(&report->comparison)))
        return rk_sql_refuse(store, "out of memory");
    give_verdict(report);
    rk_describe_tally(&report->run, report->tally);
    add_notes(report, baseline_id);
    if (chosen)
        describe_timings(report);
    report->environment = environment_of(&report->comparison);
    return true;
}

void rk_report_close(rk_report *report) {
    json_decref(report->environment);
    rk_comparison_close(&report->comparison);
    rk_run_close(&report->run);
    rk_run_close(&report->baseline);
}
