// Open MPI's launcher, versions 4.1 and 5: finding it, and what to tell it.
#pragma once

#include "harness/base/plugins.h"
#include "harness/base/reaper.h"
#include "harness/launch/gpu/session.h"
#include "harness/launch/mpi/rendezvous.h"

// The first argument of a process that mpirun starts as a rank. It is not a command for people.
#define RK_RANK_ARGUMENT "--be-a-rank"

// Where the ranks go. The strings are borrowed.
typedef struct {
    const char *hostfile;         // optional
    const char *const *arguments; // more for mpirun
    int argument_count;
} rk_placement;

typedef struct {
    rk_placement placement;
    rk_path program, plugin_folder; // which every host needs at these same paths
    rk_path command;                // "mpirun", or the path of the one that Rankle has brought
    rk_gpu_order gpus;              // for every rank
    rk_label version;               // "Open MPI 4.1.4"; empty until mpirun has been found
} rk_mpirun;

// Given all but the command and the version, checks the placement, and looks for mpirun and for the
// plugin. RK_SYSTEM, with the remedy, if either is missing.
rk_status rk_find_mpirun(rk_mpirun *mpirun, rk_error *error);

// By a hostfile, by mpirun's own options for hosts, or by a batch system's allocation.
bool rk_may_use_other_hosts(const rk_placement *placement);

// A running mpirun. Zeroed, there is none.
typedef struct {
    rk_reaper reaper; // its `exits` becomes readable once mpirun has ended
    int log;          // mpirun's standard error
} rk_mpirun_process;

// Starts the reaper, which keeps the files that are open now. End it whether or not this succeeds.
rk_status rk_prepare_mpirun(rk_mpirun_process *process, rk_error *error);

// Starts this program as that many ranks, each with a journal of this size.
rk_status rk_start_mpirun(const rk_mpirun *mpirun, int ranks, size_t journal_bytes,
                          const rk_listener *listener, rk_mpirun_process *process, rk_error *error);

// Gives mpirun a moment to end by itself, and returns once all is gone. `log` gets the start of its
// standard error, on one line. The result is the signal by which something else ended it, or 0.
int rk_end_mpirun(rk_mpirun_process *process, char *log, size_t log_size);
