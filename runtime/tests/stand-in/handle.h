// Objects that callers hold by pointer. Using one after its destruction is a violation.
#pragma once

#include <stddef.h>

#pragma GCC visibility push(hidden)

typedef enum {
    RK_DESTROYED_HANDLE,
    RK_STREAM_HANDLE,
    RK_EVENT_HANDLE,
    RK_CUBLAS_HANDLE,
    RK_COMMUNICATOR_HANDLE,
} rk_handle_kind;

// A zeroed object, whose first member must be an rk_handle_kind.
void *rk_handle_new(rk_handle_kind kind, size_t bytes);
void rk_handle_check(const void *handle, rk_handle_kind kind);
void rk_handle_retire(void *handle);

#pragma GCC visibility pop
