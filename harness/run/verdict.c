#include "harness/run/verdict.h"

#include <stdio.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/check/usual_cause.h"
#include "harness/run/installed_verdict.h"
#include "reports/checks.h"
#include "runtime/base/clock.h"

const char *rk_verdict_name(rk_verdict verdict) {
    static const char *const names[RK_VERDICTS] = {[RK_VERDICT_PASS] = "pass",
                                                   [RK_VERDICT_FAIL] = "fail",
                                                   [RK_VERDICT_SKIP] = "skip",
                                                   [RK_VERDICT_ERROR] = "error"};
    return names[verdict];
}

void rk_set_verdict(rk_outcome *outcome, rk_verdict verdict, const char *format, ...) {
    outcome->verdict = verdict;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome->reason, sizeof outcome->reason, format, arguments);
    va_end(arguments);
}

static bool should_show(rk_cell cell) {
    return cell.variant == RK_FAULTY && cell.pairing->prediction.shows;
}

rk_finding_kind rk_documented_finding(rk_cell cell) {
    return should_show(cell) ? cell.pairing->subject->finding : RK_NO_FINDING;
}

rk_finding_kind rk_documented_warning(rk_cell cell) {
    return should_show(cell) ? rk_case_warning(cell.pairing->subject) : RK_NO_FINDING;
}

// The reason, if every rank declined the topology before doing any work. If only some did, or
// later, that is an error like any other.
static const char *refusal_of(const rk_job_record *record) {
    for (const rk_rank_record *rank = record->ranks; rank < record->ranks + record->world_size;
         rank++)
        if (!rank->exit || rank->exit->status != RK_UNSUPPORTED || rank->step > 0)
            return NULL;
    return record->world_size > 0 ? record->ranks[0].exit->message : NULL;
}

static bool is_usable_reference(const rk_job_record *reference, rk_outcome *outcome) {
    rk_finding trouble = {0};
    rk_check_exits(reference, &trouble);
    rk_error error;
    if (rk_check_deadlock(reference, &trouble, &error) != RK_OK) {
        rk_set_verdict(outcome, RK_VERDICT_ERROR, "%s", error.message);
        return false;
    }
    if (trouble.kind != RK_NO_FINDING)
        rk_set_verdict(outcome, RK_VERDICT_ERROR, "the reference did not finish: %s",
                       trouble.message);
    return trouble.kind == RK_NO_FINDING;
}

static void take_warnings(rk_cell cell, const rk_evidence *evidence, rk_outcome *outcome) {
    const rk_case_command *command = cell.pairing->subject->command;
    rk_finding *finding = &outcome->examination.finding;
    outcome->warnings = rk_warnings_of(evidence->job.alarms, command->warnings_off);
    bool promotes = command->is_strict && rk_record_ended_well(&evidence->job);
    for (int i = 0; promotes && i < outcome->warnings.count; i++)
        if (finding->kind == RK_NO_FINDING &&
            outcome->warnings.items[i]->kind != rk_documented_warning(cell))
            *finding = *outcome->warnings.items[i];
    finding->usual_cause = rk_usual_cause_of(finding);
}

static bool has_text(const rk_finding *finding, const char *text) {
    return finding && strstr(finding->message, text);
}

// The kind of warning that a case names must be there where its bug shows, and nowhere else.
static void hold_against_the_case(rk_cell cell, const rk_evidence *evidence, rk_outcome *outcome) {
    const rk_finding *finding = &outcome->examination.finding;
    bool is_untried = finding->kind == RK_NO_FINDING && evidence->job.fault.was_missed;
    rk_finding_kind documented = rk_documented_finding(cell);
    const char *mentions = should_show(cell) ? cell.pairing->subject->mentions : NULL;
    rk_finding_kind named = rk_case_warning(cell.pairing->subject);
    const rk_finding *warning = rk_warning_of_kind(&outcome->warnings, named);
    // Silence counts as clean only if there was something to hear. A command has its exit status,
    // and says which of the other checks did not apply.
    if (finding->kind == RK_NO_FINDING && !rk_record_ended_well(&evidence->job))
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       "a rank did not finish, and no check can say why");
    else if (finding->kind == RK_NO_FINDING && outcome->examination.compared == 0 &&
             !evidence->job.traits.may_observe_nothing)
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       "the case observed no tensor that its rounding noise allows to be checked");
    else if (is_untried && cell.pairing->topology.fault != RK_NO_FAULT)
        rk_set_verdict(outcome, cell.pairing->is_listed ? RK_VERDICT_FAIL : RK_VERDICT_SKIP, "%s",
                       rk_fault_label(evidence).text);
    else if (is_untried && documented != RK_NO_FINDING)
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "expected %s, but %s",
                       rk_finding_kind_name(documented), rk_fault_label(evidence).text);
    else if (finding->kind != documented)
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "expected %s, found %s",
                       rk_finding_kind_name(documented), rk_finding_kind_name(finding->kind));
    else if (warning && !should_show(cell))
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "expected nothing, found the warning %s",
                       rk_finding_kind_name(named));
    else if (!warning && rk_documented_warning(cell) != RK_NO_FINDING)
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "expected the warning %s, which was not given",
                       rk_finding_kind_name(named));
    else if (mentions && !has_text(finding, mentions) && !has_text(warning, mentions))
        rk_set_verdict(outcome, RK_VERDICT_FAIL,
                       "found another %s than the documented one, which mentions '%s'",
                       rk_finding_kind_name(rk_case_alarm(cell.pairing->subject)), mentions);
}

