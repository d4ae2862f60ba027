// Storage that outlives a job's ranks, as a shared file system does. A rank sees what was there
// when the job started, and its own changes. Each change is published as an event, from which the
// launcher builds the storage of a restart. So it needs no disk, and works across hosts.
#pragma once

#include "runtime/train/failures/fault.h"

enum { RK_REMOVED = -1 };

// One change. In a log, the file's bytes follow it, padded to a multiple of its own alignment.
typedef struct {
    char path[64];
    int64_t size; // or RK_REMOVED
} rk_storage_event;

// Changes, oldest first. A zeroed one is empty. Free its bytes when done.
typedef struct {
    char *bytes;
    size_t size;
} rk_storage_log;

// `bytes` may be NULL if the change has none. False if memory ran out.
bool rk_storage_log_add(rk_storage_log *log, const rk_storage_event *change, const void *bytes);

typedef struct rk_storage rk_storage;

// Borrows both. Every change is a point of the injector's, which may be NULL.
rk_storage *rk_storage_new(rk_context *ctx, rk_storage_log earlier, rk_injector *injector);

// Replaces the file at once, as a rename does. A folder is an empty file, and "a/b" lies in "a".
rk_status rk_storage_write(rk_context *ctx, rk_storage *storage, const char *path,
                           const void *bytes, size_t size);

// Removes a file, or a folder with all that it holds. It need not exist.
rk_status rk_storage_remove(rk_context *ctx, rk_storage *storage, const char *path);

// The file's bytes, which are aligned for int64_t and last until the next change; or NULL if there
// is no such file. `size` is optional.
const void *rk_storage_read(const rk_storage *storage, const char *path, size_t *size);
