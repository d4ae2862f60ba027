// What the check `collectives` makes of a probe's messages, and how it explains waits.
#include <stdio.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/pytorch/exec/timeout_cause.h"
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
    assert_non_null(message);
    assert_true(rk_job_log_add(job, rank, message, 1));
    json_decref(message);
}

enum { RANKS = 3 };

static rk_job_log begin(void) {
    rk_job_log job;
    rk_error error;
    assert_int_equal(rk_job_log_open(&job, RANKS, &error), RK_OK);
    for (int rank = 0; rank < RANKS; rank++) {
        rk_rank_log_begin_program(&job.ranks[rank], "2");
        say(&job, rank, "{'is': 'group', 'key': 'w', 'name': 'world', 'members': [0, 1, 2]}");
    }
    return job;
}

// The rank's next ticket, at line 1 of "RANK.py".
static void post(rk_job_log *job, int rank, const char *op, const char *fields) {
    say(job, rank,
        "{'is': 'post', 'ticket': %d, 'group': 'w', 'op': '%s', 'like': '%s', 'dtype': 'f32', "
        "'shape': [4], 'at': '%d.py:1', %s}",
        job->ranks[rank].ledger.count + 1, op, op, rank, fields);
}

static void wait_in_last(rk_job_log *job, int rank) {
    say(job, rank, "{'is': 'wait', 'ticket': %d}", job->ranks[rank].ledger.count);
}

static rk_finding finding_in(rk_job_log *job) {
    rk_evidence evidence = {0};
    rk_examination examination;
    rk_error error;
    rk_job_log_examine(job);
    assert_int_equal(rk_job_log_to_record(job, &evidence.job, &error), RK_OK);
    assert_int_equal(rk_examine(&evidence, &examination, &error), RK_OK);
    rk_evidence_close(&evidence);
    return examination.finding;
}

static rk_finding timeout_in(rk_job_log *job) {
    job->interruption = rk_cause_of_timeout(job);
    job->interruption.seconds = 9;
    return finding_in(job);
}

static void a_race_is_that_of_the_first_step_with_both_lines(void **state) {
    (void)state;
    rk_job_log job = begin();
    say(&job, 0, "{'is': 'step'}");
    for (int rank = 0; rank < RANKS; rank++)
        say(&job, rank,
            "{'is': 'early_use', 'op': 'all_reduce', 'group': 'world', 'posted_at': 'x.py:1', "
            "'use': 'div_', 'writes': true, 'at': 'x.py:2'}");
    rk_finding race = finding_in(&job);
    assert_int_equal(race.kind, RK_RACE);
    assert_string_equal(race.message,
                        "rank 1: a buffer was written by div_ at x.py:2 while in flight: its "
                        "all_reduce on group world, posted at x.py:1, had not been waited for");
    assert_string_equal(rk_ranks_label(race.ranks, race.rank_count).text, "ranks 1,2");
    assert_int_equal(race.location_count, 2);
    rk_job_log_close(&job);
}

static void a_shared_group_is_a_warning_beside_any_finding(void **state) {
    (void)state;
    rk_job_log job = begin();
    say(&job, 2,
        "{'is': 'unordered', 'group': 'world', 'calls': [{'thread': 'a', 'op': 'barrier', 'at': "
        "'x.py:1'}, {'thread': 'b', 'op': 'gather', 'at': 'x.py:2'}]}");
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    post(&job, 0, "barrier", "'sequence': 0");
    post(&job, 1, "all_gather", "'purpose': 'gather_object', 'thread': 'b'");
    assert_mentions(finding_in(&job).message, "f32[4] (gather_object, in thread b) at 1.py:1");
    assert_mentions(job.alarms->warnings[RK_SHARED_GROUP - RK_FIRST_WARNING].message,
                    "thread a posted barrier at x.py:1; thread b posted gather at x.py:2");
    rk_job_log_close(&job);
}

static void calls_of_new_group_must_agree_unless_each_rank_is_alone(void **state) {
    (void)state;
    rk_job_log job = begin();
    for (int rank = 0; rank < RANKS; rank++)
        post(&job, rank, "barrier", rk_label_of("'sequence': 1, 'roster': [%d]", rank).text);
    post(&job, 0, "barrier", "'sequence': 2, 'roster': [0, 1]");
    post(&job, 1, "barrier", "'sequence': 2, 'roster': [0, 1]");
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    post(&job, 2, "barrier", "'sequence': 2, 'roster': [2]");
    assert_string_equal(finding_in(&job).message,
                        "call 2 of new_group differs in members: ranks 0,1 posted new_group [0,1] "
                        "at 0.py:1; rank 2 posted new_group [2] at 2.py:1");
    rk_job_log_close(&job);
}

static void reductions_of_one_size_must_have_the_same_parameters(void **state) {
    (void)state;
    enum { CALLS = 3 * RK_CALLS_WITH_PARAMETERS };
    rk_job_log job = begin();
    for (int call = 0; call < CALLS; call++)
        for (int rank = 0; rank < 2; rank++)
            post(&job, rank, "reduce_scatter",
                 rk_label_of("'sequence': %d, 'parameters': 'a r%d'", call, rank).text);
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    for (int rank = 0; rank < 2; rank++)
        post(&job, rank, "reduce_scatter",
             rk_label_of("'sequence': %d, 'must_agree': true, 'parameters': '%s'", CALLS,
                         rank ? "a e.10" : "a e.1 f g h i")
                 .text);
    rk_finding mismatch = finding_in(&job);
    assert_mentions(
        mismatch.message, "differs in parameters",
        "rank 0 has e.1, f, g, h and 1 more, which rank 1 lacks; rank 1 has e.10, which");
    assert_string_equal(mismatch.tensor.text, "e.1");
    rk_job_log_close(&job);
}

