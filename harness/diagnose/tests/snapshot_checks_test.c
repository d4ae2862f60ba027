// Dumps in, a diagnosis out. The NCCL dumps follow PyTorch's source, and come from no GPU.
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"
#include "harness/diagnose/tests/synthetic_dumps.h"

typedef struct {
    const char *config, *ranks[4];
    const char *says[5]; // in the kind of finding, its message, the suspects and what was not seen
} story;

static void check_stories(const story *stories, int count) {
    for (const story *next = stories; next < stories + count; next++) {
        rk_diagnosis diagnosis;
        rk_test_diagnose(&diagnosis, next->config ? next->config : "", next->ranks,
                         RK_LENGTH(next->ranks));
        char text[8192] = "";
        rk_text_append(text, sizeof text, "<%s> %s", rk_finding_kind_name(diagnosis.finding.kind),
                       diagnosis.finding.message);
        rk_text_append(text, sizeof text, "\nsuspects:");
        RK_EACH(rank, diagnosis.suspects)
            rk_text_append(text, sizeof text, " %d", *rank);
        rk_text_append(text, sizeof text, ".");
        RK_EACH(sentence, diagnosis.unseen)
            rk_text_append(text, sizeof text, "\n%s", sentence->text);
        rk_diagnosis_close(&diagnosis);
        if (!rk_test_mentions(text, next->says))
            fail_msg("story %td: %s", next - stories, text);
    }
}

#define STORIES(name, ...)                                                                         \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        const story stories[] = {__VA_ARGS__};                                                     \
        check_stories(stories, RK_LENGTH(stories));                                                \
    }

#define GROUP(name, ranks) "\"" name "\":{\"ranks\":\"" ranks "\"}"
#define SUM(state, group, number) state " " #group " " #number " [[4]] [[4]] nccl:all_reduce;"
#define DONE(group, number) SUM("completed", group, number)
#define OPEN(group, number) SUM("scheduled", group, number)
#define GLOO(state, group, number) state " " #group " " #number " [[4]] [[4]] gloo:all_reduce;"
#define MESSAGE(state, number, name) state " 0 " #number " [[4]] [[4]] nccl:" name ";"
#define BATCH(state, number) state " 0 p" #number " [] [] nccl:coalesced;"
#define PART(size) "scheduled 0 1 [[" #size "]] [[" #size "]] nccl:_broadcast_oop;"

// clang-format off
STORIES(sizes_that_differ_by_right_are_no_finding,
    {.ranks = {"completed 0 1 [[3]] [[5]] nccl:all_to_all",
               "completed 0 1 [[7]] [[5]] nccl:all_to_all"}, .says = {"<nothing>"}},
    {.ranks = {"completed 0 1 [[4]] [[4],[4]] nccl:gather; completed 0 2 [[4]] [[4],[4]] nccl:scatter",
               "completed 0 1 [[4]] [[0]] nccl:gather; completed 0 2 [[4]] [[0]] nccl:scatter"},
     .says = {"<nothing>"}},
    {.ranks = {"retired 0 1 [[2,4]] [[4]] gloo:scatter", "retired 0 1 [] [[4]] gloo:scatter"},
     .says = {"<nothing>"}},
    {.ranks = {"completed 0 1 [[2]] [[2],[3]] nccl:all_gather",
               "completed 0 1 [[3]] [[2],[3]] nccl:all_gather"}, .says = {"<nothing>"}},
    {.ranks = {PART(2) PART(3) "completed 0 1 [] [] nccl:coalesced",
               "wrapped;" PART(3) "completed 0 1 [] [] nccl:coalesced"},
     .says = {"<nothing>", "rank 1: the ring buffer"}},
    {.ranks = {"completed 0 1 [[2,2]] [[2,2,2]] nccl:all_gather",
               "completed 0 1 [[4]] [[8]] nccl:_all_gather_base"}, .says = {"<nothing>"}})

