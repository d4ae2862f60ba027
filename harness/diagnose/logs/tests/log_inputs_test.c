// The forms in which logs reach `rankle diagnose`.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/diagnose/logs/line_stream.h"
#include "harness/diagnose/logs/tests/log_texts.h"
#include "harness/diagnose/tests/synthetic_dumps.h"
#include "runtime/base/file.h"

static const struct sample {
    const char *path, *verdict, *words;
} samples[] = {
    {LOGS "all_gather_sizes_differ_k8s.log", "collective-mismatch 40417 [2]",
     "26624 elements at /app/head.py:58 (called from /app/serve.py:131)"},
    {LOGS "coll_lines_broadcast_differs.log", "collective-mismatch 3 [0]", "f16[11689512]"},
    {LOGS "error_then_subgroup_timeouts_srun.log", "error [2]", "/job/groups.py:27"},
    {LOGS "ras_one_rank_lags.log", "deadlock 9150 [17]", "AllGather"},
};

// Each line gets something before and after it, and is wrapped if `width` is not 0.
static rk_label rewrite(void **state, const char *path, const char *before, const char *after,
                        int width) {
    rk_label target = rk_test_path(state, "job.log");
    FILE *in = fopen(path, "r");
    FILE *out = fopen(target.text, "w");
    for (char line[1024]; fgets(line, sizeof line, in);) {
        int length = (int)strcspn(line, "\n");
        int step = width ? width : length + 1;
        for (int at = 0; at == 0 || at < length; at += step)
            fprintf(out, "%s%.*s%s", before, length - at < step ? length - at : step, line + at,
                    after);
    }
    fclose(in);
    fclose(out);
    return target;
}

static void prefixes_and_line_ends_change_nothing(void **state) {
    static const char *const forms[][2] = {
        {"", "\n"},
        {"", "\r\n"},
        {" 0: ", "\n"},
        {"gpu-n02: ", "\n"},
        {"[default0]:", "\n"},
        {"[host:0]:", "\n"},
        {"[1,0]<stderr>:", "\n"},
        {"[80746] ", "\n"},
        {">\u00a0", " \n"},
        {"2024-08-23T22:22:50.870Z | ", "\n"},
        {"2025-06-24 17:29:06  ", "\n"},
        {"job.cn-3.nolog [stderr] ", "\n"},
        {"\x1b[36m(WorkerDict pid=833, ip=10.0.0.2)\x1b[0m ", "\x1b[0m\n"},
        {"[36m(WorkerDict pid=833)[0m ", "\n"},
        {" 7%|\u2588 | 7/100 [00:29<1:22:01]\r", "\n"},
    };
    rk_test_process process;
    for (const struct sample *s = samples; s < samples + RK_LENGTH(samples); s++)
        for (int i = 0; i < RK_LENGTH(forms); i++) {
            rk_label path = rewrite(state, s->path, forms[i][0], forms[i][1], 0);
            rk_test_expect_verdict(&process, WORDS(path.text), s->verdict);
            assert_mentions(process.out, s->words);
        }
}

static void a_terminal_may_wrap_lines_anywhere(void **state) {
    rk_test_process process;
    for (const struct sample *s = samples; s < samples + RK_LENGTH(samples); s++)
        for (int width = 80; width < 240; width += 7) {
            rk_label path = rewrite(state, s->path, "", "\n", width);
            rk_test_expect_verdict(&process, WORDS(path.text), s->verdict);
        }
}

#define MISMATCH                                                                                   \
    TIMEOUT(0, 7, ALLREDUCE, 64) TIMEOUT(1, 7, ALLREDUCE, 64) TIMEOUT(2, 7, ALLREDUCE, 32)

static void other_text_may_share_a_line(void **state) {
    rk_test_process process;
    char text[] = "\xef\xbb\xbf 1%| | 24/1752 [01:08<1:22:56,  2.88s/it]" MISMATCH;
    for (char *end; (end = strchr(text, '\n'));)
        *end = ' ';
    rk_label path = rk_test_write_log(state, "job.log", text);
    rk_test_expect_verdict(&process, WORDS(path.text), "collective-mismatch 7 [2]");

    FILE *file = fopen(path.text, "w");
    fprintf(file, "%*s%c%s", 3 * RK_MAX_LOG_LINE + 100, "", 0, MISMATCH);
    fclose(file);
    rk_test_expect_verdict(&process, WORDS(path.text), "collective-mismatch 7 [2]");
    assert_mentions(process.out, "more than 65536 bytes");
}

static void read_sample_as_input(void) {
    if (!freopen(samples[0].path, "r", stdin))
        _exit(EXIT_FAILURE);
}

static void a_dash_is_standard_input(void **state) {
    (void)state;
    rk_test_process process;
    rk_test_run(&process, 1,
                (rk_test_command){WORDS("diagnose", "-"), .prepare = read_sample_as_input});
    assert_mentions(process.out, "collective 40417 of group 3 differs in size");
}

