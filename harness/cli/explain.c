#include "harness/cli/explain.h"

#include <inttypes.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/check/usual_cause.h"
#include "reports/checks.h"
#include "reports/escape.h"

enum { INDENT = 2, MOST_ROWS = 16 };

static rk_label harmless(const char *text) {
    rk_label label = {""};
    FILE *stream = fmemopen(label.text, sizeof label.text - 1, "w");
    if (stream) {
        rk_write_text(stream, RK_FOR_TERMINAL, text);
        fclose(stream);
    }
    return label;
}

static bool is_named(const rk_finding *finding, int rank) {
    for (int i = 0; i < finding->rank_count; i++)
        if (finding->ranks[i] == rank)
            return true;
    return false;
}

typedef struct {
    int rank;
    rk_label state, group, peer;
    const char *location;
} rank_row;

static rank_row row_for(const rk_job_record *job, int rank) {
    const rk_exit_event *exit = job->ranks[rank].exit;
    const rk_posted *pending =
        exit && exit->status == RK_ABORTED ? rk_record_pending(job, rank) : NULL;
    if (!pending) {
        const char *state = !exit ? "(running)" : exit->status == RK_OK ? "(ended)" : "(failed)";
        return (rank_row){rank, rk_label_of("%s", state), {"-"}, {"-"}, "-"};
    }
    const rk_ledger_entry *entry = pending->entry;
    const rk_group_record *group = rk_record_group(job, entry->group);
    rk_signature operation = entry->signature;
    bool collective = rk_is_collective(operation.op);
    return (rank_row){
        .rank = rank,
        .state = collective ? rk_signature_label(&operation)
                            : rk_label_of("%s %s%s", rk_comm_op_name(operation.op),
                                          rk_signature_dtype(&operation),
                                          rk_shape_label(operation.shape).text),
        .group = rk_label_of("%s #%" PRId64, harmless(group->about->name).text, entry->sequence),
        .peer = collective ? rk_ranks_label(group->members, group->size)
                           : rk_ranks_label(&operation.peer, 1),
        .location = entry->location,
    };
}

static void widen(int *width, const rk_label *label) {
    if ((int)strlen(label->text) > *width)
        *width = (int)strlen(label->text);
}

// Where each rank stands. In a large world, only those that the finding names.
static void print_ranks(const rk_terminal *terminal, const rk_job_record *job,
                        const rk_finding *finding) {
    rank_row rows[MOST_ROWS + 1] = {
        {.state = {"waits in"}, .group = {"group"}, .peer = {"peer"}, .location = "at"}};
    int count = 1;
    for (int rank = 0; rank < job->world_size && count <= MOST_ROWS; rank++)
        if (job->world_size <= MOST_ROWS || is_named(finding, rank))
            rows[count++] = row_for(job, rank);
    int widths[3] = {0};
    for (int i = 0; i < count; i++) {
        widen(&widths[0], &rows[i].state);
        widen(&widths[1], &rows[i].group);
        widen(&widths[2], &rows[i].peer);
    }
    // A location that would be broken by the edge of the terminal gets a line of its own.
    int room = terminal->width - (int)strlen("  rank        ") - widths[0] - widths[1] - widths[2];
    fputc('\n', terminal->stream);
    for (int i = 0; i < count; i++)
        fprintf(terminal->stream, "  %s%-4s  %-*s  %-*s  %-*s%s%s%s\n",
                i > 0 && is_named(finding, rows[i].rank) ? "" : terminal->dim,
                i > 0 ? rk_label_of("%d", rows[i].rank).text : "rank", widths[0],
                rows[i].state.text, widths[1], rows[i].group.text, widths[2], rows[i].peer.text,
                terminal->interactive && (int)strlen(rows[i].location) > room ? "\n        " : "  ",
                harmless(rows[i].location).text, terminal->plain);
    if (count - 1 < job->world_size)
        fprintf(terminal->stream, "  and %d more\n", job->world_size - count + 1);
}

static void print_cycle(const rk_terminal *terminal, const rk_finding *finding) {
    fputs("\n  The cycle: ", terminal->stream);
    for (int i = 0; i < finding->rank_count && i < MOST_ROWS; i++)
        fprintf(terminal->stream, "rank %d -> ", finding->ranks[i]);
    fprintf(terminal->stream, "%srank %d\n", finding->rank_count > MOST_ROWS ? "... -> " : "",
            finding->ranks[0]);
}

