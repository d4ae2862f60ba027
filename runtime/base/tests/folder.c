#include "runtime/base/tests/folder.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

int rk_test_folder_close(void **state) {
    enum { OPEN_FOLDERS = 8 };
    int status = nftw(*state, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return status;
}
