// A temporary folder for each test, which is the test's state.
#pragma once

#include "runtime/base/text.h"

#define FOLDER_TEST(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, rk_test_folder_open, rk_test_folder_close)
int rk_test_folder_open(void **state);
int rk_test_folder_close(void **state);

rk_label rk_test_path(void **state, const char *name);
int rk_test_files_in(void **state);
