// A rank's queue, moved along by MPI: one entry at a time, whenever the rank posts or waits.
#include <sched.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/comm/mpi/batch_order.h"
#include "runtime/comm/mpi/request.h"

typedef struct {
    double since; // 0 outside a wait
    bool is_long;
} wait_state;

typedef struct {
    rk_mailbox mailbox;
    rk_abort_hook hook;
    const rk_device_transport *device_transport; // or NULL
    int64_t eager;

    // The entry that has begun: what goes by the device transport, and what by MPI.
    bool begun;
    rk_batch_order order;
    rk_mpi_request *requests;
    int request_count;

    wait_state device_wait;
    int long_waits; // at once: a wait for a peer may take in one for the device
    bool leaving;   // no further entry may begin
} mpi_rank;

// The failure of MPI or of the device transport. Its status is RK_OK if there is none.
static const rk_error *breakage(const mpi_rank *rank) {
    return rank->device_transport && rank->device_transport->error->status != RK_OK
               ? rank->device_transport->error
               : &rank->mailbox.mpi->error;
}

static bool is_broken(const mpi_rank *rank) {
    return breakage(rank)->status != RK_OK;
}

static bool can_go_on(const mpi_rank *rank) {
    return !is_broken(rank) && !rank->hook.stopped(rank->hook.self);
}

// A request reads and writes its tensors as computation does, so a device transport's work must not
// pass it.
static void fence(const mpi_rank *rank) {
    if (rank->device_transport)
        rank->device_transport->fence(rank->device_transport->self);
}

static void begin_entry(mpi_rank *rank, rk_comm *comm) {
    rk_work *work = comm->current;
    rank->begun = true;
    rank->requests = rk_mpi_allocate(rank->mailbox.mpi, work->count * sizeof(rk_mpi_request));
    for (int i = 0; rank->requests && i < work->count; i++) {
        if (rk_uses_device_transport(&rank->order, &work->transfers[i]))
            continue;
        if (rank->request_count == 0)
            fence(rank);
        rk_mpi_request_begin(&rank->requests[rank->request_count++], comm->ctx, &rank->mailbox,
                             &work->transfers[i], rank->eager, i);
    }
    rk_batch_order_begin(&rank->order, comm);
}

static void close_entry(mpi_rank *rank) {
    for (int i = 0; i < rank->request_count; i++)
        rk_mpi_request_close(&rank->requests[i], rank->mailbox.mpi);
    rk_heap_give(rank->requests);
    rank->requests = NULL;
    rank->request_count = 0;
    rank->begun = false;
}

// True once the entry has ended.
static bool advance_entry(mpi_rank *rank, rk_comm *comm) {
    const rk_work *work = comm->current;
    rk_mailbox_poll(&rank->mailbox);
    rk_batch_order_advance(&rank->order, comm);
    for (rk_mpi_request *request = rank->requests; request < rank->requests + rank->request_count;
         request++)
        if (!request->transfer->done && rk_mpi_request_advance(request, comm->ctx, &rank->mailbox))
            rk_transfer_complete(comm, request->transfer);
    if (work->unfinished > 0)
        return false;
    if (rank->request_count > 0)
        fence(rank);
    if (rank->device_transport)
        rank->device_transport->ended(rank->device_transport->self, work);
    return true;
}

static void advance(mpi_rank *rank, rk_comm *comm) {
    while (comm->current && can_go_on(rank) && (rank->begun || !rank->leaving)) {
        if (!rank->begun)
            begin_entry(rank, comm);
        if (is_broken(rank) || !advance_entry(rank, comm))
            return;
        close_entry(rank);
    }
}

static void progress(void *self, rk_comm *comm) {
    mpi_rank *rank = self;
    if (rank->device_transport)
        rank->device_transport->posted(rank->device_transport->self, comm->newest);
    advance(rank, comm);
}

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

static void report_long_wait(mpi_rank *rank) {
    if (rank->long_waits++ == 0)
        rank->hook.long_wait(rank->hook.self, true);
}

