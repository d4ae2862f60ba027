// `list --search`, and the pointer from a finding to a case like it.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/cli/search_words.h"
#include "harness/tests/program.h"

#define READY_TWICE "recomputed-parameter-marked-ready-twice"
#define POINTER "A known bug like this: "

static const char traceback[] =
    "-- Process 1 terminated with the following error:\r\n"
    "[rank1]: Traceback (most recent call last):\r\n"
    "[rank1]:   File \"/home/a b/pipeline/train.py\", line 93, in backward\r\n"
    "[rank1]:     return engine.run_backward(  # the pipeline's engine, without a gradient\r\n"
    "[rank1]: \033[31mRuntimeError\033[0m: Expected to mark a variable ready only once. "
    "\xff\xc3\r\n"
    "[rank1]: Parameter at index 387 has been marked as ready twice. NEAR(\"a\" b*) {x}: ^-+ "
    "AND\r\n";

// A line for each.
#define FOUND(...) found(WORDS("list", "--json", __VA_ARGS__)).message
static rk_error found(const char *const *arguments) {
    rk_test_process process;
    rk_test_run(&process, 0, (rk_test_command){.arguments = arguments});
    json_t *lines = rk_test_json_lines(process.out);
    rk_error names = {0};
    for (size_t i = 0; i < json_array_size(lines); i++)
        rk_text_append(names.message, sizeof names.message, "%s\n",
                       json_string_value(json_object_get(json_array_get(lines, i), "case")));
    json_decref(lines);
    return names;
}

#define assert_first(names, name) assert_memory_equal(names, name "\n", strlen(name "\n"))

// A sentence starts with '|', and a word that does not follow its neighbour with '~'.
static rk_label words_of(const char *text) {
    rk_label words = {""};
    for (rk_search_word word = {0}; rk_next_search_word(&text, &word);)
        rk_text_append(words.text, sizeof words.text, "%s%s",
                       word.starts_sentence ? "|"
                       : word.follows       ? " "
                                            : "~",
                       word.text);
    return words;
}

static void what_differs_from_job_to_job_is_no_word(void **state) {
    (void)state;
    const char *const table[][2] = {
        {"[rank3]: all_reduce bf16[4] on 0x7f3a21, 1F1B", "|all reduce bf16~on~1F1B"},
        {"at train.py:22; send/recv in /opt/a/b. torch.softmax", "|at|send recv in|torch softmax"},
        {"\033[1;31mhung\033[0m here\rnow\033[", "|hung here|now"},
        {"a\n  File \"b\", in c\n    d()\n  File \"e\"\nError: f", "|a|Error f"},
        {"\u2502 \u201cno\u00a0sync\u201d\xe2", "|no sync"},
        {"\"*\" () 12", ""},
    };
    for (int i = 0; i < RK_LENGTH(table); i++)
        assert_string_equal(words_of(table[i][0]).text, table[i][1]);
}

static void a_pasted_traceback_finds_its_case_and_says_why(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "list", "--search", traceback);
    assert_memory_equal(process.out, READY_TWICE "  error", strlen(READY_TWICE "  error"));
    assert_mentions(process.out, "\n  Fits  ", "ready");

    RANKLE(&process, 0, "list", "--search", traceback, "--json");
    assert_mentions(process.out, READY_TWICE, "\"seen_as\": \"", "\"excerpt\": \"");
}

static void a_message_is_found_in_a_long_log(void **state) {
    (void)state;
    enum { SIZE = 100000 };
    char *log = calloc(SIZE + sizeof traceback, 1);
    for (int step = 0, used = 0; used < SIZE - 100; step++)
        used += sprintf(log + used, "step %d loss 0.%d \xe2\x96\x88 %c%c%cx|\"\n", step, step,
                        'a' + step % 26, 'a' + step / 26 % 26, 0x80 + step % 128);
    strcat(log, traceback); // NOLINT(clang-analyzer-security.insecureAPI.strcpy): it has room
    assert_first(FOUND("--search", log), READY_TWICE);
    memset(log, 'x', SIZE);
    assert_first(FOUND("--search", log), READY_TWICE);
    free(log);
}

static void a_few_words_find_their_other_forms(void **state) {
    (void)state;
    assert_mentions(FOUND("--search", "FSDP stuck saving"), "fsdp-state-dict-on-rank0");
    assert_mentions(FOUND("--search", "oom"), "out-of-memory-retry-on-subset-of-ranks");
    assert_first(FOUND("--search", "SpectralNorm"), "replica-state-rebind-is-discarded");
    assert_int_equal(rk_test_occurrences(FOUND("--search", "gradient"), "\n"), 5);
}

static void the_watchdogs_message_finds_hangs(void **state) {
    (void)state;
    static const char line[] =
        "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, "
        "OpType=ALLGATHER, NumelIn=1, NumelOut=2, Timeout(ms)=600000) ran for 600012 "
        "milliseconds before timing out.";
    rk_test_process process;
    RANKLE(&process, 0, "list", "--json", "--search", line);
    assert_int_equal(rk_test_occurrences(process.out, "\"symptom\": \"hang\""), 5);
    assert_mentions(process.err, "rankle diagnose");
}

static void noise_fits_nothing(void **state) {
    (void)state;
    rk_test_process process;
    const char *const texts[] = {"the error is in my code",
                                 "how do I bake sourdough bread",
                                 "OSError: [Errno 28] No space left on device",
                                 "\" OR * NOT (",
                                 "\xff\xfe",
                                 " "};
    for (int i = 0; i < RK_LENGTH(texts); i++) {
        RANKLE(&process, 0, "list", "--search", texts[i]);
        assert_string_equal(process.out, "");
        assert_mentions(process.err, "no case fits that text");
    }
    RANKLE(&process, 0, "list", "--search", "label vocabulary for sourdough bread, rye and spelt");
    assert_mentions(process.err, "no case fits closely");
    rk_test_refuses(2, WORDS("list", "--search", "loss", "is", "nan"), WORDS("put quotes"));
    rk_test_refuses(2, WORDS("list", "--search", "--json"), WORDS("--search needs a value"));
}

