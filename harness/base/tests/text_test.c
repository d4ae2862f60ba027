#include "harness/base/parse_number.h"
#include "harness/base/spelling.h"
#include "reports/tests/support.h"
#include "runtime/base/array.h"

static void an_integer_is_all_digits_and_in_range(void **state) {
    (void)state;
    int64_t value = 0;
    assert_true(rk_parse_integer("010", 0, 10, &value) && value == 10);
    assert_true(rk_parse_integer("-3", -3, 10, &value) && value == -3);
    assert_true(rk_parse_integer("9223372036854775807", 0, INT64_MAX, &value));
    assert_false(rk_parse_integer("9223372036854775808", 0, INT64_MAX, &value));
    const char *const bad[] = {"", "-", " 1", "1 ", "1x", "1.0", "0x1", "1e1", "--1", "11", "-4"};
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_false(rk_parse_integer(bad[i], -3, 10, &value));
}

static void a_real_is_decimal_and_finite(void **state) {
    (void)state;
    double value = 0;
    assert_true(rk_parse_real("1e-3", &value) && value == 1e-3);
    assert_true(rk_parse_real("-.5", &value) && value == -0.5);
    const char *const bad[] = {"",    ".",   "e",   "1e",    " 1",  "1s",
                               "1,5", "nan", "inf", "1e999", "0x10"};
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_false(rk_parse_real(bad[i], &value));
}

static void bytes_count_in_powers_of_1024(void **state) {
    (void)state;
    const struct {
        const char *text;
        int64_t bytes;
    } good[] = {{"0", 0},         {"12B", 12},         {"64K", 65536},
                {"3mb", 3 << 20}, {"2GiB", 2LL << 30}, {"1T", 1LL << 40}};
    int64_t value = 0;
    for (int i = 0; i < RK_LENGTH(good); i++)
        assert_true(rk_parse_bytes(good[i].text, &value) && value == good[i].bytes);
    const char *const bad[] = {"", "K", "-1K", "1.5K", "1KK", "1iB", "1Ki", "1P", "8388608T"};
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_false(rk_parse_bytes(bad[i], &value));
}

static rk_nearest nearest_to(const char *typed) {
    const char *const words[] = {"sync_batchnorm", "batchnorm", "layernorm", "linear", "relu"};
    rk_nearest nearest = {.typed = typed};
    for (int i = 0; i < RK_LENGTH(words); i++)
        rk_nearest_offer(&nearest, words[i]);
    return nearest;
}

static void a_slip_or_a_fragment_finds_its_word(void **state) {
    (void)state;
    const char *const slips[][2] = {{"linaer", "linear"},        {"ReLU", "relu"},
                                    {"batchnrm", "batchnorm"},   {"sync", "sync_batchnorm"},
                                    {"layer_norm", "layernorm"}, {"rleu", "relu"}};
    for (int i = 0; i < RK_LENGTH(slips); i++) {
        rk_nearest nearest = nearest_to(slips[i][0]);
        assert_non_null(rk_nearest_slip(&nearest));
        assert_string_equal(rk_nearest_slip(&nearest), slips[i][1]);
    }
}

static void a_far_word_is_no_slip(void **state) {
    (void)state;
    char endless[1000] = "";
    for (int i = 0; i + 1 < RK_LENGTH(endless); i++)
        endless[i] = 'x';
    const char *const far[] = {"softmax", "", endless};
    for (int i = 0; i < RK_LENGTH(far); i++) {
        rk_nearest nearest = nearest_to(far[i]);
        assert_non_null(nearest.best);
        assert_null(rk_nearest_slip(&nearest));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_integer_is_all_digits_and_in_range),
        cmocka_unit_test(a_real_is_decimal_and_finite),
        cmocka_unit_test(bytes_count_in_powers_of_1024),
        cmocka_unit_test(a_slip_or_a_fragment_finds_its_word),
        cmocka_unit_test(a_far_word_is_no_slip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
