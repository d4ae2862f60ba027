// `rankle exec`, with commands that need no Python.
#include <stdio.h>
#include <string.h>

#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/tests/program.h"

#define EXEC(status, ...)                                                                          \
    rk_test_run(&process, status, (rk_test_command){WORDS("exec", __VA_ARGS__), .folder = *state})

static rk_excerpt last_line(void **state, const char *file) {
    return rk_last_words_of(rk_test_path(state, file).text);
}

static void each_rank_gets_torchruns_variables_and_its_own_log(void **state) {
    rk_test_process process;
    EXEC(0, "--world", "3,1", "--", "sh", "-c",
         "echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $GLOO_SOCKET_IFNAME \"$0\" >&2",
         "* $HOME");
    assert_mentions(process.out, "1 rank: it ran, but no check applied",
                    "the probe saw no PyTorch job", "3 ranks: it ran", "rankle-logs/sh/world-3",
                    "Stored as run 1");
    assert_null(strstr(process.out, "clean"));
    assert_string_equal(last_line(state, "rankle-logs/sh/world-3/rank-2.log").text,
                        "2 2 3 127.0.0.1 lo * $HOME");
    assert_rows(FOLDERS_DATABASE, "SELECT case_name, topology, backend, verdict FROM results",
                "sh|dp=1|exec|pass\nsh|dp=3|exec|pass");
}

static void the_smallest_world_that_fails_is_named_with_its_command(void **state) {
    rk_test_process process;
    EXEC(1, "--world=2,3,4", "--no-check", "replicas", "--", "sh", "-c",
         "[ $RANK != 2 ] || { echo no room; exit 7; }");
    assert_mentions(process.out, "2 ranks: it ran", "3 ranks: error in step 0",
                    "rank 2: exited with status 7, after printing: no room", "4 ranks: error",
                    "The smallest world size that shows it is 3",
                    "exec --world 3 --no-check replicas -- sh -c '[ $RANK");
}

static void a_crash_ends_the_ranks_that_are_left(void **state) {
    rk_test_process process;
    EXEC(1, "--json", "--", "sh", "-c", "[ $RANK = 0 ] && sleep 1000; kill -KILL $$");
    assert_mentions(process.out, "\"crash\"", "rank 1 was ended by signal 9");
}

static void a_timeout_names_the_busy_rank(void **state) {
    rk_test_process process;
    EXEC(1, "--timeout", "1", "--", "sh", "-c", "[ $RANK = 0 ] || sleep 1000");
    assert_mentions(process.out, "timeout in step 0", "rank 1 was still busy after 1 s");
}

static void a_message_keeps_the_cause_whatever_was_printed_before(void **state) {
    static const char *const samples[][2] = {
        {"seq 9999 | sed 's/$/%|###|/' | tr '\\n' '\\r'; echo loss is NaN",
         "printing: loss is NaN"},
        {"printf '\\033[31mloss is NaN\\033[0m\\r\\n\\n======\\n'",
         "printing: loss is NaN. The usual cause"},
        {"printf 'loss is NaN\\n\\r10%%|#|\\r20%%|##|\\n'", "printing: loss is NaN ... 20%|##|"},
        {"printf 'Error: '; seq -s \u00e9 9999 | tr -d '\\n'; echo ' is NaN'", "\u00e99999 is NaN"},
    };
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        rk_test_process process;
        EXEC(1, "--world=1", "--json", "--", "sh", "-c", "eval \"$0\"; exit 1", samples[i][0]);
        assert_mentions(process.out, samples[i][1]);
        assert_null(strchr(process.out, '?')); // of a character that was cut in two
    }
}

static void bad_input_is_refused_before_anything_runs(void **state) {
    (void)state;
    rk_test_refuses(2, WORDS("exec"), WORDS("needs a command"));
    rk_test_refuses(2, WORDS("exec", "--", "no-such-program"), WORDS("'no-such-program'", "PATH"));
    rk_test_refuses(2, WORDS("exec", "--", "torchrun", "x.py"),
                    WORDS("starts the ranks itself", "--launcher"));
    rk_test_refuses(2, WORDS("exec", "--launcher", "--world=2", "--", "true"), WORDS("--world"));
    rk_test_refuses(2, WORDS("exec", "--launcher", "--warm", "--", "python3", "x"),
                    WORDS("--warm"));
    rk_test_refuses(2, WORDS("exec", "--must-check=replicas", "--no-check=replicas", "--", "true"),
                    WORDS("both name replicas"));
    static const char *const lists[] = {"replica", "replicas,", ",", "replicas reference"};
    for (int i = 0; i < RK_LENGTH(lists); i++)
        rk_test_refuses(2, WORDS("exec", "--must-check", lists[i], "--", "true"),
                        WORDS("--must-check", "collectives", lists[i]));
    rk_test_refuses(2, WORDS("exec", "--warm", "--", "true"), WORDS("python SCRIPT"));
    rk_test_refuses(2, WORDS("exec", "--no-check", "all", "--", "true"), WORDS("reference"));
    static const char *const worlds[] = {"0", "2,", "2,x", "65", "-1"};
    for (int i = 0; i < RK_LENGTH(worlds); i++)
        rk_test_refuses(2, WORDS("exec", "--world", worlds[i], "--", "true"),
                        WORDS("--world", worlds[i]));
}

static void a_case_is_skipped_without_what_it_requires(void **state) {
    static const char text[] = "summary: x\ncommand: ['false']\nworlds: [2]\nrequires: [torch]\n";
    rk_test_write_file(rk_test_path(state, "needy.yaml").text, text, strlen(text));
    rk_test_process process;
    rk_test_run(&process, 3, (rk_test_command){WORDS("run", "--cases", "."), .folder = *state});
    assert_mentions(process.out, "it needs false with the module torch");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_rank_gets_torchruns_variables_and_its_own_log),
        FOLDER_TEST(the_smallest_world_that_fails_is_named_with_its_command),
        FOLDER_TEST(a_crash_ends_the_ranks_that_are_left),
        FOLDER_TEST(a_timeout_names_the_busy_rank),
        FOLDER_TEST(a_message_keeps_the_cause_whatever_was_printed_before),
        cmocka_unit_test(bad_input_is_refused_before_anything_runs),
        FOLDER_TEST(a_case_is_skipped_without_what_it_requires),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
