#include "harness/diagnose/inputs.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/diagnose/flight_recorder/dump_files.h"
#include "harness/diagnose/logs/log_reader.h"
#include "runtime/base/path.h"

typedef struct {
    rk_log_reader logs;
    bool has_logs;
    RK_ARRAY(char *) dumps; // owned paths of the files that are named as dumps, and are no logs
    bool has_certain_dump;  // by its content
    rk_sentences skipped;   // why files were not read, where the user would expect them to be
    rk_error *error;
} inputs;

// A folder also holds checkpoints, data and source files, which can mention NCCL too.
static bool is_named_as_log(const char *path) {
    static const char *const marks[] = {".log", ".out", ".err", ".txt", ".stdout", ".stderr"};
    const char *name = basename(path);
    for (int i = 0; i < RK_LENGTH(marks); i++)
        if (strcasestr(name, marks[i]))
            return true;
    return !strchr(name, '.') || isdigit((unsigned char)name[strlen(name) - 1]);
}

static rk_status keep_as_dump(inputs *in, const char *path) {
    char *copy = strdup(path);
    if (copy && RK_PUSH(&in->dumps, copy))
        return RK_OK;
    free(copy);
    return rk_error_no_memory(in->error);
}

static rk_status read_log(inputs *in, FILE *file, const char *path, bool *is_relevant) {
    if (rk_log_reader_add(&in->logs, file, path, is_relevant, in->error) != RK_OK)
        return rk_error_prefix(in->error, "%s", path);
    in->has_logs |= *is_relevant;
    return RK_OK;
}

static void note_irrelevant(inputs *in, const char *path) {
    rk_add_sentence(&in->skipped,
                    "%s: it is no Flight Recorder dump, and has no line from NCCL or from "
                    "torch.distributed",
                    path);
}

// What is wrong with a file that the user has named is an error. In a folder it is only a note.
static rk_status read_open_file(inputs *in, FILE *file, const char *path, bool is_named) {
    char head[4096];
    ssize_t size = pread(fileno(file), head, sizeof head, 0); // a pipe has no head to look at
    bool is_dump = size > 0 && rk_begins_as_dump(head, size);
    bool may_be_dump = size >= 0 && rk_is_named_as_dump(path);
    in->has_certain_dump |= is_dump && may_be_dump;
    if (is_dump && !may_be_dump && is_named && *head == '\x80')
        return rk_error_set(in->error, RK_INVALID,
                            "%s: a dump's name must end in its rank, as in rank_0.pkl", path);
    if (may_be_dump && (is_dump || size == 0 || *head == '\x80' || !is_named_as_log(path)))
        return keep_as_dump(in, path);
    bool is_relevant = false;
    rk_status status = read_log(in, file, path, &is_relevant);
    if (may_be_dump && !is_relevant)
        return keep_as_dump(in, path);
    if (status == RK_INVALID && !is_named) {
        rk_add_sentence(&in->skipped, "%s", in->error->message);
        return RK_OK;
    }
    if (status == RK_OK && !is_relevant && is_named)
        note_irrelevant(in, path);
    return status;
}

static rk_status read_file(inputs *in, const char *path, bool is_named) {
    FILE *file = fopen(path, "re");
    if (!file && !is_named && !rk_is_named_as_dump(path)) {
        rk_add_sentence(&in->skipped, "%s: %s", path, strerror(errno));
        return RK_OK;
    }
    if (!file)
        return rk_error_set(in->error, RK_INVALID, "cannot read %s: %s", path, strerror(errno));
    rk_status status = read_open_file(in, file, path, is_named);
    fclose(file);
    return status;
}

static int is_visible(const struct dirent *item) {
    return item->d_name[0] != '.';
}

