#include "runtime/tests/stand-in/nccl_comm.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/tests/stand-in/nccl_batch.h"
#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

// As in NCCL, there is one for the whole process.
static const char *last_reason = "";

// Some versions of NCCL keep a thread's finished call until its communicator is next used for more
// than polling, and crash if another is used first. A GPU stands for its thread here.
static ncclComm_t uncollected[RK_MAX_GPUS];

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_reason;
}

ncclResult_t ncclGetVersion(int *version) {
    if (!version)
        return ncclInvalidArgument;
    *version = rk_process_settings()->nccl_version;
    return ncclSuccess;
}

ncclResult_t rk_comm_begin(ncclComm_t comm, rk_comm_task task) {
    if (uncollected[comm->gpu])
        rk_violation("a communicator is used before another's finished call has been collected");
    comm->task = task;
    comm->polled = false;
    return ncclInProgress;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void rk_comm_connect(ncclComm_t comm, rk_nccl_kind kind) {
    if (!(comm->connected & 1U << kind))
        comm->busy_until = now() + 1e-3 * (double)rk_process_settings()->connect_milliseconds;
    comm->connected |= 1U << kind;
}

ncclResult_t rk_comm_fail(ncclComm_t comm, ncclResult_t error, const char *reason) {
    last_reason = reason;
    if (comm && !comm->error)
        comm->error = error;
    return error;
}

static rk_seat *own_seat(ncclComm_t comm) {
    return &comm->board->seats[comm->rank];
}

static ncclResult_t collect(ncclComm_t comm) {
    if (!comm)
        return rk_comm_fail(NULL, ncclInvalidArgument, "the communicator is NULL");
    rk_handle_check(comm, RK_COMMUNICATOR_HANDLE);
    if (uncollected[comm->gpu] == comm)
        uncollected[comm->gpu] = NULL;
    if (comm->error)
        return comm->error;
    if (comm->task != RK_COMM_IDLE)
        return rk_comm_fail(comm, ncclInvalidArgument, "the communicator is still in progress");
    return ncclSuccess;
}

ncclResult_t rk_comm_check_ready(ncclComm_t comm) {
    ncclResult_t error = collect(comm);
    if (error)
        return error;
    if (own_seat(comm)->state == RK_SEAT_FINALIZED)
        return rk_comm_fail(comm, ncclInvalidArgument, "the communicator has been finalized");
    if (rk_process_status())
        return rk_comm_fail(comm, ncclUnhandledCudaError, cudaGetErrorString(rk_process_status()));
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *created, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    if (rk_process_status())
        return rk_comm_fail(NULL, ncclUnhandledCudaError, cudaGetErrorString(rk_process_status()));
    if (!created || rank < 0 || rank >= size)
        return rk_comm_fail(NULL, ncclInvalidArgument, "the rank is out of range");
    if (!config || config->magic != initial.magic || config->blocking != 0)
        return rk_comm_fail(NULL, ncclInvalidArgument,
                            "the configuration is not an initialized, non-blocking one");
    int gpu = rk_process_gpu();
    rk_board *board = rk_board_join(&id, size, rank, rk_process_settings()->physical[gpu]);
    if (!board)
        return rk_comm_fail(NULL, ncclSystemError, "cannot map a file in the temporary folder");
    rk_log_line("init %d", size);
    if (getenv("NCCL_HOSTID"))
        rk_log_line("host %s", getenv("NCCL_HOSTID"));
    static bool is_warm;
    poll(NULL, 0, is_warm ? 0 : (int)rk_process_settings()->cold_start_milliseconds);
    is_warm = true;
    ncclComm_t comm = *created = rk_handle_new(RK_COMMUNICATOR_HANDLE, sizeof *comm);
    *comm = (struct ncclComm){
        .kind = comm->kind, .id = id, .board = board, .size = size, .rank = rank, .gpu = gpu};
    return rk_comm_begin(comm, RK_COMM_JOINING);
}

static bool try_to_end_task(ncclComm_t comm) {
    switch (comm->task) {
    case RK_COMM_JOINING:
        return comm->board->joined == comm->size;
    case RK_COMM_ISSUING:
        return now() >= comm->busy_until && rk_batches_try_to_queue(comm);
    case RK_COMM_FINALIZING:
        if (rk_mark_approach(comm->latest))
            own_seat(comm)->state = RK_SEAT_FINALIZED;
        return rk_board_count_seats(comm->board, RK_SEAT_FINALIZED) == comm->size;
    case RK_COMM_IDLE:
        break;
    }
    return true;
}

static bool may_share_gpus(void) {
    const char *setting = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return rk_process_settings()->nccl_version >= 23003 && setting && strcmp(setting, "1") == 0;
}

// Ranks that share a GPU all learn that, even if one of them has already aborted over it.
static void look_for_errors(ncclComm_t comm) {
    if (comm->task == RK_COMM_JOINING && comm->board->joined == comm->size && !may_share_gpus() &&
        rk_board_shares_a_gpu(comm->board))
        rk_comm_fail(comm, ncclInvalidUsage, "Duplicate GPU detected");
    else if (comm->doomed && comm->task != RK_COMM_ISSUING)
        rk_comm_fail(comm, ncclSystemError, "RANKLE_STAND_IN_FAULT broke an operation");
    else if (rk_board_count_seats(comm->board, RK_SEAT_ABORTED))
        rk_comm_fail(comm, ncclRemoteError, "a peer aborted the communicator");
    else if (comm->task != RK_COMM_IDLE && rk_process_status())
        rk_comm_fail(comm, ncclUnhandledCudaError, cudaGetErrorString(rk_process_status()));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result) {
    if (!comm || !result)
        return rk_comm_fail(NULL, ncclInvalidArgument, "an argument is NULL");
    rk_handle_check(comm, RK_COMMUNICATOR_HANDLE);
    rk_batches_serve_peers();
    // In this order, a rank that joins meanwhile cannot slip past the check for shared GPUs.
    bool ended = !comm->error && comm->polled && try_to_end_task(comm);
    if (!comm->error)
        look_for_errors(comm);
    if (ended && comm->task != RK_COMM_IDLE)
        uncollected[comm->gpu] = comm;
    if (ended)
        comm->task = RK_COMM_IDLE;
    comm->polled = true;
    *result = comm->error ? comm->error : comm->task == RK_COMM_IDLE ? ncclSuccess : ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    ncclResult_t error = collect(comm);
    if (!error)
        *count = comm->size;
    return error;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    ncclResult_t error = rk_comm_check_ready(comm);
    return error ? error : rk_comm_begin(comm, RK_COMM_FINALIZING);
}

static void leave(ncclComm_t comm, rk_seat_state state) {
    if (uncollected[comm->gpu] == comm)
        uncollected[comm->gpu] = NULL;
    own_seat(comm)->state = state;
    rk_board_leave(comm->board, &comm->id);
    rk_handle_retire(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    rk_handle_check(comm, RK_COMMUNICATOR_HANDLE);
    if (comm->error)
        return comm->error;
    if (comm->task != RK_COMM_IDLE || comm->unfinished)
        rk_violation("a communicator is destroyed with work outstanding");
    rk_log_line("destroy");
    leave(comm, RK_SEAT_FINALIZED);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    rk_handle_check(comm, RK_COMMUNICATOR_HANDLE);
    rk_log_line("abort");
    poll(NULL, 0, rk_process_settings()->abort_blocks ? -1 : 0);
    rk_batches_cancel(comm);
    leave(comm, RK_SEAT_ABORTED);
    return ncclSuccess;
}
