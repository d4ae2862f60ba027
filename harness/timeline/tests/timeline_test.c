// The stored timeline, and `--trace`.
#include <stdlib.h>

#include "harness/tests/program.h"

#define A_HANG "pipeline-receive-before-drain"
#define OPERATIONS                                                                                 \
    "FROM cells JOIN timelines ON timelines.id = timeline_id, json_each(timeline, '$.ranks') "     \
    "rank, "                                                                                       \
    "json_each(rank.value, '$.operations') op "

static void a_deadlocks_timeline_has_its_cycle_and_is_shared_by_its_seeds(void **state) {
    rk_test_process process;
    rk_test_run(
        &process, 0,
        (rk_test_command){WORDS("run", A_HANG, "--topology=pp=2", "--seeds=5"), .folder = *state});
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(*) FROM timelines; SELECT timeline ->> 'waits' FROM timelines WHERE "
                "timeline ->> 'is_cycle'",
                "2\n[[0,1],[1,0]]");
    assert_rows(FOLDERS_DATABASE,
                "SELECT DISTINCT variant, rank.value ->> 'ending', op.value ->> 'label', op.value "
                "->> 'pending' " OPERATIONS "WHERE op.value ->> 'blamed'",
                "faulty|waiting|receive i64[10] from rank 1|1\nfaulty|waiting|receive i64[10] from "
                "rank 0|1");
}

static void a_large_worlds_timeline_keeps_both_sides_of_a_mismatch(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "disagrees", "--topology=dp=40", "--variant=faulty");
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(*), count(DISTINCT op.value ->> 'meets'), count(DISTINCT op.value "
                "->> 'label') " OPERATIONS "WHERE op.value ->> 'blamed'",
                "16|1|2");
}

static double number_at(const json_t *event, const char *key) {
    return json_number_value(json_object_get(event, key));
}

// Perfetto drops a slice that overlaps another of its track without lying within it.
static void assert_slices_nest(const json_t *events) {
    for (size_t i = 0; i < json_array_size(events); i++)
        for (size_t j = 0; j < i; j++) {
            const json_t *later = json_array_get(events, i);
            const json_t *earlier = json_array_get(events, j);
            if (!json_object_get(later, "dur") || !json_object_get(earlier, "dur") ||
                number_at(later, "pid") != number_at(earlier, "pid") ||
                number_at(later, "tid") != number_at(earlier, "tid"))
                continue;
            double end = number_at(earlier, "ts") + number_at(earlier, "dur");
            assert_true(number_at(later, "ts") >= number_at(earlier, "ts") &&
                        number_at(later, "dur") >= 0);
            assert_true(number_at(later, "ts") > end - 1e-4 ||
                        number_at(later, "ts") + number_at(later, "dur") < end + 1e-4);
        }
}

// The caller frees the trace's text.
static char *checked_trace(const char *path) {
    json_t *trace = json_load_file(path, 0, NULL);
    assert_true(json_array_size(json_object_get(trace, "traceEvents")) > 0);
    assert_slices_nest(json_object_get(trace, "traceEvents"));
    char *text = json_dumps(trace, 0);
    json_decref(trace);
    return text;
}

static void a_trace_has_each_cell_with_its_steps_queue_and_finding(void **state) {
    rk_label path = rk_test_path(state, "trace.json");
    rk_test_process process;
    for (int i = 0; i < 2; i++) {
        RANKLE(&process, 0, "repro", A_HANG, "--topology=dp=2,pp=2,accum=2", "--backend",
               i ? "mpi" : "sim", "--trace", path.text);
        char *text = checked_trace(path.text);
        assert_mentions(text, A_HANG " faulty", A_HANG " fixed");
        assert_mentions(text, "rank 0 queue", "step 0 (never ended)", "\"at\": \"cases/",
                        "rank 3 queue", "\"deadlock\"", "\"step 2\"", "all_reduce(sum)");
        free(text);
    }
    RANKLE(&process, 0, "train", "workloads/unet/workload.yaml", "--topology=pp=3,accum=2", "--out",
           rk_test_path(state, "out").text, "--trace", path.text);
    char *text = checked_trace(path.text);
    assert_mentions(text, "workloads/unet", "\"step 1\"", "send f32");
    free(text);
    rk_test_refuses(2, WORDS("run", "--seeds=100", "--trace", path.text),
                    WORDS("at most 1000 cells"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_deadlocks_timeline_has_its_cycle_and_is_shared_by_its_seeds),
        FOLDER_TEST(a_large_worlds_timeline_keeps_both_sides_of_a_mismatch),
        FOLDER_TEST(a_trace_has_each_cell_with_its_steps_queue_and_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