STORIES(dumps_of_different_moments_are_no_finding,
    {.ranks = {DONE(0, 1) DONE(0, 2) OPEN(0, 3), DONE(0, 1)},
     .says = {"<nothing>", "What rank 1 did last"}},
    {.ranks = {DONE(0, 1) OPEN(0, 2), OPEN(0, 1)}, .says = {"<nothing>", "were moving"}},
    {.ranks = {OPEN(0, 1), OPEN(0, 1)}, .says = {"<nothing>", "ranks 0,1", "network"}},
    {.ranks = {GLOO("retired", 0, 1) GLOO("retired", 0, 2), GLOO("retired", 0, 1)},
     .says = {"<nothing>", "collective 2", "without rank 1, so either it timed out"}},
    {.ranks = {"completed 0 1 [[9]] [[9]] nccl:send 0->1;" MESSAGE("completed", 2, "send 0->1"),
               MESSAGE("completed", 2, "recv 1<-0")},
     .says = {"<nothing>", "rank 1: the ring buffer has wrapped or was reset"}},
    {.ranks = {"wrapped;" DONE(0, 8) DONE(0, 9), NULL, "wrapped;" DONE(0, 9)},
     .says = {"<nothing>", "rank 1: the dump is missing", "ranks 0,2: the ring"}})

STORIES(the_first_mismatch_is_shown_from_both_sides,
    {.ranks = {DONE(0, 1) "started 0 2 [[5]] [[5]] nccl:all_reduce; scheduled 0 3 [] [] nccl:barrier",
               "wrapped;" OPEN(0, 2) OPEN(0, 3)},
     .says = {"<collective-mismatch> collective 2", "rank 0 posted all_reduce bf16[5]",
              "rank 1 posted all_reduce bf16[4]", "do not say which"}},
    {.ranks = {"started 0 1 [[4]] [[4],[4]] nccl:scatter", "started 0 1 [[3]] [[0]] nccl:scatter"},
     .says = {"<collective-mismatch>", "scatter bf16[4]", "scatter bf16[3]"}},
    {.ranks = {PART(2) PART(3), PART(2) PART(4)}, .says = {"<collective-mismatch>", "size"}},
    {.config = GROUP("1", "[0, 2]"),
     .ranks = {"started 1 1 [[4]] [[4]] nccl:send 0->1", "", "started 1 1 [[6]] [[6]] nccl:recv 1<-0"},
     .says = {"<collective-mismatch> message 1 of group 1", "to rank 2", "from rank 0"}})

STORIES(a_rank_that_never_comes_is_named,
    {.ranks = {DONE(0, 1) OPEN(0, 2), DONE(0, 1), DONE(0, 1) OPEN(0, 2)},
     .says = {"<deadlock> ranks 0,2 wait for rank 1 in collective 2", "having last posted",
              "set up an NCCL communicator"}},
    {.ranks = {MESSAGE("started", 1, "recv 0<-1")},
     .says = {"<deadlock> rank 0 waits for rank 1", "left no dump"}},
    {.config = GROUP("0", "[0, 1, 2]"), .ranks = {OPEN(0, 1), OPEN(0, 1)},
     .says = {"<deadlock> ranks 0,1 wait for rank 2", "left no dump"}},
    {.config = GROUP("1", "[1, 2]") "," GROUP("2", "[0, 1]"), .ranks = {OPEN(2, 1), OPEN(1, 1), ""},
     .says = {"<deadlock> rank 1 waits for rank 2"}},
    {.ranks = {GLOO("scheduled", 1, 1), GLOO("scheduled", 0, 1)},
     .says = {"<deadlock> rank 0 waits for an unknown member", "meanwhile rank 1", "inferred"}})

STORIES(cycles_are_found_though_the_hosts_ran_ahead,
    {.config = GROUP("1", "[0, 1]"), .ranks = {OPEN(0, 1) OPEN(1, 1), OPEN(1, 1) OPEN(0, 1)},
     .says = {"<deadlock> rank 0 waits for rank 1", "group 0", "rank 1 waits for rank 0", "group 1"}},
    {.ranks = {MESSAGE("scheduled", 1, "recv 0<-1") MESSAGE("scheduled", 2, "send 0->1"),
               MESSAGE("scheduled", 1, "recv 1<-0") MESSAGE("scheduled", 2, "send 1->0")},
     .says = {"<deadlock> rank 0 waits for rank 1 in message 1", "recv", "rank 1 waits for rank 0"}},
    {.ranks = {"wrapped;" MESSAGE("started", 9, "send 0->1"),
               "wrapped;" MESSAGE("started", 9, "send 1->0")}, .says = {"<deadlock>"}})

STORIES(a_batch_has_the_state_of_its_closing_entry,
    {.ranks = {MESSAGE("scheduled", 1, "send 0->1") MESSAGE("scheduled", 1, "recv 0<-1") BATCH("started", 1),
               MESSAGE("scheduled", 1, "send 1->0") MESSAGE("scheduled", 1, "recv 1<-0") BATCH("started", 1)},
     .says = {"<nothing>", "were moving"}},
    {.ranks = {MESSAGE("scheduled", 1, "send 0->1") BATCH("completed", 1) OPEN(0, 1),
               MESSAGE("scheduled", 1, "recv 1<-0") BATCH("completed", 1)},
     .says = {"<deadlock> rank 0 waits for rank 1 in collective 1"}})

