#include "runtime/base/path.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

rk_path rk_path_of(const char *format, ...) {
    rk_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

bool rk_remove_folder(const char *folder) {
    enum { OPEN_FOLDERS = 16 };
    return nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 &&
           access(folder, F_OK) != 0;
}
