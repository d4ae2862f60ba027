// Starting a cluster, and ending it.
#include "harness/launch/mpi/cluster.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/mpi/control_channel.h"
#include "runtime/base/clock.h"

// `log` gets what mpirun had to say.
static int shut_down(rk_cluster *cluster, char *log, size_t log_size) {
    for (int rank = 0; rank < cluster->size; rank++)
        if (cluster->sockets[rank] >= 0)
            close(cluster->sockets[rank]);
    free(cluster->sockets);
    cluster->sockets = NULL;
    return rk_end_mpirun(&cluster->running, log, log_size);
}

int rk_cluster_close(rk_cluster *cluster) {
    char ignored[1];
    return cluster->sockets ? shut_down(cluster, ignored, sizeof ignored) : 0;
}

static rk_status admit_rank(rk_cluster *cluster, const rk_listener *listener,
                            struct pollfd *watched, rk_error *error) {
    int socket = -1;
    int rank = 0;
    if (rk_admit(listener, &socket, &rank, error) != RK_OK || socket < 0)
        return error->status;
    if (rank < 0 || rank >= cluster->size || cluster->sockets[rank] >= 0) {
        close(socket);
        return rk_error_set(error, RK_SYSTEM, "mpirun started an unexpected rank %d", rank);
    }
    cluster->sockets[rank] = socket;
    watched[rank].fd = socket;
    return RK_OK;
}

// RK_SYSTEM if the rank's own word is all that there is to say, and RK_ABORTED if mpirun may know
// more.
static rk_status receive_readiness(rk_cluster *cluster, struct pollfd *watched, int rank,
                                   rk_error *error) {
    rk_message message;
    int status = 0;
    bool is_received = rk_receive_message(watched->fd, &message);
    if (is_received && message.kind == RK_MESSAGE_STATUS && message.size == sizeof status)
        memcpy(&status, message.bytes, sizeof status);
    if (WIFSIGNALED(status) || WIFSTOPPED(status))
        rk_error_set(error, RK_SYSTEM, "rank %d got signal %d while MPI was starting", rank,
                     WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status));
    else if (!is_received || message.kind != RK_MESSAGE_READY ||
             message.size != sizeof(rk_readiness))
        rk_error_set(error, RK_ABORTED, "rank %d ended before MPI had started", rank);
    else if (message.bytes[0])
        rk_error_set(error, RK_SYSTEM, "rank %d: %s", rank, message.bytes);
    else if (cluster->reports)
        cluster->reports[rank] = ((const rk_readiness *)message.bytes)->gpus;
    free(message.bytes);
    watched->fd = -1;
    return error->status;
}

static rk_status gather_ranks(rk_cluster *cluster, const rk_listener *listener, rk_error *error) {
    struct pollfd watched[RK_MAX_PROCESSES + 2];
    struct pollfd *callers = &watched[cluster->size];
    struct pollfd *mpirun = callers + 1;
    for (int i = 0; i < cluster->size + 2; i++)
        watched[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    callers->fd = listener->socket;
    mpirun->fd = cluster->running.reaper.exits;

    *error = (rk_error){0};
    int limit =
        (cluster->mpirun.gpus.use == RK_NO_GPUS ? 60 : RK_GPU_START_SECONDS) + cluster->size;
    double start = rk_now();
    for (int ready = 0; ready < cluster->size && error->status == RK_OK;) {
        int news = poll(watched, cluster->size + 2, 1000);
        if (news == 0 && rk_now() - start > limit)
            return rk_error_set(error, RK_ABORTED, "only %d of %d ranks had started after %d s",
                                ready, cluster->size, limit);
        for (int rank = 0; news > 0 && rank < cluster->size && error->status == RK_OK; rank++)
            if (watched[rank].revents)
                ready += receive_readiness(cluster, &watched[rank], rank, error) == RK_OK;
        if (news > 0 && callers->revents && error->status == RK_OK)
            admit_rank(cluster, listener, watched, error);
        if (news > 0 && mpirun->revents && error->status == RK_OK)
            rk_error_set(error, RK_ABORTED, "mpirun ended before its ranks had started");
    }
    return error->status;
}

static rk_status start_ranks(rk_cluster *cluster, size_t journal_bytes, rk_error *error) {
    rk_listener listener;
    if (rk_listen(&listener, rk_may_use_other_hosts(&cluster->mpirun.placement), error) != RK_OK)
        return error->status;
    rk_status status = rk_start_mpirun(&cluster->mpirun, cluster->size, journal_bytes, &listener,
                                       &cluster->running, error);
    if (status == RK_OK)
        status = gather_ranks(cluster, &listener, error);
    close(listener.socket);
    return status;
}

// Idle ranks say nothing, so anything to read means that one has stopped or died.
static bool is_intact(const rk_cluster *cluster) {
    struct pollfd watched[RK_MAX_PROCESSES];
    for (int rank = 0; rank < cluster->size; rank++)
        watched[rank] = (struct pollfd){.fd = cluster->sockets[rank], .events = POLLIN};
    return poll(watched, cluster->size, 0) == 0;
}

rk_status rk_cluster_launch(rk_cluster *cluster, size_t journal_bytes, rk_error *error) {
    if (cluster->sockets && is_intact(cluster))
        return RK_OK;
    rk_cluster_close(cluster);
    cluster->sockets = malloc(cluster->size * sizeof *cluster->sockets);
    if (!cluster->sockets)
        return rk_error_no_memory(error);
    memset(cluster->sockets, -1, cluster->size * sizeof *cluster->sockets);
    rk_status status = rk_prepare_mpirun(&cluster->running, error);
    if (status == RK_OK)
        status = start_ranks(cluster, journal_bytes, error);
    if (status == RK_OK)
        return RK_OK;
    char log[RK_MESSAGE_SIZE];
    shut_down(cluster, log, sizeof log);
    if (status == RK_ABORTED && log[0])
        rk_text_append(error->message, sizeof error->message, "; mpirun said: %s", log);
    return error->status = RK_SYSTEM;
}
