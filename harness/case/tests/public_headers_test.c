// The boundary that a case is written against.
#include <stdio.h>

#include "reports/tests/support.h"
#include "runtime/base/tests/folder.h"

// The script runs in the repository's root, with the test's folder as $t. It must print nothing.
static void assert_silent(void **state, const char *script) {
    char command[2048];
    char output[4096];
    snprintf(command, sizeof command, "set -e; export LC_ALL=C; exec 2>&1; t='%s'; %s",
             rk_test_path(state, ".").text, script);
    FILE *stream = popen(command, "r");
    assert_non_null(stream);
    output[fread(output, 1, sizeof output - 1, stream)] = '\0';
    int status = pclose(stream);
    assert_string_equal(output, "");
    assert_int_equal(status, 0);
}

static void the_list_is_what_case_h_includes(void **state) {
    assert_silent(state, "cc -I. -MM harness/case/case.h | tr ' ' '\\n' | grep '[.]h$' |"
                         "  sort -u >$t/included;"
                         "grep -v '^#' harness/case/public_headers.txt | diff - $t/included");
}

static void the_program_exports_all_that_they_declare(void **state) {
    assert_silent(state, "names() { grep -oE '\\brk_[a-z0-9_]+' | sort -u; };"
                         "cc -I. -E -P -w harness/case/case.h | names >$t/named;"
                         "nm -g --defined-only \"$RANKLE_BUILD/librankle.a\" | names >$t/defined;"
                         "nm -D --defined-only \"$RANKLE_BUILD/rankle\" | names >$t/exported;"
                         "comm -12 $t/named $t/defined >$t/promised;"
                         "grep -qx rk_observe_state $t/promised;"
                         "comm -23 $t/promised $t/exported");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_list_is_what_case_h_includes),
        FOLDER_TEST(the_program_exports_all_that_they_declare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
