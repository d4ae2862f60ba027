#include "harness/run/installed_verdict.h"

#include <string.h>

#include "harness/case/command_case.h"

#define UNKNOWN "could not tell, since "

// 0 for what the job's exit tells.
static unsigned check_that_sees(rk_finding_kind kind) {
    switch (kind) {
    case RK_CRASH:
    case RK_ERROR:
    case RK_TIMEOUT:
        return 0;
    case RK_REPLICA_DIVERGENCE:
    case RK_COPY_DIVERGENCE:
        return RK_CHECK_REPLICAS;
    case RK_REFERENCE_DIVERGENCE:
    case RK_LOSS_SCALE:
    case RK_DETACHED_GATHER:
        return RK_CHECK_REFERENCE;
    case RK_REPEATED_SAMPLES:
    case RK_REPEATED_ORDER:
    case RK_EVALUATION_PADDING:
        return RK_CHECK_DATA;
    case RK_UNTRAINED_PARAMETERS:
    case RK_ZERO_LEARNING_RATE:
    case RK_NOT_FINITE:
        return RK_CHECK_UPDATES;
    default:
        return RK_CHECK_COLLECTIVES;
    }
}

// A script fails for many reasons, so a failure proves the bug only by its message.
static void judge_as_documented(const rk_case *subject, rk_outcome *outcome) {
    rk_finding_kind kind = rk_case_alarm(subject);
    if (check_that_sees(kind) || subject->mentions)
        rk_set_verdict(outcome, RK_VERDICT_FAIL, "the installed packages have this bug");
    else
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       UNKNOWN "the case has no 'mentions' that would tell its %s from any other",
                       rk_finding_kind_name(kind));
}

static void judge_otherwise(const rk_case *subject, rk_outcome *outcome) {
    rk_finding_kind found = outcome->examination.finding.kind;
    unsigned needed = check_that_sees(rk_case_alarm(subject));
    if (found != RK_NO_FINDING && found == subject->finding)
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       UNKNOWN "the checks found another %s than the bug's",
                       rk_finding_kind_name(found));
    else if (found != RK_NO_FINDING)
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       UNKNOWN "the checks found %s, and the bug gives %s",
                       rk_finding_kind_name(found), rk_finding_kind_name(rk_case_alarm(subject)));
    else if (rk_warning_of_kind(&outcome->warnings, rk_case_warning(subject)))
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       UNKNOWN "the script got the warning %s, but not as the case documents it",
                       rk_finding_kind_name(rk_case_warning(subject)));
    else if (!outcome->command.coverage.is_known)
        rk_set_verdict(outcome, RK_VERDICT_ERROR, UNKNOWN "the script did not run to its end");
    else if (needed & ~outcome->command.coverage.applied)
        rk_set_verdict(outcome, RK_VERDICT_ERROR,
                       UNKNOWN "the check %s, which would see the bug, did not apply",
                       rk_checks_list(needed).text);
    else
        rk_set_verdict(outcome, RK_VERDICT_PASS, "%s", "");
}

void rk_judge_installed(const rk_cell_run *run, rk_outcome *outcome) {
    const rk_case *subject = run->cell.pairing->subject;
    char reason[sizeof outcome->reason];
    memcpy(reason, outcome->reason, sizeof reason);
    if (rk_reason_to_skip(run->cell))
        rk_set_verdict(outcome, RK_VERDICT_SKIP, "%s", rk_reason_to_skip(run->cell));
    else if (outcome->verdict == RK_VERDICT_PASS)
        judge_as_documented(subject, outcome);
    else if (outcome->verdict == RK_VERDICT_FAIL)
        judge_otherwise(subject, outcome);
    else if (outcome->verdict == RK_VERDICT_ERROR)
        rk_set_verdict(outcome, RK_VERDICT_ERROR, UNKNOWN "%s", reason);
}
