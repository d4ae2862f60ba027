// A cluster: processes under one mpirun, which run job after job. The process that owns it is the
// coordinator. It gives each job to as many of them as it has ranks, and gathers their events.
#pragma once

#include "harness/launch/journal.h"
#include "harness/launch/mpi/mpirun.h"
#include "runtime/comm/job.h"

// Set the first five fields, and leave the rest zero. Nothing starts before the first job, so
// each of several forked workers may use its own copy.
typedef struct {
    rk_mpirun mpirun;
    int size;               // the most ranks that a job will have
    double timeout;         // seconds a job, launches apart; 0 for no limit
    rk_gpu_report *reports; // optional, [size]: a launch fills it in
    bool has_exclusive_gpu; // which only one process at a time may use

    int *sockets; // [size]; NULL while nothing runs
    rk_mpirun_process running;
    int devices; // per rank, in the last job
} rk_cluster;

// Starts the processes, unless they are running, and waits until MPI has started in each.
rk_status rk_cluster_launch(rk_cluster *cluster, size_t journal_bytes, rk_error *error);

// Runs the job's portable form as one pass of the journal, which also gets any interruption or
// failure. A deadlock or a rank's own failure leaves the cluster usable. Anything else ends it, and
// the next job starts a new one.
void rk_cluster_run(rk_cluster *cluster, const rk_job *job, rk_journal *journal, int pass,
                    unsigned event_kinds);

// Returns once no process or file of the cluster remains, with the signal by which something
// else had ended mpirun, or 0.
int rk_cluster_close(rk_cluster *cluster);
