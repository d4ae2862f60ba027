#include "harness/diagnose/flight_recorder/dump_folder.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"
#include "runtime/base/file.h"

typedef struct {
    char name[NAME_MAX + 1];
    int rank;
    int format;     // the lower is preferred, since only a pickle has source lines
    bool is_likely; // by its prefix; other numbered files count only where there is no such one
} candidate;

typedef RK_ARRAY(candidate) candidates;

static bool read_name(const char *name, candidate *file) {
    static const char *const extensions[] = {".pkl", ".pickle", "", ".json"};
    for (int i = 0; name[0] != '.' && i < RK_LENGTH(extensions); i++) {
        int end = (int)strlen(name) - (int)strlen(extensions[i]);
        int start = end;
        while (start > 0 && isdigit((unsigned char)name[start - 1]))
            start--;
        if (start == end || strcmp(name + end, extensions[i]) != 0)
            continue;
        long rank = strtol(name + start, NULL, 10);
        *file = (candidate){.rank = (int)rank,
                            .format = i,
                            .is_likely = strcasestr(name, "rank") || strcasestr(name, "trace")};
        rk_text_copy(file->name, sizeof file->name, name);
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
    return a->format != b->format ? RK_COMPARE(a->format, b->format) : strcmp(a->name, b->name);
}

static rk_status list_files(const char *folder, candidates *files, rk_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return rk_error_set(error, RK_INVALID, "cannot read the folder %s: %s", folder,
                            strerror(errno));
    bool sound = true;
    for (const struct dirent *item; sound && (item = readdir(listing));) {
        candidate file;
        struct stat facts;
        if (read_name(item->d_name, &file) &&
            !(fstatat(dirfd(listing), item->d_name, &facts, 0) == 0 && S_ISDIR(facts.st_mode)))
            sound = RK_PUSH(files, file);
    }
    closedir(listing);
    if (!sound)
        return rk_error_no_memory(error);
    if (files->count == 0)
        return rk_error_set(error, RK_INVALID,
                            "%s has no dumps; their names end in the rank, as in rank_0.pkl, "
                            "rank_0.json or nccl_trace_rank_0",
                            folder);
    qsort(files->items, files->count, sizeof(candidate), by_preference);
    return RK_OK;
}

static rk_status read_file(rk_dump_reader *reader, const char *folder, const candidate *file,
                           rk_error *error) {
    char path[PATH_MAX] = "";
    rk_text_append(path, sizeof path, "%s/%s", folder, file->name);
    char *bytes = NULL;
    size_t size = 0;
    if (rk_file_read(path, RK_MAX_DUMP_BYTES, &bytes, &size, error) != RK_OK)
        return error->status;
    rk_status status = rk_dump_reader_add(reader, file->rank, bytes, size, error);
    free(bytes);
    if (status == RK_INVALID)
        rk_text_append(error->message, sizeof error->message,
                       "; move it away to diagnose without rank %d", file->rank);
    return status == RK_OK ? RK_OK : rk_error_prefix(error, "%s", path);
}

rk_status rk_read_dumps(const char *folder, rk_snapshot *snapshot, rk_error *error) {
    rk_dump_reader reader = rk_dump_reader_open(snapshot);
    candidates files = {0};
    rk_status status = list_files(folder, &files, error);
    for (int i = 0; status == RK_OK && i < files.count; i++) {
        const candidate *file = &files.items[i];
        if (file->is_likely != files.items[0].is_likely)
            break;
        if (i == 0 || file[-1].rank != file->rank)
            status = read_file(&reader, folder, file, error);
        else if (file[-1].format == file->format)
            status = rk_error_set(error, RK_INVALID,
                                  "%s has two dumps of rank %d, %s and %s; keep one job a folder",
                                  folder, file->rank, file[-1].name, file->name);
    }
    if (status == RK_OK)
        status = rk_dump_reader_finish(&reader, error);
    rk_dump_reader_close(&reader);
    free(files.items);
    return status;
}
