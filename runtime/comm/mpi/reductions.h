// Reductions of bf16 and f16, for which MPI has no datatype. They travel as 16-bit integers.
#pragma once

#include <mpi.h>

#include "runtime/device/device.h"

// For MPI_Op_create. `dtype` is a half-precision one, and `how` is RK_SUM, RK_MAX or RK_MIN.
MPI_User_function *rk_half_reduction(rk_dtype dtype, rk_reduction how);
