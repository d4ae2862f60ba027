#include "runtime/train/failures/storage.h"

#include <stdlib.h>
#include <string.h>

struct rk_storage {
    rk_storage_log earlier, own;
    rk_injector *injector;
};

static size_t file_size(const rk_storage_event *change) {
    return change->size == RK_REMOVED ? 0 : (size_t)change->size;
}

static size_t size_in_log(const rk_storage_event *change) {
    size_t unit = _Alignof(rk_storage_event);
    return sizeof *change + (file_size(change) + unit - 1) / unit * unit;
}

bool rk_storage_log_add(rk_storage_log *log, const rk_storage_event *change, const void *bytes) {
    char *grown = realloc(log->bytes, log->size + size_in_log(change));
    if (!grown)
        return false;
    char *entry = memset(grown + log->size, 0, size_in_log(change));
    memcpy(entry, change, sizeof *change);
    if (bytes)
        memcpy(entry + sizeof *change, bytes, file_size(change));
    *log = (rk_storage_log){grown, log->size + size_in_log(change)};
    return true;
}

static void release_storage(void *object) {
    free(((rk_storage *)object)->own.bytes);
}

rk_storage *rk_storage_new(rk_context *ctx, rk_storage_log earlier, rk_injector *injector) {
    rk_storage *storage = RK_NEW_OBJECT(ctx, rk_storage, release_storage);
    if (storage)
        *storage = (rk_storage){.earlier = earlier, .injector = injector};
    return storage;
}

static rk_status apply(rk_context *ctx, rk_storage *storage, const char *path, const void *bytes,
                       int64_t size) {
    rk_storage_event change = {.size = size};
    if (!rk_require(ctx, strlen(path) < sizeof change.path, RK_INVALID,
                    "storage: the path %s is longer than %zu letters", path,
                    sizeof change.path - 1))
        return rk_status_of(ctx);
    rk_text_copy(change.path, sizeof change.path, path);
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_STORED,
                            .body = &change,
                            .body_size = sizeof change,
                            .tail = bytes,
                            .tail_size = file_size(&change)});
    // The bytes may be those of another file, which growing the log would move.
    rk_scope scope = rk_scope_open(ctx);
    const void *copy = size > 0 ? rk_duplicate(ctx, bytes, file_size(&change)) : NULL;
    if (!rk_failed(ctx) && !rk_storage_log_add(&storage->own, &change, copy))
        rk_allocated(ctx, NULL);
    rk_fault_point(ctx, storage->injector, RK_AT_STORAGE);
    return rk_scope_close(ctx, scope);
}

rk_status rk_storage_write(rk_context *ctx, rk_storage *storage, const char *path,
                           const void *bytes, size_t size) {
    return apply(ctx, storage, path, bytes, (int64_t)size);
}

rk_status rk_storage_remove(rk_context *ctx, rk_storage *storage, const char *path) {
    return apply(ctx, storage, path, NULL, RK_REMOVED);
}

static bool affects(const rk_storage_event *change, const char *path) {
    size_t length = strlen(change->path);
    return strncmp(change->path, path, length) == 0 &&
           (path[length] == '\0' || (path[length] == '/' && change->size == RK_REMOVED));
}

// The log's last change to the path, or else `last`.
static const rk_storage_event *last_change(rk_storage_log log, const char *path,
                                           const rk_storage_event *last) {
    for (size_t at = 0; at < log.size;) {
        const rk_storage_event *change = (const rk_storage_event *)(log.bytes + at);
        if (affects(change, path))
            last = change;
        at += size_in_log(change);
    }
    return last;
}

const void *rk_storage_read(const rk_storage *storage, const char *path, size_t *size) {
    const rk_storage_event *last =
        last_change(storage->own, path, last_change(storage->earlier, path, NULL));
    if (size)
        *size = last ? file_size(last) : 0;
    return last && last->size != RK_REMOVED ? last + 1 : NULL;
}
