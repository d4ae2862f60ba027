// The control channel: whole messages on a stream socket. It carries orders and events, never a
// tensor of the job. Both ends are the same build, so structures travel as they are.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "harness/launch/gpu/session.h"
#include "runtime/comm/job.h"

// For starting GPUs, or making a communicator: either may have to compile and load its kernels.
enum { RK_GPU_START_SECONDS = 300 };

// While it runs a job, a rank speaks at least this often.
enum { RK_HEARTBEAT_MILLISECONDS = 50 };

typedef enum {
    // To a rank.
    RK_MESSAGE_START, // rk_start_order, and then the job's description
    RK_MESSAGE_STOP,  // no rank can move
    // From a rank.
    RK_MESSAGE_READY,   // rk_readiness
    RK_MESSAGE_EVENTS,  // whole frames of its journal; with none, it is a heartbeat
    RK_MESSAGE_DONE,    // rk_job_result
    RK_MESSAGE_RETIRED, // the same, and new processes should take the next
    RK_MESSAGE_STATUS,  // int: the wait status of its process, which has stopped, gone on or ended
    RK_MESSAGE_WAITS,   // unsigned: how many long waits it has begun and ended in this job
    RK_MESSAGE_SET_UP,  // int: 1 as it begins to start a GPU or to connect NCCL, and then 0
    RK_MESSAGE_FULL,    // its journal has overflowed
} rk_message_kind;

typedef struct {
    char problem[RK_MESSAGE_SIZE]; // empty if MPI has started, and the GPUs are there
    rk_gpu_report gpus;
} rk_readiness;

typedef struct {
    rk_status status;              // RK_ABORTED if a peer failed first, and knows the cause
    char problem[RK_MESSAGE_SIZE]; // empty, or why this rank can take no further job
    bool ends_the_run;             // since new processes would fail in the same way
} rk_job_result;

typedef struct {
    char program[32];
    int world_size, devices, pass;
    unsigned event_kinds;
    int64_t budget, eager;
    uint64_t seed;
} rk_start_order;

typedef struct {
    rk_message_kind kind;
    size_t size;
    char *bytes; // with a NUL after them; the receiver frees them
} rk_message;

// Both are false if the peer has gone, or has stalled past the socket's own time limit.
bool rk_send_message(int socket, rk_message_kind kind, const void *bytes, size_t size);
bool rk_receive_message(int socket, rk_message *message);

bool rk_send_all(int socket, const void *bytes, size_t size);
bool rk_receive_all(int socket, void *bytes, size_t size);