// A folder that has dumps holds one job, and the folders within it may hold others. Links to
// folders are not followed, since they tend to repeat a run, as "latest" does.
// NOLINTNEXTLINE(misc-no-recursion): `depth` limits it
static rk_status read_folder(inputs *in, const char *folder, int depth) {
    enum { DEEPEST = 5 };
    struct dirent **items = NULL;
    int count = scandir(folder, &items, is_visible, versionsort);
    if (count < 0 && depth == 0)
        return rk_error_set(in->error, RK_INVALID, "cannot read the folder %s: %s", folder,
                            strerror(errno));
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    bool had_dumps = in->has_certain_dump;
    rk_status status = RK_OK;
    struct stat facts;
    for (int i = 0; status == RK_OK && i < count; i++) {
        rk_path path = rk_path_of("%s%s%s", folder, slash, items[i]->d_name);
        bool exists = stat(path.text, &facts) == 0;
        if (exists && S_ISREG(facts.st_mode)) {
            if (rk_is_named_as_dump(path.text) || is_named_as_log(path.text))
                status = read_file(in, path.text, false);
        } else if (!(exists && S_ISDIR(facts.st_mode)) && rk_is_named_as_dump(path.text)) {
            status = keep_as_dump(in, path.text); // whose reader says what is wrong with it
        }
    }
    bool descends = depth < DEEPEST && (depth > 0 || had_dumps || !in->has_certain_dump);
    for (int i = 0; i < count; i++) {
        rk_path path = rk_path_of("%s%s%s", folder, slash, items[i]->d_name);
        if (status == RK_OK && descends && lstat(path.text, &facts) == 0 && S_ISDIR(facts.st_mode))
            status = read_folder(in, path.text, depth + 1);
        free(items[i]);
    }
    free(items);
    return status;
}

static rk_status read_path(inputs *in, const char *path) {
    struct stat facts;
    if (strcmp(path, "-") != 0)
        return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) ? read_folder(in, path, 0)
                                                                 : read_file(in, path, true);
    bool is_relevant = false;
    rk_status status = read_log(in, stdin, "standard input", &is_relevant);
    if (!is_relevant)
        note_irrelevant(in, "standard input");
    return status;
}

static rk_status make_snapshot(inputs *in, const char *first_path, rk_snapshot *snapshot) {
    enum { MOST_NOTED = 3 };
    // Beside logs, a name that ends in a number is no reason to take a file for a broken dump.
    bool has_dumps = in->has_certain_dump || (in->dumps.count > 0 && !in->has_logs);
    if (!has_dumps && !in->has_logs && in->skipped.count > 0)
        return rk_error_set(in->error, RK_INVALID, "%s", in->skipped.items[0].text);
    if (!has_dumps && !in->has_logs)
        return rk_error_set(in->error, RK_INVALID,
                            "%s has no dumps, and no log with a line from NCCL or from "
                            "torch.distributed; a dump's name ends in the rank, as in rank_0.pkl, "
                            "rank_0.json or nccl_trace_rank_0",
                            first_path);
    if (has_dumps && rk_read_dumps(in->dumps.items, in->dumps.count, snapshot, in->error) != RK_OK)
        return in->error->status;
    for (int i = 0; i < in->skipped.count && i < MOST_NOTED; i++)
        rk_add_sentence(&snapshot->unseen, "Anything in %s.", in->skipped.items[i].text);
    return in->has_logs ? rk_log_reader_finish(&in->logs, snapshot, in->error) : RK_OK;
}

rk_status rk_read_inputs(const char *const *paths, int count, rk_snapshot *snapshot,
                         rk_error *error) {
    *snapshot = rk_empty_snapshot();
    if (count == 0)
        return rk_error_set(
            error, RK_INVALID,
            "diagnose takes dumps or logs: files, folders, or - for standard input");
    inputs in = {.error = error};
    rk_status status = rk_log_reader_open(&in.logs, error);
    for (int i = 0; status == RK_OK && i < count; i++)
        status = read_path(&in, paths[i]);
    if (status == RK_OK)
        status = make_snapshot(&in, paths[0], snapshot);
    rk_log_reader_close(&in.logs);
    RK_EACH(path, in.dumps)
        free(*path);
    free(in.dumps.items);
    free(in.skipped.items);
    return status;
}
