// A member of a cluster: what mpirun starts. It is two processes.
//
// The rank runs the jobs, and writes its events to a journal. Its parent, the rank monitor, runs
// none of a job's code. It passes the journal on to the coordinator, and says when the rank stops
// or dies; so a crash loses no event, on any host. If the coordinator goes, the rank monitor ends
// the rank.
#pragma once

#include <stdatomic.h>

#include "harness/launch/gpu/session.h"
#include "harness/launch/journal.h"

// A job's main function, under the name by which rk_portable_job asks for it. `user` is the
// rk_portable_job.
typedef struct {
    const char *name;
    void (*main)(rk_context *ctx, void *user);
} rk_rank_program;

// For main to call when its first argument is RK_RANK_ARGUMENT. `programs` ends with NULL.
rk_status rk_serve_as_member(char **arguments, const rk_rank_program *const *programs,
                             rk_error *error);

typedef struct {
    atomic_bool stopped; // set by the rank monitor, once no rank can move
    atomic_uint waits;   // the rank counts the start and the end of each long wait
} rk_member_signals;

// What the rank monitor and the rank share.
typedef struct {
    int rank, size, local_rank;
    const char *plugin_folder;
    rk_gpu_order gpus;
    const rk_rank_program *const *programs;
    rk_journal *journal;
    rk_member_signals *signals;
    int socket; // each has its own end
} rk_member;

// The rank's process, until the rank monitor hangs up. False if MPI could not be used or ended
// well.
bool rk_serve_jobs(const rk_member *member);
