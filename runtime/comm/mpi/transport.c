// A rank's queue, moved along by MPI: one entry at a time, whenever the rank posts or waits.
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/comm/mpi/flight.h"

typedef struct {
    rk_mailbox mailbox;
    rk_overseer overseer;
    int64_t eager;
    rk_flight *flights; // one for each transfer of the entry that has begun; NULL if none has
    int flight_count;
    bool leaving; // no further entry may begin
} mpi_rank;

static bool is_broken(const mpi_rank *rank) {
    return rank->mailbox.mpi->error.status != RK_OK;
}

static bool can_go_on(const mpi_rank *rank) {
    return !is_broken(rank) && !rank->overseer.stopped(rank->overseer.self);
}

static void begin_entry(mpi_rank *rank, rk_comm *comm) {
    const rk_work *work = comm->current;
    rank->flights = rk_mpi_allocate(rank->mailbox.mpi, work->count * sizeof(rk_flight));
    rank->flight_count = rank->flights ? work->count : 0;
    for (int i = 0; i < rank->flight_count; i++)
        rk_flight_begin(&rank->flights[i], comm->ctx, &rank->mailbox, &work->transfers[i],
                        rank->eager, i);
}

static void close_entry(mpi_rank *rank) {
    for (int i = 0; i < rank->flight_count; i++)
        rk_flight_close(&rank->flights[i], rank->mailbox.mpi);
    free(rank->flights);
    rank->flights = NULL;
    rank->flight_count = 0;
}

static void progress(void *self, rk_comm *comm) {
    mpi_rank *rank = self;
    while (comm->current && can_go_on(rank)) {
        if (!rank->flights && rank->leaving)
            return;
        if (!rank->flights)
            begin_entry(rank, comm);
        rk_mailbox_poll(&rank->mailbox);
        rk_work *work = comm->current;
        for (int i = 0; i < rank->flight_count; i++)
            if (!work->transfers[i].done &&
                rk_flight_advance(&rank->flights[i], comm->ctx, &rank->mailbox))
                rk_transfer_complete(comm, &work->transfers[i]);
        if (work->unfinished > 0)
            return;
        close_entry(rank);
    }
}

typedef struct {
    double since;
    bool is_long;
} wait_state;

// Spinning answers a peer at once, and sleeping leaves the core to a slow one. Returns true once,
// as the wait grows long.
static bool pause_in(wait_state *wait) {
    if (wait->is_long) {
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        return false;
    }
    sched_yield();
    wait->is_long = rk_now() - wait->since > 0.005;
    return wait->is_long;
}

static void end_wait(const mpi_rank *rank, const wait_state *wait) {
    if (wait->is_long)
        rank->overseer.long_wait(rank->overseer.self, false);
}

static rk_status wait_for(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    mpi_rank *rank = self;
    wait_state wait = {.since = rk_now()};
    for (progress(rank, comm); work->unfinished > 0 && can_go_on(rank); progress(rank, comm))
        if (pause_in(&wait)) {
            rk_announce_wait(comm, work->ticket);
            rank->overseer.long_wait(rank->overseer.self, true);
        }
    end_wait(rank, &wait);
    if (work->unfinished == 0)
        return RK_OK;
    return is_broken(rank) ? rk_error_set(error, RK_SYSTEM, "%s", rank->mailbox.mpi->error.message)
                           : rk_work_never_ends(work, error);
}

// An entry that has begun is a promise: a peer may have started its side, and cannot take that
// back. So even a rank that has failed sees it through, or waits until the job is stopped.
static void leave(void *self, rk_comm *comm) {
    mpi_rank *rank = self;
    rank->leaving = true;
    rk_error ignored;
    if (rank->flights)
        wait_for(rank, comm, comm->current, &ignored);
    close_entry(rank);
}

// Takes in every note that was sent here, wanted or not, so that none is left for the next job.
static void settle(mpi_rank *rank, MPI_Comm everyone) {
    rk_mpi *mpi = rank->mailbox.mpi;
    MPI_Request counting = MPI_REQUEST_NULL;
    int expected = 0;
    wait_state wait = {.since = rk_now()};
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it is tested below
    if (!RK_MPI(mpi, MPI_Ireduce_scatter_block, rank->mailbox.sent_to, &expected, 1, MPI_INT,
                MPI_SUM, everyone, &counting))
        return;
    while (!is_broken(rank) &&
           !(rk_mpi_test(mpi, &counting) && rk_mailbox_is_settled(&rank->mailbox, expected))) {
        rk_mailbox_poll(&rank->mailbox);
        if (pause_in(&wait))
            rank->overseer.long_wait(rank->overseer.self, true);
    }
    end_wait(rank, &wait);
}

static rk_status run(rk_mpi *mpi, const rk_job *job, rk_overseer overseer, rk_error *error) {
    int members[RK_MAX_RANKS];
    for (int i = 0; i < job->world_size; i++)
        members[i] = i;
    // The sizes stand in for ids here: those of groups are hashes.
    MPI_Comm everyone = rk_mpi_find_communicator(mpi, job->world_size);
    if (everyone == MPI_COMM_NULL)
        everyone = rk_mpi_make_communicator(mpi, job->world_size, members, job->world_size);

    mpi_rank rank = {.mailbox = {.mpi = mpi}, .overseer = overseer, .eager = job->eager};
    rk_transport transport = {
        .self = &rank, .progress = progress, .wait = wait_for, .leave = leave};
    if (!is_broken(&rank))
        rk_run_rank(job, mpi->rank, transport, error);
    settle(&rank, everyone);
    if (!is_broken(&rank))
        rk_mailbox_close(&rank.mailbox);
    *error = mpi->error;
    return error->status;
}

const rk_mpi_plugin rk_mpi_entry = {.open = rk_mpi_open, .run = run, .close = rk_mpi_close};
