// Streams are queues of work that runs as late as it may: when something needs a mark reached.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <cuda_runtime_api.h>

#pragma GCC visibility push(hidden)

// The first member of each kind of work. The stream frees it once `run` has returned true.
typedef struct rk_work {
    struct rk_work *next;
    bool (*run)(struct rk_work *work); // false if it is stuck for now; never blocks
} rk_work;

// A point in a stream, which may outlive the stream. A zeroed one has been reached.
typedef struct {
    int64_t stream_number, position;
} rk_mark;

// The process's status, or else a refusal of the default stream. Sets the last error.
cudaError_t rk_stream_check(cudaStream_t stream);

// The same, and the stream must be of the current GPU.
cudaError_t rk_stream_check_current(cudaStream_t stream);

int rk_stream_gpu(cudaStream_t stream);
void rk_stream_push(cudaStream_t stream, rk_work *work);
void rk_stream_push_wait(cudaStream_t stream, rk_mark mark);
rk_mark rk_stream_end(cudaStream_t stream);

bool rk_mark_reached(rk_mark mark);

// Runs what the mark needs and nothing else. False if some of that is stuck.
bool rk_mark_approach(rk_mark mark);

// The end of some stream of this GPU that has work left; a reached mark if there is none.
rk_mark rk_mark_pending_on(int gpu);

#pragma GCC visibility pop
