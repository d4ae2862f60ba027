// Text in fixed buffers, against the C library's formatting.
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/text.h"
#include "runtime/tests/testing.h"

// Into a buffer of every size, so that the text is cut off at each of its letters.
#define assert_formats_as_printf(...)                                                              \
    for (size_t size = 2; size < 100; size++) {                                                    \
        char expected[128] = ">";                                                                  \
        char actual[128] = ">";                                                                    \
        snprintf(expected + 1, size - 1, __VA_ARGS__);                                             \
        rk_text_append(actual, size, __VA_ARGS__);                                                 \
        assert_memory_equal(actual, expected, sizeof actual);                                      \
    }

static void formatting_gives_what_printf_gives(void **state) {
    (void)state;
    assert_formats_as_printf("%s:%d%s", "file.c", 0, "");
    assert_formats_as_printf("%d %d %d %ld %ld", -7, INT_MIN, INT_MAX, LONG_MIN, LONG_MAX);
    assert_formats_as_printf("%s of %d: %.1f%% in %s %5d", "step", 10, 2.25, "rank", 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(formatting_gives_what_printf_gives)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
