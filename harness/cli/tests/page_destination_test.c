// Where `rankle diagnose --out` writes, and what it leaves alone.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/diagnose/tests/synthetic_dumps.h"
#include "reports/html/common/page.h"

#define PATH(name) rk_test_path(state, name).text
#define IN_FOLDER(status, ...)                                                                     \
    rk_test_run(&process, status, (rk_test_command){WORDS(__VA_ARGS__), .folder = *state})

static void write_text(const char *path, const char *text) {
    rk_test_write_file(path, text, strlen(text));
}

static void write_healthy_job(void **state) {
    assert_int_equal(mkdir(PATH("job"), 0700), 0);
    char *dump = rk_test_dump("", "completed 0 1 [[4]] [[4]] nccl:all_reduce");
    write_text(PATH("job/rank_0.json"), dump);
    free(dump);
}

static void the_output_and_the_exit_code_are_as_without_a_page(void **state) {
    const struct {
        const char *dumps, *option;
        int status;
    } runs[] = {{DUMP_SETS "healthy_subgroups", "--", 0},
                {DUMP_SETS "rank0_only_all_reduce", "--", 1},
                {DUMP_SETS "rank0_only_all_reduce", "--json", 1}};
    rk_test_process plain;
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(runs); i++) {
        RANKLE(&plain, runs[i].status, "diagnose", runs[i].option, runs[i].dumps);
        RANKLE(&process, runs[i].status, "diagnose", "--out", PATH("hang.html"), runs[i].option,
               runs[i].dumps);
        assert_string_equal(process.out, plain.out);
        assert_mentions(process.err, "Wrote ", "hang.html");
        assert_true(rk_is_page(PATH("hang.html")));
        assert_int_equal(rk_test_files_in(state), 1);
    }
}

static void no_dump_or_log_is_replaced_by_any_name(void **state) {
    rk_test_process process;
    write_healthy_job(state);
    assert_int_equal(mkdir(PATH("job/node0"), 0700), 0);
    write_text(PATH("job/node0/empty.log"), "");
    write_text(PATH("job/pasted.html"), "a log");
    write_text(PATH("given.html"), "a log");
    write_text(PATH("linked.html"), "a log");
    write_text(PATH("first.log"), "a log");
    assert_int_equal(symlink("../linked.html", PATH("job/linked.log")), 0);
    assert_int_equal(symlink("job/rank_0.json", PATH("to-dump.html")), 0);
    assert_int_equal(symlink("first.log", PATH("to-log.html")), 0);
    const char *const refusals[][2] = {
        {"./given.html", "it is an input"},      {"job/rank_0.json", "in the input job"},
        {"job/pasted.html", "in the input job"}, {"job/node0/empty.log", "in the input job"},
        {"linked.html", "in the input job"},     {"to-dump.html", "in the input job"},
        {"first.log", "not an HTML page"},       {"to-log.html", "not an HTML page"},
    };
    for (int i = 0; i < RK_LENGTH(refusals); i++) {
        uint64_t before = rk_test_file_digest(PATH(refusals[i][0]));
        IN_FOLDER(2, "diagnose", "job", "given.html", "--out", refusals[i][0]);
        assert_mentions(process.err, "cannot write", refusals[i][0], refusals[i][1]);
        assert_int_equal(rk_test_file_digest(PATH(refusals[i][0])), before);
    }
}

static void redirect_the_input(void) {
    dup2(open("given.html", O_RDONLY), STDIN_FILENO);
}

static void standard_input_is_not_replaced(void **state) {
    rk_test_process process;
    write_text(PATH("given.html"), "a log");
    rk_test_run(&process, 2,
                (rk_test_command){WORDS("diagnose", "-", "--out", "given.html"), .folder = *state,
                                  .prepare = redirect_the_input});
    assert_mentions(process.err, "cannot write given.html: it is an input");
}

static void a_page_is_replaced_even_among_the_inputs(void **state) {
    rk_test_process process;
    write_healthy_job(state);
    write_text(PATH("old.html"), "<p>Any page");
    write_text(PATH("from-mktemp"), "");
    const char *const names[] = {"old.html", "from-mktemp", "job/hang.html", "job/hang.html"};
    for (int i = 0; i < RK_LENGTH(names); i++) {
        IN_FOLDER(0, "diagnose", "job", "--out", names[i]);
        assert_true(rk_is_page(PATH(names[i])));
    }
}

static void a_bad_destination_fails_before_the_inputs_are_read(void **state) {
    rk_test_refuses(2, WORDS("diagnose", "absent", "--out", *state), WORDS("it is a folder"));
    rk_test_refuses(2, WORDS("diagnose", "absent", "--out", PATH("no/hang.html")),
                    WORDS("cannot write", "No such file"));
    assert_int_equal(rk_test_files_in(state), 0);
}

static void bad_input_leaves_the_earlier_page(void **state) {
    write_text(PATH("hang.html"), "earlier");
    uint64_t before = rk_test_file_digest(PATH("hang.html"));
    rk_test_refuses(2, WORDS("diagnose", "absent", "--out", PATH("hang.html")), WORDS("absent"));
    assert_int_equal(rk_test_file_digest(PATH("hang.html")), before);
    assert_int_equal(rk_test_files_in(state), 1);
}

static void limit_the_size_of_files(void) {
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096});
}

static void a_full_disk_costs_neither_the_answer_nor_the_earlier_page(void **state) {
    rk_test_process process;
    write_text(PATH("hang.html"), "earlier");
    uint64_t before = rk_test_file_digest(PATH("hang.html"));
    const char *dumps = DUMP_SETS "rank0_only_all_reduce";
    rk_test_run(&process, 2,
                (rk_test_command){WORDS("diagnose", dumps, "--out", PATH("hang.html")),
                                  .prepare = limit_the_size_of_files});
    assert_mentions(process.out, "collective-mismatch");
    assert_mentions(process.err, "cannot write", "hang.html");
    assert_int_equal(rk_test_file_digest(PATH("hang.html")), before);
    assert_int_equal(rk_test_files_in(state), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_output_and_the_exit_code_are_as_without_a_page),
        FOLDER_TEST(no_dump_or_log_is_replaced_by_any_name),
        FOLDER_TEST(standard_input_is_not_replaced),
        FOLDER_TEST(a_page_is_replaced_even_among_the_inputs),
        FOLDER_TEST(a_bad_destination_fails_before_the_inputs_are_read),
        FOLDER_TEST(bad_input_leaves_the_earlier_page),
        FOLDER_TEST(a_full_disk_costs_neither_the_answer_nor_the_earlier_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
