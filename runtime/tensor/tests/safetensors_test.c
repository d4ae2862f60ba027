#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/base/tests/folder.h"
#include "runtime/tensor/safetensors.h"
#include "runtime/tests/testing.h"

static void assert_mentions(const rk_error *error, const char *text) {
    if (!strstr(error->message, text))
        fail_msg("'%s' does not mention '%s'", error->message, text);
}

static void assert_holds(const char *path, const rk_stored_tensor *tensors, int count) {
    rk_safetensors file;
    rk_error error;
    assert_int_equal(rk_safetensors_read(&file, path, &error), RK_OK);
    assert_int_equal(file.tensors.count, count);
    for (const rk_stored_tensor *wanted = tensors; wanted < tensors + count; wanted++) {
        const rk_stored_tensor *found = rk_safetensors_find(&file, wanted->name);
        assert_true(found && found->dtype == wanted->dtype &&
                    rk_shape_equal(found->shape, wanted->shape) &&
                    memcmp(found->values, wanted->values,
                           rk_shape_count(found->shape) * rk_dtype_size(found->dtype)) == 0);
    }
    assert_null(rk_safetensors_find(&file, "absent"));
    rk_safetensors_close(&file);
}

static void assert_unreadable(const char *path, const char *cause) {
    rk_safetensors file;
    rk_error error;
    assert_int_equal(rk_safetensors_read(&file, path, &error), RK_INVALID);
    rk_safetensors_close(&file);
    assert_mentions(&error, path);
    assert_mentions(&error, cause);
}

// The header as given, and `data_size` zeros.
static void write_by_hand(const char *path, const char *header, int data_size) {
    FILE *stream = fopen(path, "wb");
    if (!stream)
        return;
    fwrite(&(uint64_t){strlen(header)}, sizeof(uint64_t), 1, stream);
    fputs(header, stream);
    for (int i = 0; i < data_size; i++)
        fputc(0, stream);
    fclose(stream);
}

