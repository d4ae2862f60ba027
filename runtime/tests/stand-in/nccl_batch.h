// A batch is the operations of one group, or a lone one. It is first issued, then queued on its
// stream by a poll, and there all its members run together.
#pragma once

#include "runtime/tests/stand-in/nccl_operation.h"

#pragma GCC visibility push(hidden)

// Copies the operations, and puts their communicators in progress.
void rk_batch_issue(const rk_nccl_operation *operations, int count);

// True if nothing of this communicator is still short of its stream.
bool rk_batches_try_to_queue(ncclComm_t comm);

// Runs this process's streams up to each operation that a peer is running, as a GPU would have.
void rk_batches_serve_peers(void);

// Ends the communicator's operations wherever they are, without writing their results.
void rk_batches_cancel(ncclComm_t comm);

#pragma GCC visibility pop
