// The database under many writers, kills and a full disk.
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "harness/tests/cells.h"
#include "harness/tests/program.h"

#define SOME_CELLS(...)                                                                            \
    ((rk_test_command){                                                                            \
        WORDS("run", "crashes", "--variant=fixed", "--topology=dp=1", "--json", __VA_ARGS__),      \
        .test_cases = true, .folder = *state})

static void eight_runs_at_once_share_a_new_database(void **state) {
    enum { RUNS = 8 };
    rk_test_process *processes = test_calloc(RUNS, sizeof *processes);
    for (int i = 0; i < RUNS; i++)
        rk_test_start(&processes[i], SOME_CELLS("--seeds=100"));
    for (int i = 0; i < RUNS; i++)
        rk_test_finish(&processes[i], 0);
    test_free(processes);
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(DISTINCT run_id), count(*) FROM results; SELECT count(finished_at) "
                "FROM shards",
                "8|800\n8");
}

static void assert_printed_cells_are_stored(void **state, const char *printed) {
    json_t *lines = rk_test_json_lines(printed);
    char *query = test_malloc(256 + 16 * json_array_size(lines));
    char *end = stpcpy(
        query,
        "SELECT count(*) FROM results WHERE run_id = (SELECT max(id) FROM runs) AND seed IN (-1");
    for (size_t i = 0; i < json_array_size(lines); i++)
        end += snprintf(end, 16, ",%d",
                        (int)json_integer_value(json_object_get(json_array_get(lines, i), "seed")));
    stpcpy(end, ")");
    if (json_array_size(lines) > 0)
        assert_rows(FOLDERS_DATABASE, query, rk_label_of("%zu", json_array_size(lines)).text);
    test_free(query);
    json_decref(lines);
}

// Half of them come as soon as a journal appears, and so inside a transaction.
static void kill_at_random(void **state, rk_test_process *process, rk_rng *rng) {
    struct stat facts;
    poll(NULL, 0, rk_rng_below(rng, 150));
    for (int looks = rk_rng_below(rng, 2) * 1000000;
         looks > 0 && stat(rk_test_path(state, "rankle.db-journal").text, &facts) != 0;)
        looks--;
    assert_int_equal(kill(process->id, SIGKILL), 0);
    rk_test_finish(process, -SIGKILL);
}

static void a_kill_at_any_moment_loses_no_printed_cell_and_shows_as_incomplete(void **state) {
    rk_rng rng = rk_rng_for(0, "kills");
    rk_test_process process;
    rk_test_process reader;
    for (int round = 0; round < rk_test_rounds(40); round++) {
        if (round % 10 == 0) { // so that some hit the making of a database
            remove(FOLDERS_DATABASE);
            remove(rk_test_path(state, "rankle.db-journal").text);
        }
        rk_test_start(&process, SOME_CELLS("--seeds=1000000", "-j1"));
        kill_at_random(state, &process, &rng);
        if (strchr(process.out, '\n')) { // Rankle itself is the first to meet what was left
            rk_test_run(&reader, 1, (rk_test_command){WORDS("report"), .folder = *state});
            assert_mentions(reader.out, "is incomplete", "was cut short");
        }
        assert_rows(FOLDERS_DATABASE, "PRAGMA integrity_check; PRAGMA foreign_key_check", "ok");
        assert_printed_cells_are_stored(state, process.out);
    }
    rk_test_run(&process, 0, SOME_CELLS("--seeds=1"));
}

// A limit on the size of files stands for it, since only root could mount a small disk.
static void a_full_disk_is_told_and_loses_nothing(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0, SOME_CELLS("--seeds=300"));
    struct stat facts;
    struct rlimit usual;
    assert_true(stat(FOLDERS_DATABASE, &facts) == 0 && getrlimit(RLIMIT_FSIZE, &usual) == 0);
    uint64_t before = rk_test_file_digest(FOLDERS_DATABASE);
    const rlim_t limits[] = {1024, facts.st_size + 30000};
    for (int i = 0; i < RK_LENGTH(limits); i++) {
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i], usual.rlim_max}), 0);
        rk_test_start(&process, SOME_CELLS("--seeds=1000000"));
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
        rk_test_finish(&process, 2);
        assert_mentions(process.err, "cannot write to the database rankle.db: ");
        assert_true(i > 0 || rk_test_file_digest(FOLDERS_DATABASE) == before);
        assert_rows(FOLDERS_DATABASE,
                    "PRAGMA integrity_check; SELECT count(*) FROM results WHERE run_id = 1",
                    "ok\n300");
        assert_printed_cells_are_stored(state, process.out);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(eight_runs_at_once_share_a_new_database),
        FOLDER_TEST(a_kill_at_any_moment_loses_no_printed_cell_and_shows_as_incomplete),
        FOLDER_TEST(a_full_disk_is_told_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
