// An NCCL group as NCCL's calls.
#pragma once

#include "runtime/comm/nccl/communicators.h"

// False for a barrier, which the agreement on it has carried out, and for empty messages.
bool rk_has_data(const rk_nccl_group *nccl_group);

// Issues it as one group. It is on the stream only once the communicator has settled.
bool rk_issue(rk_cuda *cuda, const rk_nccl_group *nccl_group, ncclComm_t communicator,
              cudaStream_t stream);