static void a_folder_of_torchrun_gives_its_last_attempt(void **state) {
    rk_test_process process;
    rk_test_write_log(state, "run/attempt_0/0/stderr.log", TRACEBACK("[rank0]: ", "KeyError: 1"));
    rk_test_write_log(state, "run/attempt_1/0/stderr.log", OLD_TIMEOUT(0, WORK(7, BROADCAST, 1)));
    rk_test_write_log(state, "run/attempt_1/1/stderr.log", TRACEBACK("", "MemoryError"));
    rk_test_write_log(state, "run/attempt_1/1/stdout.log", "");
    rk_test_write_log(state, "run/config_1.json", "{}");
    rk_test_write_log(state, "train.py", "# " TIMEOUT(5, 1, SEND, 1));
    rk_test_expect_verdict(&process, WORDS(*state), "error [1]");
    assert_mentions(process.out, "MemoryError", "only attempt 2");
}

static void logs_may_be_named_as_dumps_are(void **state) {
    rk_test_process process;
    rk_test_write_log(state, "rank_0", TIMEOUT(0, 7, ALLREDUCE, 64));
    rk_test_write_log(state, "nccl.a.77", TIMEOUT(1, 7, ALLREDUCE, 64));
    rk_test_write_log(state, "rank_2", TIMEOUT(2, 7, BROADCAST, 64));
    rk_test_write_log(state, "rank_3", "loading\n");
    rk_test_expect_verdict(&process, WORDS(*state), "collective-mismatch 7 [2]");
}

static rk_label write_waiting_dump(void **state, const char *name) {
    char *dump = rk_test_dump("\"0\":{\"ranks\":\"[0, 1, 2]\"}",
                              "scheduled 0 7 [[8,8]] [[8,8]] nccl:all_reduce");
    rk_label path = rk_test_write_log(state, name, dump);
    free(dump);
    return path;
}

static void dumps_and_logs_are_read_together(void **state) {
    rk_test_process process;
    rk_label first = write_waiting_dump(state, "dumps/rank_0.json");
    rk_label second = write_waiting_dump(state, "dumps/rank_1.json");
    rk_label notes = rk_test_write_log(state, "dumps/notes.txt", "Rank 1 is at fault.\n");
    rk_test_write_log(state, "dumps/old.log.gz", "\x1f\x8b");
    rk_test_expect_verdict(&process, WORDS(first.text, second.text, notes.text), "deadlock 7 [2]");
    assert_mentions(process.out, "left no dump", "notes.txt: it is no Flight Recorder dump");

    rk_test_write_log(state, "job.log", MISMATCH);
    rk_test_expect_verdict(&process, WORDS(*state), "collective-mismatch 7 [2]");
    assert_mentions(process.out, "all_reduce bf16[8,8]", "all_reduce of 32 elements", "gzip");

    rk_test_write_log(state, "job.log", TRACEBACK("[rank2]: ", "KeyError: 1"));
    rk_test_expect_verdict(&process, WORDS(*state), "error [2]");
}

static void a_file_that_is_no_log_is_bad_input(void **state) {
    static const char *const table[][2] = {
        {"", "no line from NCCL"},
        {"step 1 loss 2.5\n" TRACEBACK("", "KeyError: 1"), "no line from NCCL"},
        {"\x1f\x8b\x08", "`zcat FILE | rankle diagnose -`"},
        {"\xff\xfe[", "UTF-16"},
        {"\x80\x02}X\x07"
         "entries",
         "must end in its rank"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++) {
        rk_label path = rk_test_write_log(state, "job.log", table[i][0]);
        rk_test_refuses(2, WORDS("diagnose", path.text), WORDS(path.text, table[i][1]));
    }
}

static void text_stays_text(void **state) {
    rk_test_process process;
    rk_label path = rk_test_write_log(
        state, "job.log", TRACEBACK("[rank0]: ", "KeyError: \x1b]0;a\a \xff caf\u00e9"));
    RANKLE(&process, 1, "diagnose", path.text);
    assert_mentions(process.out, "KeyError: ?]0;a? ? caf\u00e9");
    rk_test_expect_verdict(&process, WORDS(path.text), "error [0]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(prefixes_and_line_ends_change_nothing),
        FOLDER_TEST(a_terminal_may_wrap_lines_anywhere),
        FOLDER_TEST(other_text_may_share_a_line),
        cmocka_unit_test(a_dash_is_standard_input),
        FOLDER_TEST(a_folder_of_torchrun_gives_its_last_attempt),
        FOLDER_TEST(logs_may_be_named_as_dumps_are),
        FOLDER_TEST(dumps_and_logs_are_read_together),
        FOLDER_TEST(a_file_that_is_no_log_is_bad_input),
        FOLDER_TEST(text_stays_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
