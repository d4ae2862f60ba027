// What the tests of the NCCL stand-in share.
#pragma once

#include <sched.h>

#include "runtime/tests/stand-in/scenario.h"

// Enough for work within one process to end, if it ever will.
enum { PATIENT_POLLS = 50 };

typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
} endpoint;

static inline ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state;
    OK(ncclCommGetAsyncError(comm, &state));
    return state;
}

static inline ncclResult_t settle(ncclComm_t comm) {
    ncclResult_t state;
    while ((state = state_of(comm)) == ncclInProgress)
        sched_yield();
    if (state == ncclSuccess)
        ncclCommCount(comm, &(int){0}); // collects the call
    return state;
}

// Checks that a call is in progress, and then that it ends well.
#define SETTLED(comm, call) CHECK((call) == ncclInProgress && settle(comm) == ncclSuccess)

static inline bool stays_in_progress(ncclComm_t comm) {
    for (int i = 0; i < PATIENT_POLLS; i++)
        if (state_of(comm) != ncclInProgress)
            return false;
    return true;
}

static inline bool stays_pending(cudaEvent_t event) {
    for (int i = 0; i < PATIENT_POLLS; i++)
        if (cudaEventQuery(event) != cudaErrorNotReady)
            return false;
    return true;
}

// Leaves the GPU current, and the communicator in progress.
static inline endpoint start_joining(ncclUniqueId id, int size, int rank, int gpu) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(cudaSetDevice(gpu));
    endpoint e = {.stream = new_stream()};
    CHECK(ncclCommInitRankConfig(&e.comm, size, id, rank, &config) == ncclInProgress);
    return e;
}

// A rank for each process.
static inline endpoint join(const actor *self) {
    endpoint e = start_joining(self->ids[0], self->size, self->rank, self->rank);
    OK(settle(e.comm));
    return e;
}