static void every_dtype_and_shape_makes_the_round_trip(void **state) {
    const rk_stored_tensor tensors[] = {
        {"0.weight", RK_F32, RK_SHAPE(3, 1), (float[]){1.5F, -2, 3}},
        {"empty", RK_F32, RK_SHAPE(0, 4), ""},
        {"unaligned", RK_F64, RK_SHAPE(2), (double[]){0.1, -1e300}},
        {"a \"quoted\" näme", RK_I32, RK_SHAPE(1), (int32_t[]){INT32_MIN}},
        {"brain", RK_BF16, RK_SHAPE(3), (uint16_t[]){0x3fc0, 0xff7f, 0x0001}},
        {"half", RK_F16, RK_SHAPE(1, 2), (uint16_t[]){0x3e00, 0xfbff}},
        {"scalar", RK_I64, RK_SCALAR, (int64_t[]){INT64_MAX}},
    };
    rk_label path = rk_test_path(state, "state");
    rk_error error;
    for (int count = 0; count <= RK_LENGTH(tensors); count++) {
        assert_int_equal(rk_safetensors_write(path.text, tensors, count, &error), RK_OK);
        assert_holds(path.text, tensors, count);
    }
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void metadata_and_any_order_are_accepted(void **state) {
    rk_label path = rk_test_path(state, "foreign");
    write_by_hand(path.text,
                  "{\"__metadata__\":{\"format\":\"pt\"}," ENTRY(
                      "b", "I32", "[]", "[4,8]") "," ENTRY("a", "F32", "[1]", "[0,4]") "}  ",
                  8);
    const rk_stored_tensor tensors[] = {{"a", RK_F32, RK_SHAPE(1), (float[]){0}},
                                        {"b", RK_I32, RK_SCALAR, (int32_t[]){0}}};
    assert_holds(path.text, tensors, RK_LENGTH(tensors));
}

static void halves_have_the_formats_own_codes(void **state) {
    rk_label path = rk_test_path(state, "halves");
    write_by_hand(path.text,
                  "{" ENTRY("b", "BF16", "[]", "[0,2]") "," ENTRY("h", "F16", "[]", "[2,4]") "}",
                  4);
    const rk_stored_tensor tensors[] = {{"b", RK_BF16, RK_SCALAR, (uint16_t[]){0}},
                                        {"h", RK_F16, RK_SCALAR, (uint16_t[]){0}}};
    assert_holds(path.text, tensors, RK_LENGTH(tensors));
}

static void a_file_or_header_past_its_limit_is_refused(void **state) {
    rk_label path = rk_test_path(state, "large");
    const uint64_t header_size = RK_MAX_SAFETENSORS_HEADER_BYTES + 1;
    FILE *stream = fopen(path.text, "wb");
    assert_true(stream && fwrite(&header_size, sizeof header_size, 1, stream) == 1 &&
                fclose(stream) == 0);
    assert_int_equal(truncate(path.text, sizeof header_size + header_size), 0);
    assert_unreadable(path.text, "its header is larger than the limit of 16.0 MiB");
    assert_int_equal(truncate(path.text, RK_MAX_SAFETENSORS_BYTES + 1), 0);
    assert_unreadable(path.text, "larger than the limit of 16.0 GiB");
}

static void a_broken_file_gets_its_cause_and_place(void **state) {
    // clang-format off
    static const struct {
        const char *header;
        int data_size;
        const char *cause;
    } files[] = {
        {"", 0, "byte 8: the header is not a JSON object"},
        {"{\"w\":?}", 0, "byte 14: the header is not a JSON object"},
        {"[]", 0, "the header is not a JSON object"},
        {"{\"w\":{},\"w\":{}}", 0, "duplicate"},
        {"{\"w\":3}", 0, "tensor 'w': needs a dtype, a shape and two data_offsets"},
        {"{" ENTRY("w", "F32", "[1]", "[0,4,8]") "}", 4, "tensor 'w': needs a dtype"},
        {"{" ENTRY("w", "I16", "[1]", "[0,2]") "}", 2, "tensor 'w': its dtype is I16"},
        {"{" ENTRY("w", "F32", "[-1]", "[0,4]") "}", 4, "tensor 'w': its shape"},
        {"{" ENTRY("w", "F32", "[1.5]", "[0,4]") "}", 4, "tensor 'w': its shape"},
        {"{" ENTRY("w", "F32", "[1,1,1,1,1,1,1]", "[0,4]") "}", 4, "tensor 'w': its shape"},
        {"{" ENTRY("w", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "tensor 'w': its shape"},
        {"{" ENTRY("w", "F32", "[2]", "[0,8]") "}", 7, "tensor 'w': it lies at bytes 0 to 8"},
        {"{" ENTRY("w", "F32", "[1]", "[-4,0]") "}", 4, "tensor 'w': it lies at bytes -4 to 0"},
        {"{" ENTRY("w", "F32", "[2]", "[0,4]") "}", 4, "tensor 'w': F32[2] takes 8 bytes, not 4"},
        {"{" ENTRY("w", "F32", "[1]", "[4,8]") "}", 8, "tensor 'w' does not begin where"},
        {"{" ENTRY("v", "F32", "[2]", "[0,8]") "," ENTRY("w", "F32", "[1]", "[4,8]") "}", 8,
         "tensor 'w' does not begin where"},
        {"{" ENTRY("w", "F32", "[1]", "[0,4]") "}", 6, "the last 2 bytes belong to no tensor"},
    };
    // clang-format on
    rk_label path = rk_test_path(state, "broken");
    assert_unreadable(path.text, "No such file");
    assert_unreadable(*state, "it is a folder");
    for (int i = 0; i < RK_LENGTH(files); i++) {
        write_by_hand(path.text, files[i].header, files[i].data_size);
        assert_unreadable(path.text, files[i].cause);
    }
    for (int size = 20; size >= 0; size--) {
        assert_int_equal(truncate(path.text, size), 0);
        assert_unreadable(path.text, "cut short");
    }
}

static rk_status write_on_a_full_disk(const char *path, const rk_stored_tensor *tensor,
                                      rk_error *error) {
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 16, .rlim_max = usual.rlim_max});
    rk_status status = rk_safetensors_write(path, tensor, 1, error);
    setrlimit(RLIMIT_FSIZE, &usual);
    return status;
}

static void a_failed_write_loses_nothing(void **state) {
    static const float zeros[4096];
    const rk_stored_tensor old = {"old", RK_F32, RK_SCALAR, (float[]){7}};
    rk_label path = rk_test_path(state, "state");
    rk_error error;
    assert_int_equal(rk_safetensors_write(path.text, &old, 1, &error), RK_OK);

    for (int count = 1; count <= RK_LENGTH(zeros); count *= 64) { // within a buffer, and beyond
        rk_stored_tensor tensor = {"new", RK_F32, RK_SHAPE(count), zeros};
        assert_int_equal(write_on_a_full_disk(path.text, &tensor, &error), RK_INVALID);
        assert_mentions(&error, path.text);
        assert_mentions(&error, "File too large");
    }
    const char *bad_names[] = {"old", "\xff", "__metadata__"};
    for (int i = 0; i < RK_LENGTH(bad_names); i++) {
        rk_stored_tensor tensors[] = {old, {bad_names[i], RK_F32, RK_SCALAR, zeros}};
        assert_int_equal(rk_safetensors_write(path.text, tensors, 2, &error), RK_INVALID);
        assert_mentions(&error, "distinct names");
    }
    assert_holds(path.text, &old, 1);
    assert_int_equal(rk_test_files_in(state), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_dtype_and_shape_makes_the_round_trip),
        FOLDER_TEST(metadata_and_any_order_are_accepted),
        FOLDER_TEST(halves_have_the_formats_own_codes),
        FOLDER_TEST(a_file_or_header_past_its_limit_is_refused),
        FOLDER_TEST(a_broken_file_gets_its_cause_and_place),
        FOLDER_TEST(a_failed_write_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
