// Seeing one job through on a cluster. Every wait here has a limit, so no rank, and no cut link,
// can hold the harness up for good.
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "harness/check/stall.h"
#include "harness/cluster/channel.h"
#include "harness/cluster/cluster.h"
#include "runtime/base/clock.h"

typedef struct {
    double silent_for;
    int stopped_by; // a wait status, while a signal holds it; otherwise 0
} rank_state;

typedef struct {
    rk_cluster *cluster;
    const rk_job *job;
    rk_journal *journal;
    bool has_ledgers;

    struct pollfd sockets[RK_MAX_RANKS]; // without those of ranks that are done or gone
    rank_state ranks[RK_MAX_RANKS];
    int done;
    double elapsed;
    bool has_news; // since the ledgers were last read
    bool told_to_stop;

    // Any of these ends the cluster.
    rk_interruption interruption;
    rk_error failure;
    bool given_up;
} watch;

static bool is_spoiled(const watch *job) {
    return job->interruption.how != RK_RAN_TO_THE_END || job->failure.status != RK_OK ||
           job->given_up;
}

// The first is the cause: mpirun ends the other ranks in its wake.
static void interrupt(watch *job, rk_interruption interruption) {
    if (job->interruption.how == RK_RAN_TO_THE_END)
        job->interruption = interruption;
}

static void take_status(watch *job, int rank, const rk_message *message) {
    int status = 0;
    memcpy(&status, message->bytes, message->size == sizeof status ? sizeof status : 0);
    job->ranks[rank].stopped_by = WIFSTOPPED(status) ? status : 0;
    if (WIFEXITED(status) || WIFSIGNALED(status))
        interrupt(job, (rk_interruption){.how = RK_DIED, .rank = rank, .wait_status = status});
}

static void hear_from(watch *job, int rank) {
    rk_message message;
    job->ranks[rank].silent_for = 0;
    if (!rk_receive_message(job->sockets[rank].fd, &message)) {
        job->sockets[rank].fd = -1;
        interrupt(job, (rk_interruption){.how = RK_VANISHED, .rank = rank});
    } else if (message.kind == RK_MESSAGE_EVENTS) {
        rk_journal_add_frames(job->journal, message.bytes, message.size);
        job->has_news = job->has_news || message.size > 0;
    } else if (message.kind == RK_MESSAGE_FULL) {
        rk_journal_mark_overflow(job->journal);
    } else if (message.kind == RK_MESSAGE_STATUS) {
        take_status(job, rank, &message);
    } else if (message.kind == RK_MESSAGE_DONE) {
        job->sockets[rank].fd = -1;
        job->done++;
        if (message.bytes[0] && job->failure.status == RK_OK)
            rk_error_set(&job->failure, RK_SYSTEM, "rank %d: %s", rank, message.bytes);
    }
    free(message.bytes);
}

// Returns whether any rank spoke.
static bool listen_for(watch *job, int milliseconds) {
    double start = rk_now();
    int speakers = poll(job->sockets, job->job->world_size, milliseconds);
    double elapsed = fmin(rk_now() - start, 0.25); // a longer gap means that we were suspended
    for (int rank = 0; rank < job->job->world_size; rank++) {
        if (speakers > 0 && job->sockets[rank].revents)
            hear_from(job, rank);
        else if (job->sockets[rank].fd >= 0)
            job->ranks[rank].silent_for += elapsed;
    }
    job->elapsed += fmin(rk_now() - start, 0.25);
    return speakers > 0;
}

static bool read_record(watch *job, rk_job_record *record) {
    return rk_record_open(record, job->job->world_size, &job->failure) == RK_OK &&
           rk_journal_read_current(job->journal, record, &job->failure) == RK_OK;
}

static bool has_any_rank_failed(const rk_job_record *record) {
    for (int rank = 0; rank < record->world_size; rank++)
        if (record->ranks[rank].exit && record->ranks[rank].exit->status != RK_OK)
            return true;
    return false;
}

// Without ledgers nobody can tell when the others are left waiting, so a failure ends the job.
static void stop_if_stalled(watch *job) {
    rk_job_record record;
    job->has_news = false;
    if (read_record(job, &record) && !job->told_to_stop) {
        job->given_up = !job->has_ledgers && has_any_rank_failed(&record);
        job->told_to_stop = job->has_ledgers && !rk_journal_has_overflowed(job->journal) &&
                            rk_is_stalled(&record, job->job->eager);
        for (int rank = 0; job->told_to_stop && rank < record.world_size; rank++)
            rk_send_message(job->cluster->sockets[rank], RK_MESSAGE_STOP, NULL, 0);
    }
    rk_record_close(&record);
}

