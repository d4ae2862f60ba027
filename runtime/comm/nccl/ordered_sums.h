// Sums on a group with `has_ordered_sums`. NCCL chooses an order for each communicator, so here it
// only gathers the members' terms, and kernels add them up.
#pragma once

#include "runtime/comm/nccl/communicators.h"
#include "runtime/comm/term.h"

// Room on the GPU for the gathered terms. Only the communication stream uses it. Zeroed, it is
// empty.
typedef struct {
    RK_ARRAY(void *) blocks; // the last is in use; the stream may still be reading the others
    size_t bytes;            // of the last
} rk_term_buffer;

bool rk_is_ordered_sum(const rk_request *request);

// Room for all the members' terms, on the current GPU. NULL after a failure.
void *rk_reserve_terms(rk_cuda *cuda, rk_term_buffer *buffer, const rk_request *request);

// Queues the additions, once the gathering is on the stream.
bool rk_add_up_terms(rk_cuda *cuda, const rk_term_buffer *buffer, const rk_request *request,
                     cudaStream_t stream);

// Once the stream is idle.
void rk_term_buffer_close(rk_cuda *cuda, rk_term_buffer *buffer);
