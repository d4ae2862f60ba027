// A process's lasting MPI state: its communicators, and the first call that failed.
#pragma once

#include <mpi.h>

#include "runtime/comm/mpi/plugin.h"

typedef struct {
    uint64_t id;
    MPI_Comm communicator;
} rk_known_group;

struct rk_mpi {
    int rank;
    MPI_Comm control, data;          // two copies of the world, so that their tags never meet
    RK_ARRAY(rk_known_group) groups; // kept from job to job
    MPI_Op reductions[RK_DTYPES][RK_MIN + 1];
    rk_heap heap; // for the job at hand
    rk_error error;
};

// Makes the call unless an earlier one has failed, and says whether all is well.
#define RK_MPI(mpi, function, ...)                                                                 \
    ((mpi)->error.status == RK_OK && rk_mpi_succeeded(mpi, function(__VA_ARGS__), #function))
bool rk_mpi_succeeded(rk_mpi *mpi, int code, const char *function);

// Memory from the heap, for MPI to read or write. Running out counts as a failed call.
void *rk_mpi_allocate(rk_mpi *mpi, size_t bytes);

// Whether a request has ended. MPI_REQUEST_NULL has.
bool rk_mpi_test(rk_mpi *mpi, MPI_Request *request);

// MPI_COMM_NULL until it has been made.
MPI_Comm rk_mpi_find_communicator(const rk_mpi *mpi, uint64_t id);

// Blocks until every member has called it.
MPI_Comm rk_mpi_make_communicator(rk_mpi *mpi, uint64_t id, const int *members, int size);

rk_mpi *rk_mpi_open(int rank, int size, rk_error *error);
void rk_mpi_close(rk_mpi *mpi);
