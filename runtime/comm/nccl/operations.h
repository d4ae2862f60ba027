// An NCCL group as NCCL's calls.
#pragma once

#include "runtime/comm/nccl/ordered_sums.h"

// False for a barrier, which the agreement on it has carried out, and for empty messages.
bool rk_has_data(const rk_nccl_group *nccl_group);

// Issues it as one group. It is on the stream only once the communicator has settled, and then it
// must be finished.
bool rk_issue(rk_cuda *cuda, const rk_nccl_group *nccl_group, ncclComm_t communicator,
              rk_term_buffer *terms, cudaStream_t stream);
bool rk_finish_issue(rk_cuda *cuda, const rk_nccl_group *nccl_group, const rk_term_buffer *terms,
                     cudaStream_t stream);
