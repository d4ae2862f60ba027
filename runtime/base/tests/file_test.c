#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/tests/folder.h"
#include "runtime/tests/testing.h"

static void assert_contains(const char *path, const char *text) {
    char *bytes = NULL;
    size_t size = 0;
    rk_error error;
    assert_int_equal(rk_file_read(path, INT32_MAX, &bytes, &size, &error), RK_OK);
    assert_int_equal(size, strlen(text));
    assert_memory_equal(bytes, text, size);
    free(bytes);
}

static void replace(const char *path, const char *text) {
    rk_replacement file;
    rk_error error;
    assert_int_equal(rk_replacement_open(&file, path, &error), RK_OK);
    fputs(text, file.stream);
    assert_int_equal(rk_replacement_commit(&file, &error), RK_OK);
}

static void the_old_file_stays_until_the_commit(void **state) {
    rk_label path = rk_test_path(state, "file");
    replace(path.text, "old");
    rk_replacement file;
    rk_error error;
    assert_int_equal(rk_replacement_open(&file, path.text, &error), RK_OK);
    fputs("new", file.stream);
    fflush(file.stream);
    assert_contains(path.text, "old");
    assert_int_equal(rk_replacement_commit(&file, &error), RK_OK);
    assert_contains(path.text, "new");
    assert_int_equal(rk_test_files_in(state), 1);
}

static void a_link_is_written_through(void **state) {
    rk_label target = rk_test_path(state, "target");
    rk_label link = rk_test_path(state, "link");
    replace(target.text, "old");
    assert_int_equal(symlink(target.text, link.text), 0);
    rk_replacement file;
    rk_error error;
    assert_int_equal(rk_replacement_open(&file, link.text, &error), RK_OK);
    rk_replacement_discard(&file);
    assert_contains(target.text, "old");
    replace(link.text, "new");
    assert_contains(target.text, "new");
}

static void a_private_file_stays_private(void **state) {
    rk_label path = rk_test_path(state, "file");
    replace(path.text, "old");
    assert_int_equal(chmod(path.text, 0600), 0);
    replace(path.text, "new");
    struct stat facts;
    assert_int_equal(stat(path.text, &facts), 0);
    assert_int_equal(facts.st_mode & ACCESSPERMS, 0600);
}

static void the_check_foresees_a_failed_write_and_leaves_no_trace(void **state) {
    rk_error error;
    assert_int_equal(rk_file_check_writable(rk_test_path(state, "file").text, &error), RK_OK);
    assert_int_equal(rk_test_files_in(state), 0);
    assert_int_equal(rk_file_check_writable(*state, &error), RK_INVALID);
    assert_non_null(strstr(error.message, "it is a folder"));
    assert_int_equal(rk_file_check_writable(rk_test_path(state, "no/file").text, &error),
                     RK_INVALID);
    assert_non_null(strstr(error.message, "no/file: No such file"));
    assert_int_equal(rk_file_check_writable("", &error), RK_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_old_file_stays_until_the_commit),
        FOLDER_TEST(a_link_is_written_through),
        FOLDER_TEST(a_private_file_stays_private),
        FOLDER_TEST(the_check_foresees_a_failed_write_and_leaves_no_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
