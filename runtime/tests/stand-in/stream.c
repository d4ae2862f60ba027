#include "runtime/tests/stand-in/stream.h"

#include <stdlib.h>

#include "runtime/tests/stand-in/arena.h"
#include "runtime/tests/stand-in/handle.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

// Apart from its handle, since a destroyed stream still does the work that it was given.
typedef struct queue {
    struct queue *next;
    int64_t number, pushed, done;
    int gpu;
    bool destroyed;
    rk_work *first, *last;
} queue;

struct CUstream_st {
    rk_handle_kind kind;
    queue *queue;
};

typedef struct {
    rk_work work;
    rk_mark mark;
} wait_work;

static struct {
    queue *first;
    int64_t created;
} queues;

static void forget_if_spent(queue *q) {
    if (!q->destroyed || q->first)
        return;
    queue **link = &queues.first;
    while (*link != q)
        link = &(*link)->next;
    *link = q->next;
    free(q);
}

// The mark's queue, or NULL if the mark has been reached.
static queue *queue_short_of(rk_mark mark) {
    for (queue *q = queues.first; q; q = q->next)
        if (q->number == mark.stream_number)
            return q->done < mark.position ? q : NULL;
    return NULL;
}

static bool run_up_to(rk_mark mark);
static bool run_wait(rk_work *work);

// What the queue's next wait is for goes before the queue's own work, or that work would be done in
// time by luck. It re-enters the queue only for what lies before that wait.
static void run_what_is_awaited_next(queue *q, int64_t position) {
    rk_work *work = q->first;
    for (int64_t at = q->done; at < position; at++, work = work->next)
        if (work->run == run_wait) {
            run_up_to(((wait_work *)work)->mark);
            return;
        }
}

static bool run_up_to(rk_mark mark) {
    queue *q = queue_short_of(mark);
    if (!q)
        return true;
    for (bool has_looked_ahead = false; q->done < mark.position; q->done++) {
        if (!has_looked_ahead)
            run_what_is_awaited_next(q, mark.position);
        rk_work *work = q->first;
        if (rk_process_status() || !work->run(work))
            return false;
        has_looked_ahead = work->run != run_wait;
        q->first = work->next;
        free(work);
    }
    forget_if_spent(q);
    return true;
}

bool rk_mark_reached(rk_mark mark) {
    return !queue_short_of(mark);
}

bool rk_mark_approach(rk_mark mark) {
    bool reached = run_up_to(mark);
    rk_arena_close_all_but(RK_PINNED);
    return reached;
}

rk_mark rk_mark_pending_on(int gpu) {
    for (queue *q = queues.first; q; q = q->next)
        if (q->gpu == gpu && q->first)
            return (rk_mark){q->number, q->pushed};
    return (rk_mark){0};
}

cudaError_t rk_stream_check(cudaStream_t stream) {
    if (rk_process_status())
        return rk_process_status();
    if (!stream)
        return rk_process_note(cudaErrorInvalidResourceHandle);
    rk_handle_check(stream, RK_STREAM_HANDLE);
    return cudaSuccess;
}

cudaError_t rk_stream_check_current(cudaStream_t stream) {
    cudaError_t error = rk_stream_check(stream);
    if (!error && rk_stream_gpu(stream) != rk_process_gpu())
        return rk_process_note(cudaErrorInvalidResourceHandle);
    return error;
}

static queue *queue_of(cudaStream_t stream) {
    rk_handle_check(stream, RK_STREAM_HANDLE);
    return stream->queue;
}

int rk_stream_gpu(cudaStream_t stream) {
    return queue_of(stream)->gpu;
}

rk_mark rk_stream_end(cudaStream_t stream) {
    const queue *q = queue_of(stream);
    return (rk_mark){q->number, q->pushed};
}

void rk_stream_push(cudaStream_t stream, rk_work *work) {
    queue *q = queue_of(stream);
    work->next = NULL;
    *(q->first ? &q->last->next : &q->first) = work;
    q->last = work;
    q->pushed++;
}

static bool run_wait(rk_work *work) {
    return run_up_to(((wait_work *)work)->mark);
}

void rk_stream_push_wait(cudaStream_t stream, rk_mark mark) {
    const queue *awaited = queue_short_of(mark);
    if (!awaited || awaited == queue_of(stream))
        return;
    wait_work *wait = rk_zeroed(sizeof *wait);
    *wait = (wait_work){.work.run = run_wait, .mark = mark};
    rk_stream_push(stream, &wait->work);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    if (rk_process_status())
        return rk_process_status();
    if (!stream || flags != cudaStreamNonBlocking)
        return rk_process_note(cudaErrorInvalidValue);
    queue *q = rk_zeroed(sizeof *q);
    *q = (queue){.next = queues.first, .number = ++queues.created, .gpu = rk_process_gpu()};
    queues.first = q;
    *stream = rk_handle_new(RK_STREAM_HANDLE, sizeof **stream);
    (*stream)->queue = q;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaError_t error = rk_stream_check(stream);
    if (stream) {
        queue_of(stream)->destroyed = true;
        forget_if_spent(stream->queue);
        rk_handle_retire(stream);
    }
    return error;
}
