// Events, and the host's waits.
#pragma once

#include "runtime/tests/stand-in/stream.h"

#pragma GCC visibility push(hidden)

// Blocks until the mark is reached or CUDA breaks, which may be never. Returns the status.
cudaError_t rk_host_wait(rk_mark mark);

#pragma GCC visibility pop