#define PAIRS GROUP("1", "[0, 1]") "," GROUP("2", "[2, 3]") "," GROUP("3", "[0, 2]") "," GROUP("4", "[1, 3]")
#define WORLD GROUP("0", "[0, 1, 2, 3]")

STORIES(every_chain_is_followed_to_its_end,
    {.config = PAIRS, .ranks = {OPEN(1, 1), "", OPEN(2, 1), ""}, .says = {"suspects: 1 3."}},
    {.config = PAIRS, .ranks = {OPEN(3, 1), OPEN(4, 1), "", OPEN(2, 1)}, .says = {"suspects: 2."}},
    // Rank 2 posted its side, but behind a call that waits.
    {.config = PAIRS, .ranks = {OPEN(3, 1), "", OPEN(2, 1) OPEN(3, 1), ""}, .says = {"suspects: 3."}},
    {.config = PAIRS, .ranks = {OPEN(1, 1), "", OPEN(2, 1), NULL}, .says = {"suspects: 1."}},
    {.config = WORLD, .ranks = {OPEN(0, 1), "", OPEN(0, 1), NULL}, .says = {"suspects: 1."}},
    {.config = WORLD, .ranks = {OPEN(0, 1), NULL, OPEN(0, 1), OPEN(0, 1)}, .says = {"suspects: 1."}},
    {.config = WORLD, .ranks = {OPEN(0, 1), OPEN(0, 1)}, .says = {"<deadlock>", "suspects:."}},
    // Rank 2's collective stands behind its receive, so it is in no cycle with rank 1.
    {.config = PAIRS, .ranks = {NULL, OPEN(1, 1), MESSAGE("scheduled", 1, "recv 2<-1") OPEN(0, 1), OPEN(2, 1)},
     .says = {"suspects: 0."}},
    {.config = WORLD, .ranks = {OPEN(0, 1)}, .says = {"<deadlock>", "left no dump", "suspects:."}},
    {.ranks = {DONE(0, 1), DONE(0, 1), DONE(0, 1) OPEN(0, 2), DONE(0, 1)},
     .says = {"<deadlock> rank 2 waits for ranks 0,1,3", "one too many", "suspects: 2."}})

STORIES(the_ranks_that_stand_out_of_a_cycle_or_a_mismatch_are_suspects,
    {.config = GROUP("1", "[0, 1, 2]"), .ranks = {OPEN(1, 1), OPEN(0, 1), OPEN(1, 1), OPEN(0, 1)},
     .says = {"<deadlock>", "suspects: 1."}},
    {.config = PAIRS, .ranks = {OPEN(1, 1), OPEN(0, 1), OPEN(0, 1), OPEN(0, 1)},
     .says = {"<deadlock> rank 0 waits for rank 1", "suspects:."}},
    {.config = PAIRS, .ranks = {OPEN(0, 1), OPEN(1, 1), OPEN(3, 1), OPEN(4, 1)}, .says = {"suspects: 0."}},
    // A receive that was posted early closes a circle, but the chain goes on to rank 2.
    {.config = PAIRS, .ranks = {MESSAGE("scheduled", 1, "recv 0<-1") OPEN(3, 1), OPEN(1, 1), "", ""},
     .says = {"<deadlock> rank 0 waits for rank 2", "suspects: 2."}},
    {.ranks = {PART(2), PART(3)}, .says = {"<collective-mismatch>", "suspects:."}},
    {.config = GROUP("1", "[0, 3]"), .ranks = {OPEN(1, 1), PART(2), PART(3), ""},
     .says = {"<collective-mismatch>", "suspects: 3."}})

