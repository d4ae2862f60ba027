#include "harness/diagnose/flight_recorder/dump_files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"
#include "runtime/base/file.h"

typedef struct {
    const char *path;
    int rank;
    int format;     // the lower is preferred, since only a pickle has source lines
    bool is_likely; // by its prefix; other numbered files count only where there is no such one
} candidate;

static bool read_name(const char *path, candidate *file) {
    const char *name = basename(path);
    static const char *const extensions[] = {".pkl", ".pickle", "", ".json"};
    for (int i = 0; name[0] != '.' && i < RK_LENGTH(extensions); i++) {
        int end = (int)strlen(name) - (int)strlen(extensions[i]);
        int start = end;
        while (start > 0 && isdigit((unsigned char)name[start - 1]))
            start--;
        if (start == end || strcmp(name + end, extensions[i]) != 0)
            continue;
        long rank = strtol(name + start, NULL, 10);
        *file = (candidate){.path = path,
                            .rank = (int)rank,
                            .format = i,
                            .is_likely = strcasestr(name, "rank") || strcasestr(name, "trace")};
        return rank < RK_MAX_SNAPSHOT_RANKS;
    }
    return false;
}

static int by_preference(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    if (a->is_likely != b->is_likely)
        return RK_COMPARE(b->is_likely, a->is_likely);
    if (a->rank != b->rank)
        return RK_COMPARE(a->rank, b->rank);
    return a->format != b->format ? RK_COMPARE(a->format, b->format) : strcmp(a->path, b->path);
}

bool rk_is_named_as_dump(const char *path) {
    return read_name(path, &(candidate){0});
}

bool rk_begins_as_dump(const char *bytes, size_t size) {
    static const char *const keys[] = {"entries", "pg_config", "pg_status"};
    for (int i = 0; size > 0 && (*bytes == '\x80' || *bytes == '{') && i < RK_LENGTH(keys); i++)
        if (memmem(bytes, size, keys[i], strlen(keys[i])))
            return true;
    return false;
}

static rk_status read_file(rk_dump_reader *reader, const candidate *file, rk_error *error) {
    char *bytes = NULL;
    size_t size = 0;
    if (rk_file_read(file->path, RK_MAX_DUMP_BYTES, &bytes, &size, error) != RK_OK)
        return error->status;
    rk_status status = rk_dump_reader_add(reader, file->rank, bytes, size, error);
    free(bytes);
    if (status == RK_INVALID)
        rk_text_append(error->message, sizeof error->message,
                       "; move it away to diagnose without rank %d", file->rank);
    return status == RK_OK ? RK_OK : rk_error_prefix(error, "%s", file->path);
}

rk_status rk_read_dumps(char *const *paths, int count, rk_snapshot *snapshot, rk_error *error) {
    rk_dump_reader reader = rk_dump_reader_open(snapshot);
    candidate *files = calloc(count + 1, sizeof *files);
    if (!files)
        return rk_error_no_memory(error);
    for (int i = 0; i < count; i++)
        read_name(paths[i], &files[i]);
    qsort(files, count, sizeof *files, by_preference);
    rk_status status = RK_OK;
    for (int i = 0; status == RK_OK && i < count && files[i].is_likely == files->is_likely; i++) {
        const candidate *file = &files[i];
        if (i == 0 || file[-1].rank != file->rank)
            status = read_file(&reader, file, error);
        else if (file[-1].format == file->format && !rk_is_same_file(file[-1].path, file->path))
            status = rk_error_set(error, RK_INVALID,
                                  "there are two dumps of rank %d, %s and %s; give one job's only",
                                  file->rank, file[-1].path, file->path);
    }
    if (status == RK_OK)
        status = rk_dump_reader_finish(&reader, error);
    rk_dump_reader_close(&reader);
    free(files);
    return status;
}
