// `rankle diagnose`, on real dumps from gloo and on bad files.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/diagnose/flight_recorder/rank_dump.h"
#include "harness/diagnose/tests/synthetic_dumps.h"
#include "runtime/base/file.h"

// `name` has a # for the rank.
static void copy_set(void **state, const char *set, const char *extension, const char *name) {
    for (int rank = 0; rank < 4; rank++) {
        char *bytes = NULL;
        size_t size = 0;
        rk_error error;
        rk_label source = rk_label_of(DUMP_SETS "%s/rank_%d.%s", set, rank, extension);
        assert_int_equal(rk_file_read(source.text, INT32_MAX, &bytes, &size, &error), RK_OK);
        rk_label target = rk_label_of("%s", name);
        target.text[strcspn(name, "#")] = (char)('0' + rank);
        rk_test_write_file(rk_test_path(state, target.text).text, bytes, size);
        free(bytes);
    }
}

static void write_text(void **state, const char *name, const char *text) {
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
}

static void each_set_gets_its_diagnosis_from_either_format(void **state) {
    rk_test_process process;
    for (int pickled = 0; pickled < 2; pickled++) {
        const char *extension = pickled ? "pkl" : "json";
        copy_set(state, "healthy_subgroups", extension, "comm_lib_trace_rank_#");
        RANKLE(&process, 0, "diagnose", *state);
        assert_mentions(process.out, "4 of 4 ranks: 50 operations", "No fault",
                        "group 1 has ranks 0,1; group 2 has ranks 2,3", "gloo does not record");
        assert_int_equal(rk_test_occurrences(process.out, "Source lines"), !pickled);
        copy_set(state, "rank0_only_all_reduce", extension, "comm_lib_trace_rank_#");
        RANKLE(&process, 1, "diagnose", *state);
        assert_mentions(process.out, "collective-mismatch: collective 5 of group 0",
                        "rank 0 posted all_reduce f32[]", "ranks 1-3 posted", "broadcast i32[5]",
                        "rank 0 alone");
        copy_set(state, "all_reduce_shape_mismatch", extension, "comm_lib_trace_rank_#");
        RANKLE(&process, 1, "diagnose", *state);
        assert_mentions(process.out, "collective 6 of group 0", "rank 0 posted all_reduce i64[4]",
                        "ranks 1-3 posted all_reduce i64[3]", "do not say which side");
    }
    RANKLE(&process, 0, "diagnose", DUMP_SETS "healthy_uneven");
}

static void the_pickle_is_preferred_for_its_lines(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 1, "diagnose", DUMP_SETS "rank0_only_all_reduce");
    assert_mentions(process.out, "reduce.py:22 (called from rank0_only_all_reduce.py:35)",
                    "DDP's broadcast i32[5] at rank0_only_all_reduce.py:29\n");
    RANKLE(&process, 1, "diagnose", "--json", DUMP_SETS "all_reduce_shape_mismatch");
    json_t *lines = rk_test_json_lines(process.out);
    const char *group = NULL;
    const char *location = NULL;
    int sequence = 0;
    assert_int_equal(json_unpack(lines, "[{s:{s:s, s:i, s:[s!]}}!]", "finding", "group", &group,
                                 "sequence", &sequence, "locations", &location),
                     0);
    assert_string_equal(group, "0");
    assert_int_equal(sequence, 6);
    assert_string_equal(location, "all_reduce_shape_mismatch.py:28");
    json_decref(lines);
}

static void a_missing_rank_is_said_to_be(void **state) {
    rk_test_process process;
    copy_set(state, "healthy_subgroups", "pkl", "job#");
    unlink(rk_test_path(state, "job3").text);
    RANKLE(&process, 0, "diagnose", *state, "--json");
    assert_mentions(process.out, "null", "missing_ranks", "[3]", "rank 3: the dump is missing");
    copy_set(state, "rank0_only_all_reduce", "pkl", "nccl_trace_rank_#");
    unlink(rk_test_path(state, "nccl_trace_rank_0").text);
    RANKLE(&process, 1, "diagnose", *state);
    assert_mentions(process.out, "deadlock: ranks 1-3 wait for rank 0", ".py:29", "left no dump");
}

