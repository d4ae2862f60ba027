// `rankle exec`, with commands that need no Python.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/tests/program.h"
#include "runtime/base/path.h"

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

#define EXEC_WITH(variable, status, ...)                                                           \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS("exec", __VA_ARGS__), .folder = *state,                    \
                                  .variables = WORDS(variable)})
#define TELL_PLACE "--", "sh", "-c", tell_place

static const char tell_place[] = "echo $CUDA_VISIBLE_DEVICES $LOCAL_RANK/$LOCAL_WORLD_SIZE "
                                 "$GROUP_RANK/$GROUP_WORLD_SIZE $NCCL_HOSTID";

static void ranks_that_share_gpus_are_placed_as_on_several_hosts(void **state) {
    rk_test_process process;
    EXEC_WITH("CUDA_VISIBLE_DEVICES=5, GPU-8f,7", 0, "--world=2,3", "--gpus=1-2", "--share-gpus",
              TELL_PLACE);
    assert_string_equal(last_line(state, "rankle-logs/sh/world-2/rank-1.log").text,
                        "GPU-8f,7 1/2 0/1");
    assert_string_equal(last_line(state, "rankle-logs/sh/world-3/rank-1.log").text,
                        "GPU-8f,7 1/2 0/2");
    assert_string_equal(last_line(state, "rankle-logs/sh/world-3/rank-2.log").text,
                        "GPU-8f,7 0/1 1/2 rankle-1");
    assert_rows(FOLDERS_DATABASE, "SELECT topology, shared_gpus FROM cells", "dp=2|0\ndp=3|1");

    EXEC_WITH("CUDA_VISIBLE_DEVICES=4", 1, "--gpus=0", "--", "sh", "-c",
              "echo invalid device ordinal; exit 1");
    assert_mentions(process.out, "add --share-gpus", "exec --world 2 --gpus 0 --");
    EXEC_WITH("CUDA_VISIBLE_DEVICES=4", 3, "--gpus=1", "--", "true");
    assert_mentions(process.err, "--gpus names GPU 1, but CUDA_VISIBLE_DEVICES leaves 1 GPU");
    EXEC_WITH("CUDA_VISIBLE_DEVICES=-1", 3, "--share-gpus", "--", "true");
    assert_mentions(process.err, "--share-gpus needs a GPU");
    EXEC(2, "--launcher", "--share-gpus", "--", "true");
    assert_mentions(process.err, "--share-gpus does not apply");
}

static void the_gpus_to_share_are_counted_by_nvidia_smi(void **state) {
    static const char script[] = "#!/bin/sh\necho 'GPU 0: H100'; echo '  MIG 1g Device 0'\n";
    rk_label tool = rk_test_path(state, "nvidia-smi");
    rk_test_write_file(tool.text, script, strlen(script));
    assert_int_equal(chmod(tool.text, 0755), 0);
    unsetenv("CUDA_VISIBLE_DEVICES");
    rk_path path = rk_path_of("PATH=%s:%s", (const char *)*state, getenv("PATH"));
    rk_test_process process;
    EXEC_WITH(path.text, 0, "--share-gpus", TELL_PLACE);
    assert_string_equal(last_line(state, "rankle-logs/sh/world-2/rank-1.log").text,
                        "0/1 1/2 rankle-1");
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
        FOLDER_TEST(ranks_that_share_gpus_are_placed_as_on_several_hosts),
        FOLDER_TEST(the_gpus_to_share_are_counted_by_nvidia_smi),
        FOLDER_TEST(the_smallest_world_that_fails_is_named_with_its_command),
        FOLDER_TEST(a_crash_ends_the_ranks_that_are_left),
        FOLDER_TEST(a_timeout_names_the_busy_rank),
        FOLDER_TEST(a_message_keeps_the_cause_whatever_was_printed_before),
        cmocka_unit_test(bad_input_is_refused_before_anything_runs),
        FOLDER_TEST(a_case_is_skipped_without_what_it_requires),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