// The rank to blame at the time limit: one that is stopped, or has gone quiet, or is not waiting.
static rk_interruption find_the_laggard(watch *job) {
    rk_interruption worst = {.how = RK_GOT_NO_DATA, .seconds = job->cluster->timeout};
    int worst_weight = 0;
    rk_job_record record;
    for (int rank = 0, readable = read_record(job, &record); readable && rank < record.world_size;
         rank++) {
        const rank_state *state = &job->ranks[rank];
        bool ended = record.ranks[rank].exit;
        bool busy = !ended && !rk_is_waiting(&record, rank);
        int weight = state->stopped_by ? 4 : state->silent_for > 1 ? 3 : busy ? 2 : !ended;
        if (weight <= worst_weight)
            continue;
        worst_weight = weight;
        worst.rank = rank;
        worst.wait_status = state->stopped_by;
        worst.how = weight == 4   ? RK_WAS_STOPPED
                    : weight == 3 ? RK_FELL_SILENT
                    : busy        ? RK_RAN_OUT_OF_TIME
                                  : RK_GOT_NO_DATA;
        worst.seconds = weight == 3 ? state->silent_for : job->cluster->timeout;
    }
    rk_record_close(&record);
    return worst;
}

static void enforce_limits(watch *job) {
    for (int rank = 0; rank < job->job->world_size; rank++)
        if (job->ranks[rank].silent_for >= RK_SILENCE_SECONDS)
            interrupt(job, (rk_interruption){
                               .how = RK_FELL_SILENT, .rank = rank, .seconds = RK_SILENCE_SECONDS});
    if (job->cluster->timeout > 0 && job->elapsed >= job->cluster->timeout &&
        job->done < job->job->world_size)
        interrupt(job, find_the_laggard(job));
}

static void start_ranks(watch *job, int pass, unsigned event_kinds) {
    const rk_job *plan = job->job;
    size_t size = sizeof(rk_start_order) + plan->portable.size;
    rk_start_order *order = malloc(size);
    if (!order) {
        rk_error_no_memory(&job->failure);
        return;
    }
    *order = (rk_start_order){.world_size = plan->world_size,
                              .devices = plan->devices,
                              .pass = pass,
                              .event_kinds = event_kinds,
                              .budget = plan->budget,
                              .eager = plan->eager,
                              .seed = plan->seed};
    rk_text_copy(order->program, sizeof order->program, plan->portable.program);
    if (plan->portable.size)
        memcpy(order + 1, plan->portable.description, plan->portable.size);
    for (int rank = 0; rank < plan->world_size; rank++) {
        job->sockets[rank] = (struct pollfd){.fd = job->cluster->sockets[rank], .events = POLLIN};
        if (!is_spoiled(job) &&
            !rk_send_message(job->sockets[rank].fd, RK_MESSAGE_START, order, size))
            interrupt(job, (rk_interruption){.how = RK_VANISHED, .rank = rank});
    }
    free(order);
}

static void see_through(watch *job) {
    while (job->done < job->job->world_size && !is_spoiled(job)) {
        // Ranks speak in bursts, so the ledgers are read in the lull after one.
        if (!listen_for(job, job->has_news ? 1 : 50) && job->has_news)
            stop_if_stalled(job);
        enforce_limits(job);
    }
    // One more heartbeat brings the others' last events, and perhaps the death behind a failure.
    for (double since = rk_now();
         is_spoiled(job) && rk_now() - since < 2e-3 * RK_HEARTBEAT_MILLISECONDS;)
        listen_for(job, 10);
}

void rk_cluster_run(rk_cluster *cluster, const rk_job *job, rk_journal *journal, int pass,
                    unsigned event_kinds) {
    watch state = {.cluster = cluster,
                   .job = job,
                   .journal = journal,
                   .has_ledgers = event_kinds & RK_EVENT_BIT(RK_EVENT_POSTED)};
    rk_journal_begin(journal, pass, event_kinds);
    rk_journal_keep_own_time(journal);
    double start = rk_now();
    if (rk_cluster_launch(cluster, rk_journal_capacity(journal), &state.failure) != RK_OK) {
        rk_journal_abandon(journal, &state.failure, RK_ENDS_THE_RUN);
        return;
    }
    rk_journal_excuse(journal, rk_now() - start);

    start_ranks(&state, pass, event_kinds);
    see_through(&state);
    if (state.interruption.how != RK_RAN_TO_THE_END)
        rk_journal_interrupt(journal, state.interruption);
    else if (state.failure.status != RK_OK)
        rk_journal_abandon(journal, &state.failure, RK_ENDS_THE_TASK);
    start = rk_now();
    if (is_spoiled(&state))
        rk_cluster_close(cluster);
    rk_journal_excuse(journal, rk_now() - start);
}