static void filters_and_patterns_narrow_a_search(void **state) {
    (void)state;
    assert_string_equal(
        FOUND("--search", "set_epoch", "--family", "pytorch", "--finding", "repeated-order"),
        "ddp-no-set-epoch\n");
    assert_string_equal(FOUND("--search", "set_epoch", "sampler-epoch-*"),
                        "sampler-epoch-never-advanced\n");
    rk_test_process process;
    RANKLE(&process, 0, "list", "--search", "sampler", "--family", "overlap-race");
    assert_mentions(process.err, "no case that passes these filters fits");
}

static void a_users_own_case_is_found(void **state) {
    static const char file[] = "summary: It trains.\ncommand: [a]\nworlds: [2]\nfaulty: []\n"
                               "finding: error\nseen_as: Die Größe des Zebras stimmt nicht.\n";
    rk_label folder = rk_test_path(state, "team");
    mkdir(folder.text, 0777);
    rk_test_write_file(rk_test_path(state, "team/ours.yaml").text, file, strlen(file));
    assert_string_equal(FOUND("--cases", folder.text, "--search", "größe zebra"), "ours\n");
}

static void diagnose_a_failure(void **state, rk_test_process *process, const char *message,
                               const char *option) {
    char log[1024];
    snprintf(log, sizeof log,
             "[rank1]: Traceback (most recent call last):\n"
             "[rank1]:   File \"/job/train.py\", line 9, in <module>\n"
             "[rank1]:     loss.backward()\n"
             "[rank1]: RuntimeError: %s\n",
             message);
    rk_label path = rk_test_path(state, "job.log");
    rk_test_write_file(path.text, log, strlen(log));
    RANKLE(process, 1, "diagnose", path.text, option);
}

static void a_finding_points_to_a_case_only_if_it_fits_strongly(void **state) {
    static const char known[] = "Expected to mark a variable ready only once.";
    rk_test_process process;
    diagnose_a_failure(state, &process, known, NULL);
    assert_mentions(process.out, "\n" POINTER "`rankle repro " READY_TWICE "`\n");
    diagnose_a_failure(state, &process, known, "--json");
    assert_null(strstr(process.out, READY_TWICE));

    // A message with many causes, and the summary of a case whose finding is no error.
    const char *const others[] = {
        "'NoneType' object is not callable",
        "Label smoothing takes one rank's tokens for the whole vocabulary"};
    for (int i = 0; i < RK_LENGTH(others); i++) {
        diagnose_a_failure(state, &process, others[i], NULL);
        assert_null(strstr(process.out, POINTER));
    }

    RANKLE(&process, 1, "diagnose", "harness/diagnose/logs/tests/data/ras_one_rank_lags.log");
    assert_null(strstr(process.out, POINTER));
}

static void the_wording_that_all_hangs_share_points_nowhere(void **state) {
    static const char *const calls[] = {"all_gather", "barrier"};
    for (int rank = 0; rank < 2; rank++) {
        char dump[1024];
        snprintf(dump, sizeof dump,
                 "{\"version\": \"2.10\", \"entries\": [{\"record_id\": 0, \"pg_id\": 0, "
                 "\"process_group\": [\"0\", \"world\"], \"collective_seq_id\": 1, "
                 "\"profiling_name\": \"gloo:%s\", \"is_p2p\": false, \"retired\": false}]}",
                 calls[rank]);
        rk_label name = rk_label_of("rank_%d.json", rank);
        rk_test_write_file(rk_test_path(state, name.text).text, dump, strlen(dump));
    }
    rk_test_process process;
    RANKLE(&process, 1, "diagnose", (const char *)*state);
    assert_mentions(process.out, "differs in operation");
    assert_null(strstr(process.out, POINTER));
}

static void exec_points_to_the_model_of_a_case_that_needs_packages(void **state) {
    static const char script[] =
        "echo 'RuntimeError: Expected all tensors to be on the same device, "
        "but found at least two devices, cuda:1 and cuda:0!' >&2; exit 1";
    rk_test_process process;
    rk_test_run(&process, 1,
                (rk_test_command){WORDS("exec", "--world", "1", "--", "sh", "-c", script),
                                  .folder = *state});
    assert_mentions(process.out, "\n  " POINTER "`rankle repro replica-reads-original-device`\n");
}

static void a_command_has_its_own_seen_as_or_its_models(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "list", "--json", "pytorch", "upstream");
    assert_int_equal(rk_test_occurrences(process.out, "\"seen_as\": \""),
                     rk_test_occurrences(process.out, "\n"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_differs_from_job_to_job_is_no_word),
        cmocka_unit_test(a_pasted_traceback_finds_its_case_and_says_why),
        cmocka_unit_test(a_message_is_found_in_a_long_log),
        cmocka_unit_test(a_few_words_find_their_other_forms),
        cmocka_unit_test(the_watchdogs_message_finds_hangs),
        cmocka_unit_test(noise_fits_nothing),
        cmocka_unit_test(filters_and_patterns_narrow_a_search),
        cmocka_unit_test(a_command_has_its_own_seen_as_or_its_models),
        FOLDER_TEST(exec_points_to_the_model_of_a_case_that_needs_packages),
        FOLDER_TEST(the_wording_that_all_hangs_share_points_nowhere),
        FOLDER_TEST(a_users_own_case_is_found),
        FOLDER_TEST(a_finding_points_to_a_case_only_if_it_fits_strongly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
