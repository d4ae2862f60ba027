// Under `mpi`, a rank that goes wrong is named, and nothing of a job outlasts Rankle.
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "harness/tests/program.h"

#define DATABASE rk_test_path(state, "rankle.db").text

// The test's folder is the job's TMPDIR, and marks its processes. A rank that calls exit would
// report what MPI has not freed.
#define MARK rk_label_of("RANKLE_TEST_JOB=%s", (const char *)*state).text
#define RUN(...)                                                                                   \
    ((rk_test_command){WORDS("run", "--backend=mpi", "-j1", "--json", __VA_ARGS__),                \
                       .test_cases = true, .folder = *state,                                       \
                       .variables = WORDS(MARK, "LSAN_OPTIONS=detect_leaks=0",                     \
                                          rk_label_of("TMPDIR=%s", (const char *)*state).text)})

static bool has_entry(const char *process, const char *file, int separator, const char *part) {
    FILE *stream = fopen(rk_label_of("%s/%s", process, file).text, "r");
    if (!stream)
        return false;
    char *entry = NULL;
    size_t room = 0;
    bool found = false;
    while (!found && getdelim(&entry, &room, separator, stream) > 0)
        found = strstr(entry, part);
    free(entry);
    fclose(stream);
    return found;
}

// The job's processes; with `mapping`, only those that map a file whose path has it.
static int count_processes(void **state, const char *mapping) {
    glob_t all = {0};
    glob("/proc/[0-9]*", 0, NULL, &all);
    int count = 0;
    for (size_t i = 0; i < all.gl_pathc; i++)
        count += has_entry(all.gl_pathv[i], "environ", '\0', MARK) &&
                 (!mapping || has_entry(all.gl_pathv[i], "maps", '\n', mapping));
    globfree(&all);
    return count;
}

static int count_temporary_files(void **state) {
    glob_t database = {0};
    glob(rk_test_path(state, "rankle.db*").text, 0, NULL, &database);
    int count = rk_test_files_in(state) - (int)database.gl_pathc;
    globfree(&database);
    return count;
}

static void assert_nothing_remains(void **state) {
    assert_int_equal(count_processes(state, NULL), 0);
    assert_int_equal(count_temporary_files(state), 0);
}

static void await_processes(void **state, int count) {
    for (int tries = 0; count_processes(state, NULL) < count; tries++) {
        assert_true(tries < 30000);
        poll(NULL, 0, 2);
    }
}

static void assert_named(void **state, const char *case_name, const char *kind, const char *what) {
    char query[256];
    snprintf(query, sizeof query,
             "SELECT finding_kind, finding ->> 'ranks', message FROM cells "
             "WHERE case_name = '%s' AND finding NOT NULL",
             case_name);
    assert_mentions(rk_test_query(DATABASE, query).text, kind, "|[1]|rank 1 ", what);
}

// Each case's fixed variant runs after its faulty one.
static void a_rank_that_dies_is_named_and_costs_one_cell(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                RUN("crashes", "exits", "is-killed", "--topology=dp=2", "--timeout=9999"));
    assert_mentions(process.err, "6 cells: 6 pass");
    assert_named(state, "crashes", "crash", "was ended by signal 6");
    assert_named(state, "exits", "crash", "ended its process with status 0");
    assert_rows(DATABASE,
                "SELECT DISTINCT finding IS NULL, bytes_moved IS NULL FROM cells ORDER BY 1",
                "0|1\n1|0");
    assert_named(state, "is-killed", "crash", "signal 9 (Killed); it last posted barrier");
    assert_nothing_remains(state);
}

static void a_rank_that_stops_or_spins_is_named_and_costs_one_cell(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                RUN("stops", "spins", "posts-and-spins", "--topology=dp=2", "--timeout=2"));
    assert_mentions(process.err, "6 cells: 6 pass");
    assert_named(state, "stops", "timeout", "was stopped by signal");
    assert_named(state, "spins", "timeout", "was still busy");
    assert_named(state, "posts-and-spins", "timeout", "was still busy");
    assert_nothing_remains(state);
}

static void a_failure_is_not_lost_behind_a_later_death(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0, RUN("fails-first", "--variant=faulty", "--topology=dp=2"));
    assert_rows(DATABASE, "SELECT message FROM results", "rank 0: the real cause");
}

