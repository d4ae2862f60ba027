#include "runtime/tests/stand-in/event.h"

#include <sched.h>
#include <time.h>

#include "runtime/tests/stand-in/handle.h"
#include "runtime/tests/stand-in/nccl_batch.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

enum { YIELDS_BEFORE_SLEEPING = 1000, SLEEP_NANOSECONDS = 100000 };

struct CUevent_st {
    rk_handle_kind kind;
    int gpu;
    rk_mark mark;
    bool queried; // since the latest record
};

cudaError_t rk_host_wait(rk_mark mark) {
    for (int64_t tries = 0; !rk_mark_approach(mark) && !rk_process_status(); tries++) {
        rk_batches_serve_peers();
        if (tries < YIELDS_BEFORE_SLEEPING)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
    }
    return rk_process_status();
}

static cudaError_t check(cudaEvent_t event) {
    if (!event)
        return rk_process_status() ? rk_process_status()
                                   : rk_process_note(cudaErrorInvalidResourceHandle);
    rk_handle_check(event, RK_EVENT_HANDLE);
    return rk_process_status();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    if (rk_process_status())
        return rk_process_status();
    if (!event || flags != cudaEventDisableTiming)
        return rk_process_note(cudaErrorInvalidValue);
    *event = rk_handle_new(RK_EVENT_HANDLE, sizeof **event);
    (*event)->gpu = rk_process_gpu();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    cudaError_t error = check(event);
    if (event)
        rk_handle_retire(event);
    return error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    cudaError_t error = check(event);
    if (!error)
        error = rk_stream_check_current(stream);
    if (error || !event)
        return error;
    if (event->gpu != rk_stream_gpu(stream))
        return rk_process_note(cudaErrorInvalidResourceHandle);
    event->mark = rk_stream_end(stream);
    event->queried = false;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    cudaError_t error = check(event);
    if (!error)
        error = rk_stream_check(stream);
    if (error || !event)
        return error;
    if (flags)
        return rk_process_note(cudaErrorInvalidValue);
    if (++rk_tally()->stream_waits != rk_process_settings()->skipped_wait)
        rk_stream_push_wait(stream, event->mark);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    cudaError_t error = check(event);
    if (error || !event)
        return error;
    bool ready = rk_mark_reached(event->mark);
    rk_tally()->host_waits += !ready;
    rk_batches_serve_peers();
    if (event->queried)
        ready = rk_mark_approach(event->mark);
    event->queried = true;
    if (rk_process_status())
        return rk_process_status();
    return ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    cudaError_t error = check(event);
    if (error || !event)
        return error;
    rk_tally()->host_waits += !rk_mark_reached(event->mark);
    return rk_host_wait(event->mark);
}
