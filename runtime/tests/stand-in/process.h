// The CUDA runtime's state in this process: whether it works, the current GPU, and the last error.
// The stand-in is for one thread, though that may run many fibers.
#pragma once

#include <stdbool.h>

#include "runtime/tests/stand-in/settings.h"

#pragma GCC visibility push(hidden)

const rk_gpu_settings *rk_process_settings(void);

// Initialises CUDA if need be, and gives the error that every call now fails with, if any.
cudaError_t rk_process_status(void);

// Only while the status is success.
int rk_process_gpu(void);

// Makes any failure the last error, and passes it on.
cudaError_t rk_process_note(cudaError_t error);
cudaError_t rk_process_last_error(void);

// From now on this is the status, and no stream runs.
void rk_process_break(cudaError_t error);

#pragma GCC visibility pop
