#include "runtime/base/tests/folder.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/path.h"

int rk_test_folder_open(void **state) {
    *state = strdup("/tmp/rankle-test-XXXXXX");
    return *state && mkdtemp(*state) ? 0 : -1;
}

rk_label rk_test_path(void **state, const char *name) {
    return rk_label_of("%s/%s", (const char *)*state, name);
}

static glob_t list_files(void **state) {
    glob_t files = {0};
    glob(rk_test_path(state, "*").text, 0, NULL, &files);
    return files;
}

int rk_test_files_in(void **state) {
    glob_t files = list_files(state);
    int count = (int)files.gl_pathc;
    globfree(&files);
    return count;
}

int rk_test_folder_close(void **state) {
    int status = rk_remove_folder(*state) ? 0 : -1;
    free(*state);
    return status;
}
