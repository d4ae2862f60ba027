// One rank's part in a collective, a send or a receive, and how it moves data over the board.
#pragma once

#include "runtime/tests/stand-in/nccl_comm.h"

#pragma GCC visibility push(hidden)

typedef struct {
    rk_nccl_terms terms;
    ncclComm_t comm; // NULL once it is over
    cudaStream_t stream;
    int peer; // of a send or a receive
    const char *from;
    char *to;
    size_t from_bytes, to_bytes; // 0 for a buffer that this rank does not use
    int64_t number;              // in its port's sequence
    bool faulty;
} rk_nccl_operation;

const char *rk_nccl_name(rk_nccl_kind kind);

// 0 for an unknown dtype.
size_t rk_nccl_element_bytes(ncclDataType_t dtype);

// Gives the operation its number, and lets its peers see that it has been made.
void rk_nccl_issue(rk_nccl_operation *operation);

// Whether every peer has made an operation of the same sequence, now or earlier.
bool rk_nccl_is_connected(const rk_nccl_operation *operation);

// Whether the stream of some peer has got to it.
bool rk_nccl_is_awaited(const rk_nccl_operation *operation);

// Does what can be done without waiting. True if that was anything.
bool rk_nccl_step(rk_nccl_operation *operation);

void rk_nccl_end(rk_nccl_operation *operation);

#pragma GCC visibility pop
