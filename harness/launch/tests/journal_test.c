#include "harness/launch/journal.h"

#include "reports/tests/support.h"

typedef struct {
    rk_error error;
    int moments, interrupted_rank;
} reading;

// Writes an event some times into a small journal of two ranks, and reads it back.
static reading write_and_read(rk_event event, int times, unsigned kinds, rk_interruption cut) {
    reading read = {0};
    rk_journal *journal = NULL;
    rk_job_record record;
    assert_int_equal(rk_journal_open(&journal, 1024, &read.error), RK_OK);
    assert_int_equal(rk_record_open(&record, 2, &read.error), RK_OK);
    rk_recorder recorder = rk_journal_begin(journal, 0, kinds);
    for (int i = 0; i < times; i++)
        recorder.record(recorder.self, &event);
    recorder.record(recorder.self, &(rk_event){.kind = RK_EVENT_RUNNING, .rank = 1});
    rk_journal_read(journal, (rk_job_record *[]){&record}, 1, cut, &read.error);
    read.moments = record.ranks[0].moments.count;
    read.interrupted_rank = record.interruption.rank;
    rk_record_close(&record);
    rk_journal_close(journal);
    return read;
}

static const rk_event entered = {RK_EVENT_ENTERED, .body = "model", .body_size = sizeof "model"};
static const rk_interruption uncut = {.how = RK_RAN_TO_THE_END};

static void a_pass_keeps_only_the_kinds_that_it_asked_for(void **state) {
    (void)state;
    assert_int_equal(write_and_read(entered, 3, RK_ALL_EVENTS, uncut).moments, 3);
    assert_int_equal(write_and_read(entered, 3, RK_EVENT_BIT(RK_EVENT_EXIT), uncut).moments, 0);
}

static void a_full_journal_is_an_error_unless_the_job_never_ended(void **state) {
    (void)state;
    assert_mentions(write_and_read(entered, 100, RK_ALL_EVENTS, uncut).error.message, "1.0 KiB");
    reading read =
        write_and_read(entered, 100, RK_ALL_EVENTS, (rk_interruption){.how = RK_RAN_OUT_OF_TIME});
    assert_int_equal(read.error.status, RK_OK);
    assert_int_equal(read.interrupted_rank, 1);
    assert_in_range(read.moments, 1, 99);
}

static void events_that_repeat_others_take_no_room_for_their_contents(void **state) {
    (void)state;
    enum { RANKS = 40, ODD_RANK = 17, VALUES = 100 };
    rk_error error;
    rk_journal *journal = NULL;
    rk_job_record record;
    assert_int_equal(rk_journal_open(&journal, 4096, &error), RK_OK);
    assert_int_equal(rk_record_open(&record, RANKS, &error), RK_OK);
    rk_recorder recorder = rk_journal_begin(journal, 0, RK_ALL_EVENTS);
    rk_journal_fold_repeats(journal);
    const rk_tensor_event about = {"x", .shape = RK_SHAPE(VALUES)};
    for (int rank = 0; rank < RANKS; rank++) {
        const float values[VALUES] = {[VALUES - 1] = (float)(rank == ODD_RANK)};
        recorder.record(recorder.self, &(rk_event){RK_EVENT_TENSOR, rank, 0, &about, values,
                                                   sizeof about, sizeof values});
    }
    assert_int_equal(rk_journal_read(journal, (rk_job_record *[]){&record}, 1, uncut, &error),
                     RK_OK);
    assert_int_equal(record.observations.count, RANKS);
    for (int rank = 0; rank < RANKS; rank++) {
        const rk_observation *seen = &record.observations.items[rank];
        assert_int_equal(seen->rank, rank);
        assert_string_equal(seen->about->name, "x");
        assert_true(((const float *)seen->values)[VALUES - 1] == (rank == ODD_RANK));
    }
    rk_record_close(&record);
    rk_journal_close(journal);
}

#define BODY(type, ...) .body = &(type){__VA_ARGS__}, .body_size = sizeof(type)

static void a_damaged_event_is_refused(void **state) {
    (void)state;
    const rk_event damaged[] = {
        {RK_EVENT_RECOVERED, .rank = 2},
        {RK_EVENT_ENTERED, .body = "unending", .body_size = 3},
        {RK_EVENT_EXIT, BODY(int, 0)},
        {RK_EVENT_COMPLETED, BODY(int, 0)},
        {RK_EVENT_POSTED, BODY(rk_ledger_entry, .group = 1)},
        {RK_EVENT_GROUP, BODY(rk_group_event, .id = 1), .tail = &(int){2},
         .tail_size = sizeof(int)},
        {RK_EVENT_TENSOR, BODY(rk_tensor_event, .shape = RK_SHAPE(4))},
        {.kind = RK_EVENT_KINDS},
    };
    for (int i = 0; i < RK_LENGTH(damaged); i++)
        assert_mentions(write_and_read(damaged[i], 1, RK_ALL_EVENTS, uncut).error.message,
                        "damaged");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_keeps_only_the_kinds_that_it_asked_for),
        cmocka_unit_test(a_full_journal_is_an_error_unless_the_job_never_ended),
        cmocka_unit_test(events_that_repeat_others_take_no_room_for_their_contents),
        cmocka_unit_test(a_damaged_event_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
