// The `mpi` backend's side of a rank. It is a plugin, rankle-mpi.so, so that the program runs where
// MPI is not installed; only a process that mpirun started ever loads it.
#pragma once

#include "runtime/comm/job.h"
#include "runtime/comm/mpi/device_transport.h"

typedef struct rk_mpi rk_mpi;

// A rank cannot tell a deadlock from a slow peer. Whoever sees all the ledgers can.
typedef struct {
    // A wait has grown long, or such a wait is over. A rank that has ended waits for the others,
    // and under a device transport one may wait for its device.
    void (*long_wait)(void *self, bool begins);
    // The same for work that is done once for all jobs, and is not this one's.
    void (*set_up)(void *self, bool begins);
    // True once no rank can move. Every wait then fails, as under `sim`.
    bool (*stopped)(void *self);
    void *self;
} rk_abort_hook;

typedef struct {
    // Initialises MPI, and checks that it agrees on this process's place. NULL after a failure.
    rk_mpi *(*open)(int rank, int size, rk_error *error);
    // Runs this process's rank of a job that takes the first `world_size` processes. The rank's
    // own failure goes to the recorder alone. A deadlock leaves nothing behind in MPI, so any
    // number of jobs can follow; a failure here means that MPI or the device transport can no
    // longer be used. Without a device transport, MPI moves the tensors too.
    rk_status (*run)(rk_mpi *mpi, const rk_job *job, const rk_device_transport *device_transport,
                     rk_abort_hook hook, rk_error *error);
    void (*close)(rk_mpi *mpi);
} rk_mpi_plugin;

extern const rk_mpi_plugin rk_mpi_entry;
