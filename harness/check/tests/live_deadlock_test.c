// Telling a deadlock from the ledgers of a job that is still running.
#include <ctype.h>
#include <string.h>

#include "harness/check/live_deadlock.h"
#include "reports/tests/support.h"

enum { RANKS = 3, MOST_ENTRIES = 16, ELEMENTS = 4, BYTES = 4 * ELEMENTS };

typedef struct {
    rk_job_record record;
    rk_ledger_entry entries[MOST_ENTRIES];
    int count;
} ledgers;

static void tell(ledgers *job, int rank, rk_event_kind kind, const void *body, size_t size) {
    rk_error error;
    rk_event event = {.kind = kind, .rank = rank, .body = body, .body_size = size};
    assert_int_equal(rk_record_add(&job->record, &event, 0, &error), RK_OK);
}

static void add_group(ledgers *job, const rk_group_event *about) {
    static const int members[RANKS] = {0, 1, 2};
    rk_error error;
    rk_event event = {.kind = RK_EVENT_GROUP,
                      .body = about,
                      .body_size = sizeof *about,
                      .tail = members,
                      .tail_size = sizeof members};
    assert_int_equal(rk_record_add(&job->record, &event, 0, &error), RK_OK);
}

// A letter an event. Entries take the next ticket, and the next sequence number of their kind.
//
//   a  an all-reduce    m  one of another size    t  one on a twin group
//   >N a send to N      <N a receive from N       +  the next entry joins the batch
//   .  the oldest unfinished entry has ended      w  it waits for that entry    x  it has exited
static void play(ledgers *job, int rank, const char *script) {
    static const rk_exit_event ending = {0};
    int64_t sequences[2 + 2 * RANKS] = {0};
    rk_ticket ticket = 0;
    for (const char *at = script; *at; at++) {
        const rk_posted *pending = rk_record_pending(&job->record, rank);
        if (*at == '+') {
            ticket--;
        } else if (*at == 'x') {
            tell(job, rank, RK_EVENT_EXIT, &ending, sizeof ending);
        } else if (*at == '.') {
            tell(job, rank, RK_EVENT_COMPLETED, &pending->index, sizeof(int));
        } else if (*at == 'w') {
            tell(job, rank, RK_EVENT_WAITING, &pending->entry->batch, sizeof(rk_ticket));
        } else {
            char letter = *at;
            rk_comm_op op = letter == '>' ? RK_SEND : letter == '<' ? RK_RECEIVE : RK_ALL_REDUCE;
            int peer = rk_is_collective(op) ? -1 : *++at - '0';
            rk_ledger_entry *entry = &job->entries[job->count++];
            *entry = (rk_ledger_entry){
                .group = letter == 't',
                .sequence = sequences[peer < 0 ? letter == 't' : 2 + 2 * peer + (op == RK_SEND)]++,
                .batch = ++ticket,
                .signature = {op, RK_F32, RK_SHAPE(ELEMENTS + (letter == 'm')), RK_SUM,
                              .peer = peer}};
            tell(job, rank, RK_EVENT_POSTED, entry, sizeof *entry);
        }
    }
}

static bool is_deadlocked(int64_t eager, const char *first, const char *second, const char *third) {
    static const rk_group_event groups[] = {{0, "world"}, {1, "twin"}};
    ledgers job = {0};
    rk_error error;
    assert_int_equal(rk_record_open(&job.record, RANKS, &error), RK_OK);
    add_group(&job, &groups[0]);
    add_group(&job, &groups[1]);
    play(&job, 0, first);
    play(&job, 1, second);
    play(&job, 2, third);
    bool stalled = rk_is_deadlocked(&job.record, eager);
    rk_record_close(&job.record);
    return stalled;
}

static void waits_that_nothing_can_end_are_a_stall(void **state) {
    (void)state;
    assert_true(is_deadlocked(0, "aw", "aw", "x"));
    assert_true(is_deadlocked(0, "aw", "aw", "mw"));
    assert_true(is_deadlocked(0, "atw", "atw", "taw"));
    assert_true(is_deadlocked(0, "a.aw", "a.aw", "a.x"));
    assert_true(is_deadlocked(0, "<1w", "<2w", "<0w"));
    assert_true(is_deadlocked(0, ">1<1w", ">0<0w", "x"));
    assert_true(is_deadlocked(0, ">2w", "<0w", "x"));
    assert_true(is_deadlocked(0, ">1+<2w.", "<0.x", "x"));
    assert_true(is_deadlocked(0, "aw", "aw", "awx")); // it left without doing its part
}

static void a_rank_that_runs_may_yet_come(void **state) {
    (void)state;
    assert_false(is_deadlocked(0, "aw", "aw", ""));
    assert_false(is_deadlocked(0, "aw", "aw", "m"));
    assert_false(is_deadlocked(0, "a.aw", "a.aw", "aw.m")); // its wait is over
    assert_false(is_deadlocked(0, "<1w", "<0w", ""));
}

static void what_all_have_come_to_will_end(void **state) {
    (void)state;
    assert_false(is_deadlocked(0, "x", "x", "x"));
    assert_false(is_deadlocked(0, "aw", "aw", "aw"));
    assert_false(is_deadlocked(0, ">1w", "<0w", "aw"));
    assert_false(is_deadlocked(0, "<2+>1w", "<0w", "x"));
    assert_false(is_deadlocked(0, ">0+<0w", "x", "x"));
}

static void an_eager_send_needs_no_receiver(void **state) {
    (void)state;
    assert_false(is_deadlocked(BYTES, ">1w", ">0w", "x"));
    assert_true(is_deadlocked(BYTES - 1, ">1w", ">0w", "x"));
    assert_false(is_deadlocked(BYTES, ">1.x", "<0w", "x"));
    assert_true(is_deadlocked(BYTES, ">1.x", "<0.<0w", "x"));
}

// Each rank's events are cut off at every point, in a job that ends well.
static void no_lag_makes_a_sound_job_look_stalled(void **state) {
    (void)state;
    const char *scripts[RANKS] = {"aw.>1w.taw.w.x", "aw.<0w.>2+<2w..tw.aw.x", "aw.<1+>1w..taw.w.x"};
    rk_label received[RANKS];
    for (int cuts = 0; cuts < 24 * 24 * 24; cuts++) {
        bool whole = true;
        for (int rank = 0, rest = cuts; rank < RANKS; rank++, rest /= 24) {
            received[rank] = rk_label_of("%.*s", rest % 24, scripts[rank]);
            char next = scripts[rank][strlen(received[rank].text)];
            whole = whole && !isdigit((unsigned char)next);
        }
        if (whole && is_deadlocked(0, received[0].text, received[1].text, received[2].text))
            fail_msg("stalled at '%s', '%s', '%s'", received[0].text, received[1].text,
                     received[2].text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waits_that_nothing_can_end_are_a_stall),
        cmocka_unit_test(a_rank_that_runs_may_yet_come),
        cmocka_unit_test(what_all_have_come_to_will_end),
        cmocka_unit_test(an_eager_send_needs_no_receiver),
        cmocka_unit_test(no_lag_makes_a_sound_job_look_stalled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
