// A rank's state, passed to everything that it does. Two rules keep the runtime's code straight:
//
// Ownership. Whatever a function returns belongs to the innermost open scope, and is released
// when that scope closes, last first. To hold a tensor for longer, retain it.
//
// Failure. The first failure stays in the context. Until rk_recover, every call does nothing and
// returns NULL or that status, so a chain of calls needs one check, where a result is looked into.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/array.h"
#include "runtime/base/error.h"
#include "runtime/base/event.h"
#include "runtime/base/heap.h"

typedef struct {
    void (*release)(void *object);
    void *object;
} rk_cleanup;

typedef struct {
    const char *function;
    rk_location where;
} rk_call_site;

typedef struct rk_context {
    int rank;
    int step;               // the training step, from 0; set-up counts toward the first
    struct rk_group *world; // every rank of the job

    struct rk_device *device;   // the first of `devices`, which holds the model
    struct rk_device **devices; // [device_count]
    int device_count;
    struct rk_device *host; // main memory, without a budget: where data sets wait

    bool records_gradients; // whether operations build the autograd graph
    int64_t first_sample;   // the global number of row 0 of the input at hand; keys dropout
    rk_error error;

    // The runtime's own.
    struct rk_comm *comm;
    rk_heap *heap; // shared by the ranks that run in one thread
    rk_recorder recorder;
    RK_ARRAY(rk_cleanup) cleanups;
    struct rk_tensor *newest_tensor; // the head of the list of live tensors
    rk_call_site call;               // the latest of a tensor operation
    RK_ARRAY(struct rk_loan) loans;  // the buffers in flight, oldest first
    bool has_raced;
    uint64_t nodes_created;
    struct rk_depot *depot; // the saved-tensor hooks; NULL if nodes hold what they save
    int forward_depth;
    int ended_loans;    // the first of `loans`, which are no longer in flight
    int64_t live_nodes; // of the autograd graph
} rk_context;

// Failure

// Records a failure unless one is pending, and returns the pending status.
#define rk_fail(ctx, status, ...) rk_fail_at(ctx, RK_HERE, status, __VA_ARGS__)
rk_status rk_fail_at(rk_context *ctx, rk_location where, rk_status status, const char *format, ...)
    RK_PRINTF(4, 5) __attribute__((cold));

// True if nothing has failed and the condition holds. The condition is evaluated only if nothing
// has failed, so it may look into the results of earlier calls.
#define rk_require(ctx, condition, status, ...)                                                    \
    (!rk_failed(ctx) && ((condition) || (rk_fail(ctx, status, __VA_ARGS__), false)))

static inline bool rk_failed(const rk_context *ctx) {
    return ctx->error.status != RK_OK;
}

static inline rk_status rk_status_of(const rk_context *ctx) {
    return ctx->error.status;
}

// Clears the pending failure if it has this status, and says whether it did.
bool rk_recover(rk_context *ctx, rk_status status);

// Ownership

typedef struct {
    int depth;
} rk_scope;

static inline rk_scope rk_scope_open(const rk_context *ctx) {
    return (rk_scope){ctx->cleanups.count};
}

// Returns the context's status, so that a function can end with it.
rk_status rk_scope_close(rk_context *ctx, rk_scope scope);

// Hands an object to the current scope and returns it. If that fails, releases it and gives NULL.
void *rk_own(rk_context *ctx, void *object, void (*release)(void *object));

// Zeroed host memory in the current scope. `release`, if given, runs just before it is freed.
#define RK_NEW(ctx, type, count) ((type *)rk_allocate(ctx, count, sizeof(type), NULL))
#define RK_NEW_OBJECT(ctx, type, release) ((type *)rk_allocate(ctx, 1, sizeof(type), release))
void *rk_allocate(rk_context *ctx, int64_t count, size_t size, void (*release)(void *object));

// A copy of a variable, in the current scope.
#define RK_COPY_OF(ctx, variable) rk_duplicate(ctx, &(variable), sizeof(variable))
void *rk_duplicate(rk_context *ctx, const void *bytes, size_t size);

// Passes on the result of a host allocation, failing if there was none.
static inline void *rk_allocated(rk_context *ctx, void *memory) {
    if (!memory)
        rk_fail(ctx, RK_SYSTEM, "the host is out of memory");
    return memory;
}

// RK_PUSH that fails the context.
#define RK_APPEND(ctx, array, ...) (RK_PUSH(array, __VA_ARGS__) || (rk_allocated(ctx, NULL), false))

// The same for an array that each step makes anew. Its items are the heap's, for rk_heap_give.
#define RK_APPEND_ON_HEAP(ctx, array, ...)                                                         \
    (rk_make_room_on_heap(ctx, &(array)->items, (array)->count, &(array)->capacity,                \
                          sizeof *(array)->items) &&                                               \
     ((array)->items[(array)->count++] = (__VA_ARGS__), true))
bool rk_make_room_on_heap(rk_context *ctx, void *address_of_items, int count, int *capacity,
                          size_t item_size);

// Events

// Stamps the event with the rank and step, and gives it to the recorder.
void rk_emit(rk_context *ctx, rk_event event);
void rk_emit_text(rk_context *ctx, rk_event_kind kind, const char *text);