static void print_distance(const rk_terminal *terminal, const rk_finding *finding) {
    FILE *out = terminal->stream;
    fprintf(out, "\n  first in   step %d, %s, %s\n", finding->step,
            harmless(finding->tensor.text).text,
            rk_ranks_label(finding->ranks, finding->rank_count).text);
    fprintf(out, "  error      %.2e", finding->error);
    if (finding->tolerance > 0)
        fprintf(out,
                ", which is %.3g times the tolerance\n  tolerance  %.2e, measured from the "
                "reference's rounding noise\n",
                finding->error / finding->tolerance, finding->tolerance);
    else
        fputs("\n  tolerance  0: these must be exactly equal\n", out);
}

static rk_label times(int count) {
    static const char *const words[] = {"not at all", "once", "twice"};
    return count < RK_LENGTH(words) ? rk_label_of("%s", words[count])
                                    : rk_label_of("%d times", count);
}

static void print_moment(const rk_terminal *terminal, const rk_moment *moment) {
    if (moment->kind == RK_EVENT_ENTERED)
        rk_print_paragraph(terminal, "    enter", 12, moment->text);
    else if (moment->kind == RK_EVENT_LEFT)
        rk_print_paragraph(terminal, "    leave", 12,
                           moment->status == RK_OK ? "at its end"
                                                   : "with that failure, never reaching its end");
    else if (moment->kind == RK_EVENT_FAILED)
        rk_print_paragraph(terminal, "    fail", 12, moment->text);
    else
        rk_print_paragraph(terminal, "    retry", 12, "the failure is caught");
}

// A failure that was caught leaves no other trace, and may be the real cause. So show the step's
// calls of forward, up to the failure that ended the rank.
static void print_retries(const rk_terminal *terminal, const rk_job_record *job,
                          const rk_finding *finding) {
    const rk_rank_record *rank = &job->ranks[finding->ranks[0]];
    const rk_moment *first = NULL;
    const rk_moment *last = NULL;
    bool recovered = false;
    RK_EACH(moment, rank->moments) {
        if (moment->step != finding->step)
            continue;
        first = first ? first : moment;
        last = finding->kind != RK_ERROR || moment->kind == RK_EVENT_FAILED ? moment : last;
        recovered = recovered || moment->kind == RK_EVENT_RECOVERED;
    }
    if (!recovered || !last)
        return;
    int entered = 0;
    int left = 0;
    int cut_short = 0;
    for (const rk_moment *moment = first; moment <= last; moment++) {
        entered += moment->kind == RK_EVENT_ENTERED;
        left += moment->kind == RK_EVENT_LEFT;
        cut_short += moment->kind == RK_EVENT_LEFT && moment->status != RK_OK;
    }
    if (finding->kind == RK_ERROR)
        fprintf(terminal->stream,
                "\n  When rank %d failed, forward had been entered %s and left %s:\n",
                finding->ranks[0], times(entered).text, times(left).text);
    else
        fprintf(terminal->stream, "\n  On rank %d, forward was entered %s, and cut short %s:\n",
                finding->ranks[0], times(entered).text, times(cut_short).text);
    for (const rk_moment *moment = first; moment <= last && moment < first + MOST_ROWS; moment++)
        print_moment(terminal, moment);
    if (last - first >= MOST_ROWS)
        fputs("    ...\n", terminal->stream);
}

static bool is_anyone_waiting(const rk_job_record *job) {
    for (int rank = 0; rank < job->world_size; rank++)
        if (job->ranks[rank].exit && job->ranks[rank].exit->status == RK_ABORTED)
            return true;
    return false;
}

static void print_agreement(const rk_terminal *terminal, const rk_examination *examination) {
    char text[512] = "";
    rk_text_append(text, sizeof text,
                   "Checked %s against the reference; the worst error is %.0f%% of its tolerance.",
                   rk_count_label(examination->compared, "observed tensor").text,
                   100 * examination->worst_ratio);
    if (examination->unchecked > 0)
        rk_text_append(text, sizeof text,
                       " In %d more, from %s on, rounding noise would hide an error of %.2g%%.",
                       examination->unchecked, examination->first_unchecked.text,
                       100 * examination->resolution);
    rk_print_paragraph(terminal, "", INDENT, text);
}