void rk_judge(rk_cell cell, const rk_evidence *evidence, rk_outcome *outcome) {
    *outcome = (rk_outcome){.verdict = RK_VERDICT_PASS};
    const char *refusal = rk_reason_to_skip(cell);
    if (!refusal && cell.pairing->unfit) {
        rk_set_verdict(outcome, RK_VERDICT_SKIP, "%s", cell.pairing->unfit);
        return;
    }
    if (!refusal)
        refusal = refusal_of(&evidence->reference);
    if (!refusal)
        refusal = refusal_of(&evidence->job);
    if (refusal) {
        if (cell.pairing->is_listed)
            rk_set_verdict(outcome, RK_VERDICT_FAIL,
                           "the case lists this topology, but it was declined: %s", refusal);
        else
            rk_set_verdict(outcome, RK_VERDICT_SKIP, "%s", refusal);
        return;
    }
    bool usable = is_usable_reference(&evidence->reference, outcome);
    for (int i = 0; usable && i < RK_NOISY_RUNS; i++)
        usable = is_usable_reference(&evidence->noisy[i], outcome);
    if (!usable)
        return;
    rk_error error;
    if (rk_examine(evidence, &outcome->examination, &error) == RK_OK) {
        if (cell.pairing->subject->command)
            take_warnings(cell, evidence, outcome);
        hold_against_the_case(cell, evidence, outcome);
    } else {
        outcome->examination = (rk_examination){0};
        rk_set_verdict(outcome, RK_VERDICT_ERROR, "%s", error.message);
    }
}

// A check that is demanded matters only where silence would be taken for its word.
static void hold_against_demands(const rk_case_command *command, rk_outcome *outcome) {
    rk_job_coverage *coverage = &outcome->command.coverage;
    if (outcome->examination.finding.kind != RK_NO_FINDING ||
        outcome->verdict == RK_VERDICT_ERROR) {
        *coverage = (rk_job_coverage){0};
        return;
    }
    if (!(coverage->applied & RK_CHECK_REFERENCE)) // then its agreement says nothing
        outcome->examination.compared = coverage->compared_steps = 0;
    outcome->lacking = command->must_check & ~coverage->applied;
    char reasons[RK_MESSAGE_SIZE] = "";
    rk_label lacking = rk_checks_list(outcome->lacking);
    rk_gap gap;
    for (const char *rest = coverage->gaps; rk_next_gap(&rest, &gap);)
        if (rk_lists_check(lacking.text, gap.check))
            rk_text_append(reasons, sizeof reasons, "%s%.*s: %.*s", reasons[0] ? "; " : "",
                           gap.check.length, gap.check.start, gap.reason.length, gap.reason.start);
    if (outcome->lacking)
        rk_set_verdict(outcome, RK_VERDICT_ERROR, "%s must apply, and did not (%s)",
                       rk_checks_label(outcome->lacking, 0).text, reasons);
}

void rk_judge_run(const rk_cell_run *run, bool fails_on_skip, rk_outcome *outcome) {
    double start = rk_now();
    if (run->obstacle.status == RK_OK) {
        rk_judge(run->cell, &run->evidence, outcome);
    } else {
        *outcome = (rk_outcome){0};
        rk_set_verdict(outcome,
                       run->obstacle.status == RK_UNSUPPORTED ? RK_VERDICT_SKIP : RK_VERDICT_ERROR,
                       "%s", run->obstacle.message);
    }
    outcome->cost = run->cost;
    outcome->command = run->command;
    if (run->command.coverage.is_known)
        hold_against_demands(run->cell.pairing->subject->command, outcome);
    if (rk_is_on_installed(run->cell.pairing->subject))
        rk_judge_installed(run, outcome);
    if (fails_on_skip && outcome->verdict == RK_VERDICT_SKIP) {
        char reason[sizeof outcome->reason];
        memcpy(reason, outcome->reason, sizeof reason);
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "skipped, which --fail-on-skip forbids: %s",
                       reason);
    }
    outcome->seconds = run->seconds + rk_now() - start;
}