// This test's own mpirun, which in Open MPI 5 becomes prterun; 0 if there is none.
static pid_t find_launcher(void **state) {
    glob_t all = {0};
    glob("/proc/[0-9]*", 0, NULL, &all);
    pid_t launcher = 0;
    for (size_t i = 0; i < all.gl_pathc; i++) {
        const char *process = all.gl_pathv[i];
        if (has_entry(process, "environ", '\0', MARK) &&
            (has_entry(process, "comm", '\n', "mpirun") ||
             has_entry(process, "comm", '\n', "prterun")))
            launcher = (pid_t)strtol(process + strlen("/proc/"), NULL, 10);
    }
    globfree(&all);
    return launcher;
}

static void no_rank_is_blamed_for_the_death_of_mpirun(void **state) {
    rk_test_process process;
    rk_test_start(&process, RUN("deadlocks", "spins", "--variant=faulty", "--topology=dp=2",
                                "--timeout=9999"));
    rk_test_await_lines(&process, 1);
    pid_t launcher = find_launcher(state);
    assert_true(launcher > 0 && kill(launcher, SIGKILL) == 0);
    rk_test_finish(&process, 1);
    assert_rows(DATABASE, "SELECT verdict, message FROM results WHERE case_name = 'spins'",
                "error|mpirun was ended by signal 9 (Killed)");
    assert_nothing_remains(state);
}

static void a_hang_leaves_nothing(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0, RUN("deadlocks", "--variant=faulty", "--topology=dp=3"));
    assert_nothing_remains(state);
}

static void signal_in_mid_cell(void **state, const char *case_name, int signal, bool to_group) {
    rk_test_process process;
    rk_test_start(&process, RUN("deadlocks", case_name, "--topology=dp=2", "--timeout=9999"));
    rk_test_await_lines(&process, 2);
    // Other jobs may use /dev/shm, so the proof is that this one's segments lie in its TMPDIR.
    assert_true(count_processes(state, rk_test_path(state, "rankle-").text) >= 2);
    assert_int_equal(count_processes(state, "/dev/shm/"), 0);
    assert_int_equal(count_temporary_files(state), 1);

    assert_int_equal(kill(to_group ? -process.id : process.id, signal), 0);
    rk_test_finish(&process, -signal);
    assert_nothing_remains(state);
    assert_rows(DATABASE, "SELECT verdict FROM cells WHERE run_id = (SELECT max(id) FROM runs)",
                "pass\npass");
}

static void a_signal_in_mid_cell_leaves_only_the_finished_cells(void **state) {
    signal_in_mid_cell(state, "spins", SIGINT, true);
    signal_in_mid_cell(state, "spins", SIGKILL, false);
    signal_in_mid_cell(state, "stops", SIGKILL, true);
}

// Rankle and its worker come first, then the reaper, mpirun, and two processes a rank.
static void a_signal_during_the_launch_leaves_nothing(void **state) {
    const struct {
        int processes, signal;
    } moments[] = {{4, SIGKILL}, {6, SIGKILL}, {9, SIGKILL}, {12, SIGKILL}, {6, SIGINT}};
    for (int i = 0; i < RK_LENGTH(moments); i++) {
        rk_test_process process;
        rk_test_start(&process, RUN("stops", "--topology=dp=4,batch=4", "--timeout=9999"));
        await_processes(state, moments[i].processes);
        assert_int_equal(kill(process.id, moments[i].signal), 0);
        rk_test_finish(&process, -moments[i].signal);
        assert_nothing_remains(state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_rank_that_dies_is_named_and_costs_one_cell),
        FOLDER_TEST(a_rank_that_stops_or_spins_is_named_and_costs_one_cell),
        FOLDER_TEST(a_failure_is_not_lost_behind_a_later_death),
        FOLDER_TEST(no_rank_is_blamed_for_the_death_of_mpirun),
        FOLDER_TEST(a_hang_leaves_nothing),
        FOLDER_TEST(a_signal_in_mid_cell_leaves_only_the_finished_cells),
        FOLDER_TEST(a_signal_during_the_launch_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