static void a_receive_from_anyone_is_stuck_only_if_nobody_can_send(void **state) {
    (void)state;
    rk_job_log job = begin();
    post(&job, 0, "receive", "'peer': 0, 'from_anyone': true");
    wait_in_last(&job, 0);
    post(&job, 1, "barrier", "'sequence': 0");
    wait_in_last(&job, 1);
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    post(&job, 2, "barrier", "'sequence': 0");
    wait_in_last(&job, 2);
    assert_mentions(finding_in(&job).message, "rank 0 waits for rank 1 in receive from any rank",
                    "rank 1 waits for rank 0 in barrier");
    post(&job, 2, "send", "'peer': 0");
    say(&job, 2, "{'is': 'wait', 'ticket': 1}");
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    rk_job_log_close(&job);
}

static void a_threads_wait_proves_nothing_while_the_peer_has_a_free_thread(void **state) {
    (void)state;
    rk_job_log job = begin();
    post(&job, 0, "receive", "'peer': 1, 'thread': 'saver'");
    wait_in_last(&job, 0);
    post(&job, 1, "receive", "'peer': 0");
    say(&job, 1, "{'is': 'wait', 'ticket': 1, 'has_threads': true}");
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    wait_in_last(&job, 1);
    assert_int_equal(finding_in(&job).kind, RK_DEADLOCK);
    rk_job_log_close(&job);
}

static void a_timeout_blames_the_network_only_if_all_sides_wait(void **state) {
    (void)state;
    rk_job_log job = begin();
    for (int rank = 0; rank < 2; rank++) {
        post(&job, rank, "barrier", "'sequence': 0");
        wait_in_last(&job, rank);
    }
    assert_mentions(timeout_in(&job).message, "rank 2 was still busy after 9 s; rank 0 waits in");

    post(&job, 2, "receive", "'peer': 0, 'thread': 'reader'");
    say(&job, 2,
        "{'is': 'wait', 'others': [{'what': 'for a future', 'is_main': true, 'at': '2.py:7'}, "
        "{'ticket': 1}]}");
    assert_string_equal(timeout_in(&job).message,
                        "rank 0 was still waiting after 9 s; rank 0 waits in barrier at 0.py:1; "
                        "rank 1 waits in barrier at 1.py:1; rank 2 waits for a future at 2.py:7; "
                        "rank 2 waits in receive f32[4] from rank 0 (in thread reader) at 2.py:1");

    post(&job, 2, "barrier", "'ended': [1]");
    assert_null(strstr(timeout_in(&job).message, "reader"));
    wait_in_last(&job, 2);
    assert_mentions(timeout_in(&job).message, "the network");
    rk_job_log_close(&job);
}

// Both ranks have posted both messages, as a host does that runs ahead of its GPU.
static void a_call_that_is_queued_behind_a_wait_meets_nothing(void **state) {
    (void)state;
    rk_job_log job = begin();
    for (int rank = 0; rank < 2; rank++) {
        post(&job, rank, "receive", rank ? "'peer': 0" : "'peer': 1");
        post(&job, rank, "send", rank ? "'peer': 0" : "'peer': 1");
        say(&job, rank, "{'is': 'wait', 'ticket': 1, 'behind': [2]}");
    }
    assert_mentions(finding_in(&job).message, "rank 0 waits for rank 1 in receive");
    say(&job, 1, "{'is': 'wait', 'ticket': 1, 'batch': [2]}");
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    rk_job_log_close(&job);
}

static void a_peer_may_end_without_an_optional_call(void **state) {
    (void)state;
    rk_job_log job = begin();
    post(&job, 0, "barrier", "'is_optional': true");
    wait_in_last(&job, 0);
    job.ranks[1].has_exited = job.ranks[2].has_exited = true;
    assert_int_equal(finding_in(&job).kind, RK_NO_FINDING);
    post(&job, 0, "barrier", "'sequence': 1");
    wait_in_last(&job, 0);
    assert_int_equal(finding_in(&job).kind, RK_DEADLOCK);
    rk_job_log_close(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_race_is_that_of_the_first_step_with_both_lines),
        cmocka_unit_test(a_shared_group_is_a_warning_beside_any_finding),
        cmocka_unit_test(calls_of_new_group_must_agree_unless_each_rank_is_alone),
        cmocka_unit_test(reductions_of_one_size_must_have_the_same_parameters),
        cmocka_unit_test(a_receive_from_anyone_is_stuck_only_if_nobody_can_send),
        cmocka_unit_test(a_threads_wait_proves_nothing_while_the_peer_has_a_free_thread),
        cmocka_unit_test(a_call_that_is_queued_behind_a_wait_meets_nothing),
        cmocka_unit_test(a_peer_may_end_without_an_optional_call),
        cmocka_unit_test(a_timeout_blames_the_network_only_if_all_sides_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
