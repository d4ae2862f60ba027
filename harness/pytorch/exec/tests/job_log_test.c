// From a probe's messages to a finding.
#include <stdio.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/pytorch/exec/job_log.h"
#include "reports/tests/support.h"

static void RK_PRINTF(3, 4) say(rk_job_log *job, int rank, const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *message = json_loads(line, 0, NULL);
    assert_true(rk_rank_log_add(&job->ranks[rank], message, 1));
    json_decref(message);
}

// Two ranks, which are both in the groups "a" and "b".
static rk_job_log begin(void) {
    rk_job_log job;
    rk_error error;
    assert_int_equal(rk_job_log_open(&job, 2, &error), RK_OK);
    for (int rank = 0; rank < 2; rank++) {
        rk_rank_log_begin_program(&job.ranks[rank], "2");
        say(&job, rank, "{'is': 'group', 'key': 'a', 'name': 'a', 'members': [0, 1]}");
        say(&job, rank, "{'is': 'group', 'key': 'b', 'name': 'b', 'members': [0, 1]}");
    }
    return job;
}

typedef struct {
    int rank, ticket;
    const char *group;
    int sequence, size;
} sum;

// The one before it has ended.
static void post(rk_job_log *job, sum what) {
    say(job, what.rank,
        "{'is': 'post', 'ticket': %d, 'group': '%s', 'sequence': %d, 'op': 'all_reduce', "
        "'like': 'all_reduce', 'dtype': 'f32', 'shape': [%d], 'at': 'x.py:1', 'ended': [%d]}",
        what.ticket, what.group, what.sequence, what.size, what.ticket - 1);
}

static rk_finding_kind finding_in(const rk_job_log *job) {
    rk_evidence evidence = {0};
    rk_examination examination;
    rk_error error;
    assert_int_equal(rk_job_log_to_record(job, &evidence.job, &error), RK_OK);
    assert_int_equal(rk_examine(&evidence, &examination, &error), RK_OK);
    rk_evidence_close(&evidence);
    return examination.finding.kind;
}

static void a_deadlock_needs_both_to_wait_and_ends_with_a_wait(void **state) {
    (void)state;
    rk_job_log job = begin();
    post(&job, (sum){0, 1, "a", 0, 4});
    post(&job, (sum){1, 1, "b", 0, 4});
    say(&job, 0, "{'is': 'wait', 'ticket': 1}");
    assert_int_equal(finding_in(&job), RK_NO_FINDING);
    say(&job, 1, "{'is': 'wait', 'ticket': 1}");
    assert_int_equal(finding_in(&job), RK_DEADLOCK);
    job.checks_off = RK_CHECK_COLLECTIVES;
    assert_int_equal(finding_in(&job), RK_NO_FINDING);
    job.checks_off = 0;
    post(&job, (sum){1, 2, "a", 0, 4});
    assert_int_equal(finding_in(&job), RK_NO_FINDING);
    rk_job_log_close(&job);
}

static void the_loss_of_a_peer_is_a_wait_until_nothing_explains_it(void **state) {
    (void)state;
    rk_job_log job = begin();
    post(&job, (sum){0, 1, "a", 0, 4});
    say(&job, 0, "{'is': 'failure', 'message': 'Connection closed by peer', 'ended': [1]}");
    assert_int_equal(finding_in(&job), RK_NO_FINDING);
    job.ranks[1].has_exited = true;
    assert_int_equal(finding_in(&job), RK_DEADLOCK);
    job.blames_the_cut_off = true;
    assert_int_equal(finding_in(&job), RK_ERROR);
    rk_job_log_close(&job);
}

static void a_long_run_stays_small_and_its_end_is_still_checked(void **state) {
    (void)state;
    enum { STEPS = 20000 };
    rk_job_log job = begin();
    for (int step = 0; step < STEPS; step++)
        for (int rank = 0; rank < 2; rank++) {
            post(&job, (sum){rank, step + 1, "a", step, 4});
            say(&job, rank, "{'is': 'step'}");
            rk_rank_log_forget(&job.ranks[rank]);
        }
    assert_in_range(job.ranks[0].ledger.count, 1, STEPS / 4);
    assert_int_equal(finding_in(&job), RK_NO_FINDING);
    for (int rank = 0; rank < 2; rank++)
        post(&job, (sum){rank, STEPS + 1, "a", STEPS, 4 + rank});
    assert_int_equal(finding_in(&job), RK_COLLECTIVE_MISMATCH);
    rk_job_log_close(&job);
}

static void a_reduction_that_is_not_told_agrees_with_any(void **state) {
    (void)state;
    static const char *const reductions[][2] = {{"sum", ""}, {"sum", "max"}};
    for (int i = 0; i < RK_LENGTH(reductions); i++) {
        rk_job_log job = begin();
        for (int rank = 0; rank < 2; rank++)
            say(&job, rank,
                "{'is': 'post', 'ticket': 1, 'group': 'a', 'op': 'all_reduce', 'like': "
                "'all_reduce', "
                "'reduction': '%s'}",
                reductions[i][rank]);
        assert_int_equal(finding_in(&job), i == 0 ? RK_NO_FINDING : RK_COLLECTIVE_MISMATCH);
        rk_job_log_close(&job);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deadlock_needs_both_to_wait_and_ends_with_a_wait),
        cmocka_unit_test(the_loss_of_a_peer_is_a_wait_until_nothing_explains_it),
        cmocka_unit_test(a_reduction_that_is_not_told_agrees_with_any),
        cmocka_unit_test(a_long_run_stays_small_and_its_end_is_still_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
