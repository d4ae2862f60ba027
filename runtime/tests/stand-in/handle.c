#include "runtime/tests/stand-in/handle.h"

#include <stdlib.h>

#include "runtime/tests/stand-in/report.h"

enum { QUARANTINED = 4096 };

// The latest objects to be destroyed stay allocated, so that a late use is recognised.
static struct {
    void *objects[QUARANTINED];
    int oldest;
} quarantine;

void *rk_handle_new(rk_handle_kind kind, size_t bytes) {
    rk_handle_kind *object = rk_zeroed(bytes);
    *object = kind;
    return object;
}

void rk_handle_check(const void *handle, rk_handle_kind kind) {
    static const char *const names[] = {
        [RK_STREAM_HANDLE] = "a stream",
        [RK_EVENT_HANDLE] = "an event",
        [RK_CUBLAS_HANDLE] = "a cuBLAS handle",
        [RK_COMMUNICATOR_HANDLE] = "a communicator",
    };
    if (*(const rk_handle_kind *)handle != kind)
        rk_violation("use of %s that was destroyed or never created", names[kind]);
}

void rk_handle_retire(void *handle) {
    *(rk_handle_kind *)handle = RK_DESTROYED_HANDLE;
    free(quarantine.objects[quarantine.oldest]);
    quarantine.objects[quarantine.oldest] = handle;
    quarantine.oldest = (quarantine.oldest + 1) % QUARANTINED;
}
