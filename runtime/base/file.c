#include "runtime/base/file.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/text.h"

static rk_status cannot(const char *verb, const char *path, const char *cause, rk_error *error) {
    return rk_error_set(error, RK_INVALID, "cannot %s %s: %s", verb, path, cause);
}

rk_status rk_file_read(const char *path, int64_t most, char **bytes, size_t *size,
                       rk_error *error) {
    *bytes = NULL;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return cannot("read", path, strerror(errno), error);
    if (!S_ISREG(facts.st_mode))
        return cannot("read", path,
                      S_ISDIR(facts.st_mode) ? "it is a folder" : "it is not a regular file",
                      error);
    if (facts.st_size > most)
        return cannot(
            "read", path,
            rk_label_of("it is larger than the limit of %s", rk_bytes_label(most).text).text,
            error);
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return cannot("read", path, strerror(errno), error);
    char *content = malloc(facts.st_size + 1);
    *size = content ? fread(content, 1, facts.st_size, stream) : 0;
    bool whole = content && !ferror(stream);
    int cause = errno;
    fclose(stream);
    if (!whole) {
        free(content);
        return cannot("read", path, strerror(cause), error);
    }
    *bytes = content;
    return RK_OK;
}

// /dev/stdout and /dev/fd/N may lead to a regular file, but stand for the stream that has it open.
static bool is_special(const char *path) {
    struct stat facts;
    if (lstat(path, &facts) != 0 || S_ISREG(facts.st_mode))
        return false;
    return strncmp(path, "/dev/", strlen("/dev/")) == 0 ||
           strncmp(path, "/proc/", strlen("/proc/")) == 0 || stat(path, &facts) != 0 ||
           !S_ISREG(facts.st_mode);
}

// NULL, with errno set, after a failure.
static FILE *open_temporary(rk_replacement *file) {
    struct stat old;
    bool exists = realpath(file->path, file->target) && stat(file->target, &old) == 0;
    if (!exists)
        rk_text_copy(file->target, sizeof file->target, file->path);
    else if (access(file->target, W_OK) != 0) // a rename would not ask
        return NULL;
    if (snprintf(file->temporary, sizeof file->temporary, "%s.%d.tmp", file->target,
                 (int)getpid()) >= (int)sizeof file->temporary) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    FILE *stream = fopen(file->temporary, "wbx");
    if (stream && exists)
        fchmod(fileno(stream), old.st_mode & ACCESSPERMS);
    return stream;
}

rk_status rk_replacement_open(rk_replacement *file, const char *path, rk_error *error) {
    *file = (rk_replacement){.path = path};
    if (!path[0]) // its temporary could be made, but never renamed
        return cannot("write", "a file", "its name is empty", error);
    file->stream = is_special(path) ? fopen(path, "wb") : open_temporary(file);
    return file->stream ? RK_OK : cannot("write", path, strerror(errno), error);
}

rk_status rk_replacement_commit(rk_replacement *file, rk_error *error) {
    // Without the fsync, a machine that went down could come back with the name but not the bytes.
    bool written = fflush(file->stream) == 0 && !ferror(file->stream) &&
                   (!file->temporary[0] || fsync(fileno(file->stream)) == 0);
    written = fclose(file->stream) == 0 && written;
    if (written && (!file->temporary[0] || rename(file->temporary, file->target) == 0))
        return RK_OK;
    cannot("write", file->path, strerror(errno), error);
    if (file->temporary[0])
        unlink(file->temporary);
    return error->status;
}

void rk_replacement_discard(rk_replacement *file) {
    fclose(file->stream);
    if (file->temporary[0])
        unlink(file->temporary);
}

bool rk_is_same_file(const char *path, const char *other_path) {
    struct stat file;
    struct stat other;
    return strcmp(path, other_path) == 0 ||
           (stat(path, &file) == 0 && stat(other_path, &other) == 0 &&
            file.st_dev == other.st_dev && file.st_ino == other.st_ino);
}

rk_status rk_file_check_writable(const char *path, rk_error *error) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return cannot("write", path, "it is a folder", error);
    if (is_special(path)) // opening a pipe would disturb it
        return RK_OK;
    rk_replacement probe;
    if (rk_replacement_open(&probe, path, error) != RK_OK)
        return error->status;
    rk_replacement_discard(&probe);
    return RK_OK;
}
