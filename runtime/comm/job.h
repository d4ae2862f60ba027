// A job: one function, run by every rank. A backend provides the ranks and carries their messages.
#pragma once

#include "runtime/comm/queue.h"

enum { RK_MAX_DEVICES = 64 };

// How a process other than the caller's finds the job: a program that it knows by this name, and
// bytes for that program to read.
typedef struct {
    const char *program;
    const void *description;
    size_t size;
} rk_portable_job;

typedef struct {
    // Runs in a scope of its own. The rank has failed if it leaves a failure in the context.
    void (*main)(rk_context *ctx, void *user);
    void *user;
    rk_portable_job portable; // instead of those two, where ranks are processes

    int world_size;
    int devices;    // a rank; 0 means 1
    int64_t budget; // of each device, in bytes; 0 for none
    int64_t eager;  // if above 0, sends of up to this many bytes don't wait for their receiver
    uint64_t seed;  // of the schedule
    rk_driver driver;
    rk_recorder recorder;
} rk_job;

typedef struct {
    rk_status status; // RK_ABORTED: it was still waiting when the job was stopped
    char message[RK_MESSAGE_SIZE];
    char location[96];    // "file:line", or empty
    int64_t leaked_bytes; // device memory that outlived the rank's scopes
    int64_t peak_bytes;   // of its fullest device
    double seconds;       // of its whole life
    rk_traffic traffic;
} rk_exit_event;

// A whole life of one rank, for a backend to call: devices, main, its last waits, the exit event.
rk_status rk_run_rank(const rk_job *job, int rank, rk_transport transport, rk_heap *heap,
                      rk_error *error);
