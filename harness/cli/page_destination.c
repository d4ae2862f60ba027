#include "harness/cli/page_destination.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "reports/html/common/page.h"
#include "runtime/base/file.h"

static bool is_input(const char *path, const char *input) {
    return rk_is_same_file(path, strcmp(input, "-") == 0 ? "/dev/stdin" : input);
}

// At any depth, and through any link. If the folder cannot be searched, it is taken to hold it.
static bool folder_holds(const char *folder, const struct stat *file) {
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, NULL);
    if (!walk)
        return true;
    bool holds = false;
    for (const FTSENT *entry; !holds && (entry = fts_read(walk));)
        holds = entry->fts_info == FTS_F && entry->fts_statp->st_dev == file->st_dev &&
                entry->fts_statp->st_ino == file->st_ino;
    fts_close(walk);
    return holds;
}

// By the name that its links lead to, since that is the file which would be replaced.
static bool is_named_as_html(const char *path) {
    char target[PATH_MAX];
    const char *extension = realpath(path, target) ? strrchr(target, '.') : NULL;
    return extension && (strcasecmp(extension, ".html") == 0 || strcasecmp(extension, ".htm") == 0);
}

static rk_status check_replaceable(const char *path, const struct stat *file,
                                   const rk_words *inputs, rk_error *error) {
    RK_EACH(input, *inputs)
        if (folder_holds(*input, file))
            return rk_error_set(
                error, RK_INVALID,
                "cannot write %s: it is in the input %s, and may be a dump or a log", path, *input);
    // In `--out *.log`, the first log is no input, and would be lost.
    if (file->st_size > 0 && !is_named_as_html(path))
        return rk_error_set(error, RK_INVALID,
                            "cannot write %s: it exists and is not an HTML page; name the page, as "
                            "in --out hang.html",
                            path);
    return RK_OK;
}

rk_status rk_check_page_destination(const char *path, const rk_words *inputs, rk_error *error) {
    struct stat file;
    bool exists = stat(path, &file) == 0;
    RK_EACH(input, *inputs)
        if (is_input(path, *input))
            return rk_error_set(error, RK_INVALID, "cannot write %s: it is an input", path);
    if (exists && S_ISREG(file.st_mode) && !rk_is_page(path) &&
        check_replaceable(path, &file, inputs, error) != RK_OK)
        return error->status;
    return rk_file_check_writable(path, error);
}
