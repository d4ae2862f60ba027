// The pickle reader's opcodes, and its bounds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"
#include "harness/diagnose/flight_recorder/parsed_value.h"
#include "reports/tests/support.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static void it_reads_plain_data(void **state) {
    (void)state;
    rk_arena arena = {0};
    const rk_parsed *root = NULL;
    rk_error error;
    // {"k": (-2, 65535, -129, True, None, "k")}, with a frame and a memo as protocol 4 has them.
    assert_int_equal(rk_parse_pickle(&arena,
                                     BYTES("\x80\x04\x95\0\0\0\0\0\0\0\0}\x8c\x01k\x94("
                                           "J\xfe\xff\xff\xffM\xff\xff\x8a\x02\x7f\xff\x88Nh\0ts."),
                                     &root, &error),
                     RK_OK);
    const rk_parsed *tuple = rk_parsed_field(root, "k");
    const int64_t integers[] = {-2, 65535, -129, 1};
    for (int i = 0; i < RK_LENGTH(integers); i++)
        assert_int_equal(rk_parsed_at(tuple, i)->integer, integers[i]);
    assert_int_equal(rk_parsed_at(tuple, 4)->kind, RK_PARSED_NONE);
    assert_true(rk_parsed_says(rk_parsed_at(tuple, 5), "k"));
    rk_arena_close(&arena);
}

static void assert_refused(const char *bytes, size_t size, const char *cause) {
    rk_snapshot snapshot;
    rk_dump_reader reader = rk_dump_reader_open(&snapshot);
    rk_error error;
    char *copy = malloc(size);
    memcpy(copy, bytes, size);
    assert_int_equal(rk_dump_reader_add(&reader, 0, copy, size, &error), RK_INVALID);
    assert_mentions(error.message, cause);
    free(copy);
    rk_dump_reader_close(&reader);
    rk_snapshot_close(&snapshot);
}

static void it_refuses_every_opcode_that_reaches_code(void **state) {
    (void)state;
    for (const char *opcode = "cRbioPQ\x81\x82\x83\x84\x92\x93\x97"; *opcode; opcode++)
        assert_refused((const char[]){'\x80', 2, ')', ')', *opcode, '.'}, 6,
                       "byte 4 of the pickle: the opcode makes no plain data");
}

static void it_refuses_broken_programs(void **state) {
    (void)state;
    assert_refused(BYTES("\x80\x02X\xff\xff\xff\xff."), "cut short");
    assert_refused(BYTES("\x80\x02Nr\xff\xff\xff\x7f."), "out of order");
    assert_refused(BYTES("\x80\x02Nq\x01h\0."), "refers to nothing");
    assert_refused(BYTES("\x80\x02]N(a."), "lacks its operands");
    assert_refused(BYTES("\x80\x02]e."), "lacks its mark");
    assert_refused(BYTES("\x80\x02NNa."), "cannot take them");
    assert_refused(BYTES("\x80\x02NN."), "one whole value");
    char deep[1000];
    memset(deep, '[', sizeof deep);
    assert_refused(deep, sizeof deep, "nested too deeply");
    memset(deep, '(', sizeof deep);
    deep[0] = '\x80';
    deep[1] = 2;
    assert_refused(deep, sizeof deep, "nested too deeply");
}

static void cycles_and_repeats_cost_no_more_than_their_bytes(void **state) {
    (void)state;
    assert_refused(BYTES("\x80\x02}U\7entries]q\0h\0as."), "entry 0"); // a list that holds itself
    // One entry of a thousand tensors, a thousand times.
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    fputs("\x80\x02}U\7entries](}q\1(U\21collective_seq_idK\1U\15process_groupU\0010\x85"
          "U\16profiling_nameU\13nccl:reduceU\13input_sizes(]q\2",
          stream);
    for (int i = 0; i < 2000; i++)
        fputs(i < 1000 ? "h\2" : i == 1000 ? "tu" : "h\1", stream);
    fputs("es.", stream);
    fclose(stream);
    assert_refused(bytes, size, "repeats its data too often");
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_reads_plain_data),
        cmocka_unit_test(it_refuses_every_opcode_that_reaches_code),
        cmocka_unit_test(it_refuses_broken_programs),
        cmocka_unit_test(cycles_and_repeats_cost_no_more_than_their_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
