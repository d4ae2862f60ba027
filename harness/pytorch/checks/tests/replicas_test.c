// From the probes' fingerprints to an alarm, or to none.
#include <stdio.h>
#include <string.h>

#include "harness/pytorch/checks/copies.h"
#include "harness/pytorch/exec/job_log.h"
#include "reports/tests/support.h"

#define ONE "'numbers': '000000000000f03f'"

static bool RK_PRINTF(3, 4) say(rk_job_log *job, int rank, const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *message = json_loads(line, 0, NULL);
    assert_non_null(message);
    bool is_taken = rk_job_log_add(job, rank, message, 1);
    json_decref(message);
    return is_taken;
}

// Every rank has a trained weight `w`, which starts equal.
static rk_job_log begin(int world_size, const char *basis) {
    rk_job_log job;
    rk_error error;
    assert_int_equal(rk_job_log_open(&job, world_size, &error), RK_OK);
    for (int rank = 0; rank < world_size; rank++) {
        assert_true(say(&job, rank, "{'is': 'world'}"));
        assert_true(say(&job, rank,
                        "{'is': 'replicas', 'new': [{'id': 1, 'key': 'w', 'name': 'w', 'kind': "
                        "'stepped', 'basis': '%s', 'start': 1, 'is_varied': true, 'is_trained': "
                        "true}]}",
                        basis));
    }
    return job;
}

static void step(rk_job_log *job, int rank, int weight, int gradient) {
    assert_true(say(job, rank, "{'is': 'replicas', 'values': [[1, %d, %d, %d, 'varied']], " ONE "}",
                    job->ranks[rank].step, weight, gradient));
    assert_true(say(job, rank, "{'is': 'step'}"));
}

static const rk_finding *alarm_of(rk_job_log *job) {
    rk_job_log_examine(job);
    const rk_finding *finding = &job->alarms->finding;
    return finding->kind ? finding : &job->alarms->warnings[RK_COPY_DIVERGENCE - RK_FIRST_WARNING];
}

static void the_end_of_a_long_run_is_still_checked(void **state) {
    (void)state;
    enum { STEPS = 20000 };
    rk_job_log job = begin(2, "ddp");
    for (int i = 0; i < 2 * STEPS; i++)
        step(&job, i % 2, i / 2, 1);
    assert_int_equal(alarm_of(&job)->kind, RK_NO_FINDING);
    for (int rank = 0; rank < 2; rank++)
        step(&job, rank, rank, 1);
    assert_int_equal(alarm_of(&job)->kind, RK_REPLICA_DIVERGENCE);
    assert_int_equal(alarm_of(&job)->step, STEPS);
    rk_job_log_close(&job);
}

static void a_rank_far_ahead_keeps_its_first_steps_and_stays_small(void **state) {
    (void)state;
    enum { STEPS = 40000 };
    rk_job_log job = begin(2, "ddp");
    for (int i = 0; i < STEPS; i++)
        step(&job, 1, i, 1);
    const rk_copies *copies = job.states[1];
    assert_in_range(copies->ranks[1].by_id.items[0]->values.count, 1, STEPS / 2);
    step(&job, 0, 7, 2);
    assert_int_equal(alarm_of(&job)->kind, RK_REPLICA_DIVERGENCE);
    assert_int_equal(alarm_of(&job)->step, 0);
    rk_job_log_close(&job);
}

static void an_equal_start_is_a_warning_until_the_copies_rejoin(void **state) {
    (void)state;
    rk_job_log job = begin(2, "inferred");
    for (int rank = 0; rank < 2; rank++)
        step(&job, rank, 2 + rank, 2 + rank);
    assert_int_equal(alarm_of(&job)->kind, RK_COPY_DIVERGENCE);
    job.checks_off = RK_CHECK_COLLECTIVES; // which alone tells shards from copies
    assert_int_equal(alarm_of(&job)->kind, RK_NO_FINDING);
    job.checks_off = 0;
    for (int rank = 0; rank < 2; rank++)
        step(&job, rank, 4, 2 + rank);
    assert_int_equal(alarm_of(&job)->kind, RK_NO_FINDING);
    rk_job_log_close(&job);
}

static void weights_that_shared_gradients_are_replicas(void **state) {
    (void)state;
    rk_job_log job = begin(2, "inferred");
    for (int i = 0; i < 4; i++)
        step(&job, i % 2, i < 2 ? 2 : 3 + i, i < 2 ? 2 : 3 + i);
    assert_int_equal(alarm_of(&job)->kind, RK_REPLICA_DIVERGENCE);
    assert_int_equal(alarm_of(&job)->step, 1);
    rk_job_log_close(&job);
}

// Ranks 0 and 1 are one pipeline, and 2 and 3 another.
static void stages_are_compared_only_with_the_same_stage(void **state) {
    (void)state;
    for (int is_reduced = 0; is_reduced < 2; is_reduced++) {
        rk_job_log job = begin(4, "inferred");
        for (int rank = 3; rank >= 0; rank--) {
            assert_true(
                say(&job, rank, "{'is': 'replicas', 'exchanges': [['send', [%d]]]}", rank ^ 1));
            int value = 2 + (is_reduced ? rank % 2 : rank);
            step(&job, rank, value, value);
        }
        assert_int_equal(alarm_of(&job)->kind, is_reduced ? RK_NO_FINDING : RK_COPY_DIVERGENCE);
        assert_int_equal(alarm_of(&job)->ranks[1], is_reduced ? 0 : 2);
        rk_job_log_close(&job);
    }
}

static void a_damaged_message_is_refused(void **state) {
    (void)state;
    static const char *const fields[] = {
        "'values': [[2, 0, 0, 0, '']], " ONE, "'values': [[1, 0, 0, 0, '']]",
        "'values': [[1, 0, 0, 0, 'x']], " ONE, "'new': [{'id': 2, 'kind': 'x'}]",
        "'exchanges': [['send', [2]]]"};
    rk_job_log job = begin(2, "ddp");
    for (int i = 0; i < RK_LENGTH(fields); i++)
        assert_false(say(&job, 0, "{'is': 'replicas', %s}", fields[i]));
    rk_job_log_close(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_end_of_a_long_run_is_still_checked),
        cmocka_unit_test(a_rank_far_ahead_keeps_its_first_steps_and_stays_small),
        cmocka_unit_test(an_equal_start_is_a_warning_until_the_copies_rejoin),
        cmocka_unit_test(weights_that_shared_gradients_are_replicas),
        cmocka_unit_test(stages_are_compared_only_with_the_same_stage),
        cmocka_unit_test(a_damaged_message_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
