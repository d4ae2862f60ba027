// The program among odd names, read-only files, closed streams, a memory cap and another locale.
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/tests/cells.h"
#include "harness/tests/program.h"
#include "runtime/base/path.h"

#define SOME_CELLS "run", "chatters", "--variant=fixed", "--topology=dp=1"
#define DUMPS "harness/diagnose/tests/data/healthy_subgroups"
#define WORKLOAD "workloads/mlp/workload.yaml"

static rk_test_command in_folder(void **state, void (*prepare)(void), const char *const *words) {
    return (rk_test_command){words, .test_cases = true, .folder = *state, .prepare = prepare};
}
#define AFTER(prepare, status, ...)                                                                \
    rk_test_run(&process, status, in_folder(state, prepare, WORDS(__VA_ARGS__)))

static rk_path absolute(const char *path) {
    rk_path found;
    assert_non_null(realpath(path, found.text));
    return found;
}

static void names_may_have_spaces_and_any_letters(void **state) {
    rk_test_process process;
    assert_int_equal(
        symlink(absolute("workloads/mlp").text, rk_test_path(state, "Jürgen's 実験").text), 0);
    TROUBLES_IN_FOLDER(0, "train", "Jürgen's 実験/workload.yaml", "--out=ö 1", "--checkpoint=ö 2");
    TROUBLES_IN_FOLDER(0, SOME_CELLS, "--db=file:é ?#%.db", "--trace=é 3");
    TROUBLES_IN_FOLDER(0, "report", "--db=file:é ?#%.db", "--out=é 4.html");
    assert_int_equal(rk_test_files_in(state), 6);
}

// Without this, root may write anywhere. It changes nothing for anyone else.
static void obey_permissions(void) {
    prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
}

static void what_is_read_only_is_read_and_left_alone(void **state) {
    rk_test_process process;
    if (geteuid() == 0 && prctl(PR_CAPBSET_READ, CAP_SETPCAP) != 1) {
        print_message("Skipped, since this root cannot give up its right to write anywhere\n");
        skip();
    }
    TROUBLES_IN_FOLDER(0, SOME_CELLS, "--trace=trace");
    uint64_t before = rk_test_file_digest(FOLDERS_DATABASE);
    assert_true(chmod(FOLDERS_DATABASE, 0444) == 0 &&
                chmod(rk_test_path(state, "trace").text, 0444) == 0);
    AFTER(obey_permissions, 2, SOME_CELLS);
    assert_mentions(process.err, "rankle.db: Permission denied");
    AFTER(obey_permissions, 2, "report", "--format=json", "--out=trace");
    assert_mentions(process.err, "trace: Permission denied");

    assert_int_equal(mkdir(rk_test_path(state, "shut").text, 0555), 0);
    AFTER(obey_permissions, 3, "exec", "--db=exec.db", "--logs=shut/logs", "--", "true");
    assert_mentions(process.err, "shut/logs", "Permission denied");

    assert_int_equal(chmod(*state, 0555), 0);
    AFTER(obey_permissions, 0, "report");
    AFTER(obey_permissions, 2, SOME_CELLS, "--db=new.db");
    assert_mentions(process.err, "new.db: its folder is read-only");
    assert_int_equal(chmod(*state, 0700), 0);
    assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), before);
}

static void close_the_pipe(void) {
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    if (pipe2(ends, O_CLOEXEC) == 0)
        dup2(ends[1], STDOUT_FILENO);
}

static void fill_the_disk(void) {
    dup2(open("/dev/full", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
}

static void close_the_output(void) {
    close(STDOUT_FILENO);
}

static void no_command_succeeds_without_its_output(void **state) {
    rk_test_process process;
    const rk_path dumps = absolute(DUMPS);
    const rk_path workload = absolute(WORKLOAD);
    const char *const *const commands[] = {
        WORDS("--help"),
        WORDS("list"),
        WORDS(SOME_CELLS),
        WORDS("repro", "chatters"),
        WORDS("shrink", "chatters"),
        WORDS("report"),
        WORDS("merge", "rankle.db", "--db=merged.db"),
        WORDS("diagnose", dumps.text),
        WORDS("train", workload.text, "--out=out"),
        WORDS("exec", "--", "true"),
    };
    for (int i = 0; i < RK_LENGTH(commands); i++) {
        rk_test_run(&process, -SIGPIPE, in_folder(state, close_the_pipe, commands[i]));
        assert_null(strstr(process.err, "rankle: "));
        rk_test_run(&process, 2,
                    in_folder(state, i % 2 ? fill_the_disk : close_the_output, commands[i]));
        assert_mentions(process.err, "cannot write to standard output");
    }
}

static void a_closed_pipe_stops_a_run_which_leaves_only_its_results(void **state) {
    rk_test_process process;
    AFTER(close_the_pipe, -SIGPIPE, SOME_CELLS, "--json", "--trace=trace");
    assert_int_equal(rk_test_files_in(state), 2);
    AFTER(close_the_pipe, -SIGPIPE, SOME_CELLS, "--json", "--seeds=1000000");
    assert_rows(FOLDERS_DATABASE, "SELECT count(DISTINCT run_id) FROM results", "2");
}

static void cap_the_memory(void) {
    const rlim_t cap = 1 << 30;
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap});
}

static void leave_no_room_for_openblas(void) {
    const rlim_t cap = 120 << 20;
    setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap});
}

static void many_workers_fit_under_a_memory_cap(void **state) {
    if (RK_TEST_IS_SANITIZED) {
        print_message("Skipped, since AddressSanitizer maps terabytes\n");
        skip();
    }
    rk_test_process process;
    AFTER(cap_the_memory, 0, SOME_CELLS, "--seeds=16", "-j16");
    AFTER(leave_no_room_for_openblas, 0, "doctor");
    assert_mentions(process.out, "without OpenBLAS");
}

static void numbers_keep_their_point_in_a_locale_with_commas(void **state) {
    static const char source[] =
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n";
    rk_test_write_file(rk_test_path(state, "source").text, source, strlen(source));
    FILE *output =
        popen(rk_path_of("cd '%s' && localedef --quiet -c -i ./source ./commas 2>/dev/null; "
                         "LOCPATH=. LC_ALL= LC_NUMERIC=commas locale decimal_point",
                         (char *)*state)
                  .text,
              "r");
    assert_non_null(output);
    int point = fgetc(output);
    pclose(output);
    if (point != ',') {
        print_message("Skipped, since localedef cannot make a locale\n");
        skip();
    }
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){
                    WORDS("train", absolute(WORKLOAD).text, "--out=out", "--timeout=30.5"),
                    .test_cases = true, .folder = *state,
                    .variables = WORDS("LOCPATH=.", "LANG=C", "LC_ALL=", "LC_NUMERIC=commas")});
    assert_mentions(process.out, "loss 1.596");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(names_may_have_spaces_and_any_letters),
        FOLDER_TEST(what_is_read_only_is_read_and_left_alone),
        FOLDER_TEST(no_command_succeeds_without_its_output),
        FOLDER_TEST(a_closed_pipe_stops_a_run_which_leaves_only_its_results),
        FOLDER_TEST(many_workers_fit_under_a_memory_cap),
        FOLDER_TEST(numbers_keep_their_point_in_a_locale_with_commas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