void rk_explain(const rk_terminal *terminal, const rk_job_record *job,
                const rk_examination *examination) {
    const rk_finding *finding = &examination->finding;
    if (finding->kind == RK_NO_FINDING) {
        if (examination->compared > 0 || !job->traits.may_observe_nothing)
            print_agreement(terminal, examination);
        return;
    }
    rk_print_paragraph(terminal, "", INDENT, finding->message);
    if (finding->kind == RK_ERROR && finding->location_count > 0)
        rk_print_paragraph(terminal, "  at", 5, finding->locations[0].text);
    if (finding->error > 0)
        print_distance(terminal, finding);
    if ((finding->kind == RK_ERROR || finding->kind == RK_LEAK) && finding->rank_count > 0)
        print_retries(terminal, job, finding);
    bool explains_waits = finding->kind == RK_DEADLOCK || finding->kind == RK_COLLECTIVE_MISMATCH ||
                          finding->kind == RK_ERROR ||
                          (job->traits.may_time_out_waiting && finding->kind == RK_TIMEOUT);
    if (explains_waits && is_anyone_waiting(job))
        print_ranks(terminal, job, finding);
    if (finding->is_cycle)
        print_cycle(terminal, finding);
    if (finding->usual_cause) {
        fputc('\n', terminal->stream);
        rk_print_paragraph(terminal, "", INDENT, finding->usual_cause);
    }
}

// Under --strict one of the warnings is the finding, and is not told twice.
static int count_other_warnings(const rk_outcome *outcome) {
    return outcome->warnings.count -
           (rk_warning_of_kind(&outcome->warnings, outcome->examination.finding.kind) != NULL);
}

void rk_print_headline(const rk_terminal *terminal, const rk_outcome *outcome, const char *clean) {
    FILE *out = terminal->stream;
    const rk_finding *finding = &outcome->examination.finding;
    const rk_job_coverage *coverage = &outcome->command.coverage;
    int warnings = count_other_warnings(outcome);
    const char *color = warnings ? terminal->yellow : terminal->green;
    if (warnings && strcmp(clean, "clean") == 0)
        clean = "no finding";
    if (outcome->lacking)
        fprintf(out, "%s%s must apply, and did not", terminal->yellow,
                rk_checks_label(outcome->lacking, 0).text);
    else if (outcome->verdict == RK_VERDICT_ERROR)
        fprintf(out, "%scould not be run", terminal->yellow);
    else if (finding->kind != RK_NO_FINDING)
        fprintf(out, "%s%s in step %d", terminal->red, rk_finding_kind_name(finding->kind),
                finding->step);
    else if (!coverage->is_known)
        fprintf(out, "%s%s", color, clean);
    else if (coverage->applied)
        fprintf(out, "%s%s under %s", color, clean,
                rk_checks_label(coverage->applied, coverage->partial).text);
    else
        fprintf(out, "%sit ran, but no check applied", terminal->yellow);
    if (warnings)
        fprintf(out, ", with %s", rk_count_label(warnings, "warning").text);
}

static void print_warning(const rk_terminal *terminal, const rk_finding *warning) {
    fprintf(terminal->stream, "\n  %sWarning: %s in step %d%s\n", terminal->yellow,
            rk_finding_kind_name(warning->kind), warning->step, terminal->plain);
    rk_print_paragraph(terminal, "", 2 * INDENT, warning->message);
    for (int i = 0; i < warning->location_count; i++)
        if (!strstr(warning->message, warning->locations[i].text))
            rk_print_paragraph(terminal, "    at", 7, warning->locations[i].text);
    rk_print_paragraph(terminal, "", 2 * INDENT, rk_usual_cause_of(warning));
}

void rk_explain_command(const rk_terminal *terminal, const rk_outcome *outcome) {
    enum { NOTE_WIDTH = 15 };
    const rk_job_coverage *coverage = &outcome->command.coverage;
    if (coverage->compared_steps > 0 && coverage->compared_steps < coverage->steps)
        rk_print_paragraph(terminal, "", INDENT,
                           rk_label_of("That covers the first %d of the job's %d steps.",
                                       coverage->compared_steps, coverage->steps)
                               .text);
    for (int i = 0; i < outcome->warnings.count; i++)
        if (outcome->warnings.items[i]->kind != outcome->examination.finding.kind)
            print_warning(terminal, outcome->warnings.items[i]);
    if (outcome->command.logs[0] &&
        (outcome->examination.finding.kind != RK_NO_FINDING || outcome->warnings.count > 0))
        fputc('\n', terminal->stream);
    const char *label = "  Not checked";
    rk_gap gap;
    for (const char *rest = coverage->gaps; rk_next_gap(&rest, &gap); label = "") {
        char line[sizeof coverage->gaps];
        snprintf(line, sizeof line, "%.*s: %.*s", gap.check.length, gap.check.start,
                 gap.reason.length, gap.reason.start);
        rk_print_paragraph(terminal, label, NOTE_WIDTH, line);
    }
    if (outcome->command.logs[0])
        rk_print_paragraph(terminal, "  Logs", NOTE_WIDTH, outcome->command.logs);
}