static void end_wait(mpi_rank *rank, wait_state *wait) {
    if (wait->is_long && --rank->long_waits == 0)
        rank->hook.long_wait(rank->hook.self, false);
    *wait = (wait_state){0};
}

static void see_through(mpi_rank *rank, rk_comm *comm, const rk_work *work) {
    wait_state wait = {.since = rk_now()};
    for (advance(rank, comm); work->unfinished > 0 && can_go_on(rank); advance(rank, comm)) {
        if (rank->device_transport)
            rank->device_transport->watch(rank->device_transport->self);
        if (pause_in(&wait)) {
            rk_announce_wait(comm, work->ticket);
            report_long_wait(rank);
        }
    }
    end_wait(rank, &wait);
}

static rk_status wait_for(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    mpi_rank *rank = self;
    see_through(rank, comm, work);
    if (work->unfinished == 0 && rank->device_transport)
        rank->device_transport->awaited(rank->device_transport->self, work);
    if (is_broken(rank))
        return rk_error_set(error, RK_SYSTEM, "%s", breakage(rank)->message);
    return work->unfinished == 0 ? RK_OK : rk_work_never_ends(work, error);
}

// An entry that has begun is a promise: a peer may have started its side, and cannot take that
// back. So even a rank that has failed sees it through, or waits until the job is stopped.
static void leave(void *self, rk_comm *comm) {
    mpi_rank *rank = self;
    rank->leaving = true;
    if (rank->begun && comm->current)
        see_through(rank, comm, comm->current);
    close_entry(rank);
}

// Takes in every control message that was sent here, wanted or not, so that none is left for the
// next job.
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
            report_long_wait(rank);
    }
    end_wait(rank, &wait);
}

static void attend_device_wait(void *self, bool is_over) {
    mpi_rank *rank = self;
    if (is_over) {
        end_wait(rank, &rank->device_wait);
        return;
    }
    if (rank->device_wait.since == 0)
        rank->device_wait.since = rk_now();
    // A peer's device may be waiting for a control message that is still here.
    rk_mailbox_poll(&rank->mailbox);
    if (pause_in(&rank->device_wait))
        report_long_wait(rank);
}

static void report_set_up(void *self, bool begins) {
    const mpi_rank *rank = self;
    rank->hook.set_up(rank->hook.self, begins);
}

static rk_status run(rk_mpi *mpi, const rk_job *job, const rk_device_transport *device_transport,
                     rk_abort_hook hook, rk_error *error) {
    int members[RK_MAX_PROCESSES];
    for (int i = 0; i < job->world_size; i++)
        members[i] = i;
    // The sizes stand in for ids here: those of groups are hashes.
    MPI_Comm everyone = rk_mpi_find_communicator(mpi, job->world_size);
    if (everyone == MPI_COMM_NULL)
        everyone = rk_mpi_make_communicator(mpi, job->world_size, members, job->world_size);

    mpi_rank rank = {
        .mailbox = {.mpi = mpi},
        .hook = hook,
        .device_transport = device_transport,
        .eager = job->eager,
        .order = {.device_transport = device_transport,
                  .mailbox = &rank.mailbox,
                  .eager = job->eager},
    };
    rk_rank_state state;
    rk_transport transport = {
        .self = &rank, .progress = progress, .wait = wait_for, .leave = leave, .state = &state};
    if (device_transport)
        device_transport->begin_job(
            device_transport->self,
            (rk_device_transport_client){attend_device_wait, report_set_up, &rank});
    if (!is_broken(&rank))
        rk_run_rank(job, mpi->rank, transport, &mpi->heap, error);
    if (device_transport)
        device_transport->end_job(device_transport->self);
    rk_batch_order_close(&rank.order);
    if (!is_broken(&rank))
        settle(&rank, everyone);
    if (!is_broken(&rank))
        rk_mailbox_close(&rank.mailbox);
    rk_heap_close(&mpi->heap);
    *error = *breakage(&rank);
    return error->status;
}

const rk_mpi_plugin rk_mpi_entry = {.open = rk_mpi_open, .run = run, .close = rk_mpi_close};