STORIES(counters_tell_a_stopped_gpu_from_those_that_wait_for_it,
    {.config = GROUP("1", "[0, 1]"),
     .ranks = {"status 1=7/4;" OPEN(1, 5) OPEN(1, 6) OPEN(1, 7), "status 1=7/6;" OPEN(1, 7)},
     .says = {"<deadlock> rank 1 waits for rank 0", "seems to have stopped", "suspects: 0.", "only the active"}},
    // Only its counters show that rank 1 is past group 1's calls.
    {.config = GROUP("0", "[0, 1]") "," GROUP("1", "[0, 1]"),
     .ranks = {"status 0=3/3 1=6/4;" OPEN(1, 5) OPEN(1, 6), "status 0=4/3 1=6/6;" OPEN(0, 4)},
     .says = {"<deadlock> rank 1 waits for rank 0 in collective 4", "suspects: 0."}},
    {.ranks = {"status 0=5/4;" OPEN(0, 5), "status 0=6/5;" OPEN(0, 6), "status 0=6/5;" OPEN(0, 6)},
     .says = {"or the call differed", "suspects: 0."}},
    {.config = PAIRS, .ranks = {OPEN(3, 1), "", "status 2=6/5;" OPEN(2, 6), "status 2=5/4;" OPEN(2, 5)},
     .says = {"or the call differed", "suspects: 3."}},
    {.ranks = {MESSAGE("scheduled", 1, "send 0->1"), MESSAGE("completed", 1, "recv 1<-0") OPEN(0, 1)},
     .says = {"never finished message 1", "suspects: 0."}},
    // A call that differed may have ended on rank 2 alone.
    {.ranks = {"status 0=5/4;" OPEN(0, 5), "status 0=5/4;" OPEN(0, 5), "status 0=6/5;" OPEN(0, 6)},
     .says = {"<nothing>", "suspects:."}},
    {.ranks = {SUM("started", 0, 1), OPEN(0, 1)}, .says = {"stuck in earlier work", "suspects: 1."}},
    {.config = GROUP("0", "[0, 1]"), .ranks = {"status 0=9/8;" OPEN(0, 9), "status 0=8/8;"},
     .says = {"rank 1 never called collective 9", "suspects: 1.", "finished operations of ranks 0,1"}},
    // The job ran on between the dumps.
    {.ranks = {"status 0=6/4;" OPEN(0, 5) OPEN(0, 6), "status 0=9/8;" OPEN(0, 9)},
     .says = {"<nothing>", "suspects:."}},
    // All that is left of rank 1's finished batch.
    {.ranks = {"status 0=2/1 1=3/2;" OPEN(1, 3),
               "status 0=1/1 1=2/2;" MESSAGE("scheduled", 1, "send 1->0") MESSAGE("scheduled", 1, "recv 1<-0")},
     .config = GROUP("0", "[0, 1]") "," GROUP("1", "[0, 1]"), .says = {"suspects: 1."}})

STORIES(an_entry_that_was_retired_as_it_was_issued_is_open_only_if_unanswered,
    {.ranks = {MESSAGE("retired", 1, "send 0->1") MESSAGE("retired", 2, "recv 0<-1"),
               MESSAGE("retired", 1, "send 1->0") MESSAGE("retired", 2, "recv 1<-0")},
     .says = {"<nothing>"}},
    {.ranks = {SUM("retired", 0, 1) SUM("retired", 0, 2), SUM("retired", 0, 1)},
     .says = {"<deadlock> rank 0 waits for rank 1 in collective 2", "suspects: 1."}},
    {.ranks = {MESSAGE("retired", 1, "recv 0<-1"), ""}, .says = {"<deadlock>", "suspects: 1."}},
    {.ranks = {"wrapped;" OPEN(0, 9), "wrapped;" DONE(0, 8) MESSAGE("retired", 7, "recv 1<-2"), "wrapped;" OPEN(0, 9)},
     .says = {"<nothing>", "suspects:.", "last messages of rank 1"}},
    // Once the buffers have wrapped, messages are counted from a collective, or by their numbers.
    {.ranks = {"wrapped;" DONE(0, 8) MESSAGE("retired", 7, "recv 0<-1"), "wrapped;" DONE(0, 8), "wrapped;" DONE(0, 8)},
     .says = {"<deadlock> rank 0 waits for rank 1", "suspects: 1."}},
    {.ranks = {"wrapped;" DONE(0, 8) MESSAGE("retired", 7, "recv 0<-1") OPEN(0, 9),
               "wrapped;" DONE(0, 8) MESSAGE("retired", 4, "send 1->0"), "wrapped;" DONE(0, 8) OPEN(0, 9)},
     .says = {"never called collective 9", "suspects: 1."}},
    {.ranks = {"wrapped;" MESSAGE("retired", 7, "recv 0<-1") MESSAGE("retired", 8, "recv 0<-1"),
               "wrapped;" MESSAGE("retired", 7, "send 1->0")}, .says = {"<deadlock>", "suspects: 1."}},
    {.ranks = {"wrapped;" MESSAGE("retired", 7, "send 0->1") MESSAGE("retired", 8, "recv 0<-1"),
               "wrapped;" MESSAGE("retired", 7, "send 1->0") MESSAGE("retired", 8, "recv 1<-0")},
     .says = {"<nothing>"}})