static void installed_code_is_passed_over_and_text_stays_text(void **state) {
    rk_test_process process;
    write_text(state, "rank_1.json",
               "{\"entries\":[{\"process_group\":[\"0\"],\"collective_seq_id\":1,"
               "\"profiling_name\":\"nccl:\\u001b[2J\",\"frames\":["
               "{\"filename\":\"/src/Objects/call.c\",\"line\":4},"
               "{\"filename\":\"/env/site-packages/torch/distributed/fsdp/api.py\",\"line\":1},"
               "{\"filename\":\"/env/site-packages/accelerate/utils.py\",\"line\":2},"
               "{\"filename\":\"/job.cpp/torch/caf\\u00e9\\u001b.py\",\"line\":3}]}]}");
    RANKLE(&process, 1, "diagnose", *state);
    assert_mentions(process.out, "FSDP's ?[2J at /job.cpp/torch/caf\xc3\xa9?.py:3");
}

static void bad_input_names_the_file_and_the_place(void **state) {
    rk_test_refuses(2, WORDS("diagnose"), WORDS("dumps or logs"));
    rk_test_refuses(2, WORDS("diagnose", "no-such-folder"), WORDS("no-such-folder"));
    rk_test_refuses(2, WORDS("diagnose", *state), WORDS("has no dumps"));
    const char *const table[][2] = {
        {"", "it is empty"},
        {"{\"entries\":[", "byte 12 of the JSON: it is cut short"},
        {"[1]", "not a Flight Recorder dump"},
        {"{\"entries\":[{}]}", "entry 0: it has no collective_seq_id"},
        {"{\"entries\":[],\"pg_config\":{\"0\":{\"ranks\":\"[99999999999]\"}}}", "rank beyond"},
        {"\x80\x02"
         "cbuiltins\nprint\n)R.",
         "byte 2 of the pickle: the opcode makes no plain data"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++) {
        write_text(state, "rank_0", table[i][0]);
        rk_test_refuses(2, WORDS("diagnose", *state),
                        WORDS("/rank_0: ", table[i][1], "without rank 0"));
    }
    write_text(state, "rank_0", "{\"entries\":[]}");
    write_text(state, "trace_0", "{\"entries\":[]}");
    rk_test_refuses(2, WORDS("diagnose", *state), WORDS("two dumps of rank 0"));
}

// Two frames with one long path, far enough apart to share a place in the reader's cache.
static void frames_that_evict_each_other_are_paid_for(void **state) {
    enum { PATH_BYTES = 4096, RIVALS = 2, ENTRIES = 1000, FRAMES = 256 };
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    fputs("\x80\x04}(N(X", stream);
    fwrite("\0\x10\0\0", 1, 4, stream);
    fprintf(stream, "%*s\x94\x8c\x08%s\x94", PATH_BYTES, "/lib/python3", "filename");
    for (int frame = 0; frame < RIVALS; frame++) {
        fputs("}\x94", stream);
        for (int i = 1; frame == 0 && i < RK_KNOWN_FRAMES; i++)
            fputc('N', stream);
    }
    for (int frame = 0; frame < RIVALS; frame++)
        fprintf(stream, "h%ch\x01h%cs", 2 + frame, 0);
    fputs("t\x8c\x07"
          "entries](}\x94(\x8c\x0dprocess_group\x8c\x01"
          "0\x85\x8c\x06seq_idK\x01"
          "\x8c\x0eprofiling_name\x8c\x03"
          "a:b\x8c\x06"
          "frames(",
          stream);
    for (int i = 0; i < FRAMES; i++)
        fprintf(stream, "h%c", i < 2 ? 2 + i : 3);
    fputs("tu", stream);
    for (int i = 0; i < ENTRIES; i++)
        fputs("h\x04", stream);
    fputs("eu.", stream);
    fclose(stream);
    rk_test_write_file(rk_test_path(state, "rank_0").text, bytes, size);
    free(bytes);
    rk_test_refuses(2, WORDS("diagnose", *state), WORDS("repeats its data too often"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_set_gets_its_diagnosis_from_either_format),
        cmocka_unit_test(the_pickle_is_preferred_for_its_lines),
        FOLDER_TEST(a_missing_rank_is_said_to_be),
        FOLDER_TEST(installed_code_is_passed_over_and_text_stays_text),
        FOLDER_TEST(frames_that_evict_each_other_are_paid_for),
        FOLDER_TEST(bad_input_names_the_file_and_the_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