// clang-format on

// Replaces a text in the second rank's dump.
static void check_edited(const char *first, const char *second, const char *old, const char *new,
                         const char *note) {
    char *dumps[] = {rk_test_dump("", first), rk_test_dump("", second)};
    const char *at = strstr(dumps[1], old);
    assert_non_null(at);
    char edited[4096] = "";
    rk_text_append(edited, sizeof edited, "%.*s%s%s", (int)(at - dumps[1]), dumps[1], new,
                   at + strlen(old));
    rk_snapshot snapshot;
    rk_diagnosis diagnosis;
    rk_error error;
    rk_dump_reader reader = rk_dump_reader_open(&snapshot);
    assert_int_equal(rk_dump_reader_add(&reader, 0, dumps[0], strlen(dumps[0]), &error), RK_OK);
    assert_int_equal(rk_dump_reader_add(&reader, 1, edited, strlen(edited), &error), RK_OK);
    assert_int_equal(rk_dump_reader_finish(&reader, &error), RK_OK);
    assert_int_equal(rk_diagnose(&snapshot, &diagnosis, &error), RK_OK);
    assert_mentions(
        diagnosis.finding.kind ? diagnosis.finding.message : diagnosis.unseen.items[0].text, note);
    rk_diagnosis_close(&diagnosis);
    rk_dump_reader_close(&reader);
    rk_snapshot_close(&snapshot);
    free(dumps[0]);
    free(dumps[1]);
}

static void dtypes_statuses_and_numbers_are_heeded(void **state) {
    (void)state;
    check_edited(OPEN(0, 1), OPEN(0, 1), "BFloat16", "Half", "differs in dtype");
    check_edited("", OPEN(1, 1), "undefined", "mesh_tp", "of group 1 (mesh_tp), all_reduce");
    check_edited(DONE(0, 1) OPEN(0, 2), OPEN(0, 1), "{",
                 "{\"pg_status\":{\"0\":{\"last_completed_collective\":\"1\"}},",
                 "rank 0 waits for rank 1 in collective 2");
    check_edited(OPEN(0, 1),
                 MESSAGE("scheduled", 1, "send 1->0") "completed 0 p1 [] [] nccl:coalesced",
                 "0,\"p2p_seq_id\":1,\"is_p2p\":true,\"profiling_name\":\"nccl:co",
                 "1,\"p2p_seq_id\":1,\"profiling_name\":\"nccl:co", "were moving");
}

static void a_world_may_be_larger_than_a_finding(void **state) {
    (void)state;
    const char *ranks[3 * RK_MAX_FINDING_RANKS];
    for (int rank = 0; rank < RK_LENGTH(ranks); rank++)
        ranks[rank] = rank == 3000 ? "started 0 1 [] [] nccl:all_reduce_barrier" : OPEN(0, 1);
    rk_diagnosis diagnosis;
    rk_test_diagnose(&diagnosis, "", ranks, RK_LENGTH(ranks));
    assert_mentions(diagnosis.finding.message, "ranks 0-2999,3001-3071",
                    "rank 3000 posted barrier");
    assert_int_equal(diagnosis.finding.ranks[diagnosis.finding.rank_count - 1], 3000);
    rk_diagnosis_close(&diagnosis);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_differ_by_right_are_no_finding),
        cmocka_unit_test(dumps_of_different_moments_are_no_finding),
        cmocka_unit_test(the_first_mismatch_is_shown_from_both_sides),
        cmocka_unit_test(a_rank_that_never_comes_is_named),
        cmocka_unit_test(cycles_are_found_though_the_hosts_ran_ahead),
        cmocka_unit_test(a_batch_has_the_state_of_its_closing_entry),
        cmocka_unit_test(every_chain_is_followed_to_its_end),
        cmocka_unit_test(the_ranks_that_stand_out_of_a_cycle_or_a_mismatch_are_suspects),
        cmocka_unit_test(counters_tell_a_stopped_gpu_from_those_that_wait_for_it),
        cmocka_unit_test(an_entry_that_was_retired_as_it_was_issued_is_open_only_if_unanswered),
        cmocka_unit_test(dtypes_statuses_and_numbers_are_heeded),
        cmocka_unit_test(a_world_may_be_larger_than_a_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
