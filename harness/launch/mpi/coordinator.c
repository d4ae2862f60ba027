// Seeing one job through on a cluster: starting its ranks, hearing from them, and ending it if it
// cannot end by itself.
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "harness/check/live_deadlock.h"
#include "harness/launch/mpi/cluster.h"
#include "harness/launch/mpi/control_channel.h"
#include "runtime/base/clock.h"

// For a job without a time limit: how long every rank may sit in one wait.
enum { STANDSTILL_SECONDS = 120 };
// A job that is merely slow may be caught with every rank in a wait, but not for this long.
#define STUCK_SECONDS 0.5
// After a kill, how long the others may sit in waits that should end, but that the dead rank's
// transport had yet to see through.
enum { SECONDS_AFTER_A_KILL = 3 };

typedef struct {
    double silent_for;
    int stopped_by; // a wait status, while a signal holds it; otherwise 0
    double stopped_at;
    unsigned waits; // long waits begun and ended, so it is odd during one
    bool is_setting_up;
} rank_state;

// Its times count from the job's start, without any in which this process was suspended or a rank
// was setting up.
typedef struct {
    rk_cluster *cluster;
    const rk_job *job;
    int size; // the job's
    rk_journal *journal;
    bool has_ledgers;

    struct pollfd sockets[RK_MAX_PROCESSES]; // without those of ranks that are done or gone
    rank_state ranks[RK_MAX_PROCESSES];
    int done;
    double now, moved_at;  // the second: when a wait last began or ended
    double setting_up_for; // without a break
    bool has_news;         // since the ledgers were last read
    bool told_to_stop;
    bool retiring;   // the cluster, once the job is done
    bool has_victim; // an injected fault has killed a rank, and the others go as far as they can

    // Any of these ends the cluster.
    rk_interruption interruption;
    rk_error failure;
    bool awaits_cause; // `failure` says only that a peer failed
    bool ends_the_run; // `failure` does
    bool given_up;
} coordinator;

static bool is_spoiled(const coordinator *self) {
    return self->interruption.how != RK_RAN_TO_THE_END || self->failure.status != RK_OK ||
           self->given_up;
}

// The first is the cause: mpirun ends the other ranks in its wake.
static void interrupt(coordinator *self, rk_interruption interruption) {
    if (self->interruption.how == RK_RAN_TO_THE_END)
        self->interruption = interruption;
}

static int number_in(const rk_message *message) {
    int number = 0;
    memcpy(&number, message->bytes, message->size == sizeof number ? sizeof number : 0);
    return number;
}

static bool read_record(coordinator *self, rk_job_record *record) {
    return rk_record_open(record, self->size, &self->failure) == RK_OK &&
           rk_journal_read_current(self->journal, record, &self->failure) == RK_OK;
}

// A rank's events arrive before the news of its death.
static bool is_victim(coordinator *self, int rank, int status) {
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        return false;
    rk_job_record record;
    bool was_killed = read_record(self, &record) && rk_was_killed(&record, rank);
    rk_record_close(&record);
    return was_killed;
}

static void take_status(coordinator *self, int rank, int status) {
    self->ranks[rank].stopped_by = WIFSTOPPED(status) ? status : 0;
    self->ranks[rank].stopped_at = self->now;
    if (is_victim(self, rank, status)) {
        self->has_victim = self->has_news = true;
        self->moved_at = self->now;
        self->sockets[rank].fd = -1;
    } else if (WIFEXITED(status) || WIFSIGNALED(status)) {
        interrupt(self, (rk_interruption){.how = RK_DIED, .rank = rank, .wait_status = status});
    }
}

// A rank whose peer has failed may report before that peer, which knows the cause.
static void take_result(coordinator *self, int rank, const rk_message *message) {
    const rk_job_result *result = (const rk_job_result *)message->bytes;
    if (message->size != sizeof *result || result->status == RK_OK ||
        (self->failure.status != RK_OK && !self->awaits_cause))
        return;
    rk_error_set(&self->failure, RK_SYSTEM, "rank %d: %s", rank, result->problem);
    self->awaits_cause = result->status == RK_ABORTED;
    self->ends_the_run = result->ends_the_run;
}

static void receive_from(coordinator *self, int rank) {
    rk_message message;
    self->ranks[rank].silent_for = 0;
    if (!rk_receive_message(self->sockets[rank].fd, &message)) {
        self->sockets[rank].fd = -1;
        interrupt(self, (rk_interruption){.how = RK_VANISHED, .rank = rank});
    } else if (message.kind == RK_MESSAGE_EVENTS) {
        rk_journal_add_frames(self->journal, message.bytes, message.size);
        self->has_news = self->has_news || message.size > 0;
    } else if (message.kind == RK_MESSAGE_WAITS) {
        self->ranks[rank].waits = number_in(&message);
        self->moved_at = self->now;
    } else if (message.kind == RK_MESSAGE_SET_UP) {
        self->ranks[rank].is_setting_up = number_in(&message);
    } else if (message.kind == RK_MESSAGE_FULL) {
        rk_journal_mark_overflow(self->journal);
    } else if (message.kind == RK_MESSAGE_STATUS) {
        take_status(self, rank, number_in(&message));
    } else if (message.kind == RK_MESSAGE_DONE || message.kind == RK_MESSAGE_RETIRED) {
        self->retiring = self->retiring || message.kind == RK_MESSAGE_RETIRED;
        self->sockets[rank].fd = -1;
        self->done++;
        take_result(self, rank, &message);
    }
    free(message.bytes);
}

static bool is_any_setting_up(const coordinator *self) {
    for (int rank = 0; rank < self->size; rank++)
        if (self->ranks[rank].is_setting_up)
            return true;
    return false;
}

static void listen_for(coordinator *self, int milliseconds) {
    bool is_untimed = is_any_setting_up(self);
    double start = rk_now();
    int speakers = poll(self->sockets, self->size, milliseconds);
    double elapsed = fmin(rk_now() - start, 0.25); // a longer gap means that we were suspended
    for (int rank = 0; rank < self->size; rank++) {
        if (speakers > 0 && self->sockets[rank].revents)
            receive_from(self, rank);
        else if (self->sockets[rank].fd >= 0)
            self->ranks[rank].silent_for += elapsed;
    }
    elapsed = fmin(rk_now() - start, 0.25);
    self->setting_up_for = is_untimed ? self->setting_up_for + elapsed : 0;
    if (is_untimed)
        rk_journal_add_untimed_seconds(self->journal, elapsed);
    else
        self->now += elapsed;
}

static bool is_in_a_wait(const coordinator *self, int rank) {
    return self->ranks[rank].waits % 2 == 1;
}

// A rank that has ended waits too, for the others.
static bool are_all_in_a_wait(const coordinator *self) {
    for (int rank = 0; rank < self->size; rank++)
        if (self->sockets[rank].fd >= 0 && !is_in_a_wait(self, rank))
            return false;
    return true;
}

static bool has_any_rank_failed(const rk_job_record *record) {
    for (int rank = 0; rank < record->world_size; rank++)
        if (record->ranks[rank].failure)
            return true;
    return false;
}

// Without ledgers nobody can tell whether the others are left waiting, so a failure ends the job.
static void stop_if_stalled(coordinator *self) {
    rk_job_record record;
    self->has_news = false;
    if (read_record(self, &record)) {
        bool is_stalled = self->has_ledgers && !rk_journal_has_overflowed(self->journal) &&
                          rk_is_deadlocked(&record, self->job->eager);
        // MPI cannot go on without a process, so the survivors of a kill are killed too.
        self->given_up =
            self->has_ledgers ? is_stalled && self->has_victim : has_any_rank_failed(&record);
        self->told_to_stop = is_stalled && record.fault.kind != RK_KILL;
        for (int rank = 0; self->told_to_stop && rank < self->size; rank++)
            rk_send_message(self->cluster->sockets[rank], RK_MESSAGE_STOP, NULL, 0);
    }
    rk_record_close(&record);
}

static bool is_in_state(const coordinator *self, const rk_job_record *record, int rank,
                        rk_ending state) {
    bool running = !record->ranks[rank].exit && !rk_was_killed(record, rank);
    switch (state) {
    case RK_WAS_STOPPED:
        return self->ranks[rank].stopped_by;
    case RK_FELL_SILENT:
        return self->ranks[rank].silent_for > 1;
    case RK_RAN_OUT_OF_TIME:
        return running && !is_in_a_wait(self, rank) && !rk_is_waiting(record, rank);
    default:
        return running;
    }
}

static void blame_the_laggard(coordinator *self, double limit) {
    static const rk_ending most_telling_first[] = {RK_WAS_STOPPED, RK_FELL_SILENT,
                                                   RK_RAN_OUT_OF_TIME, RK_GOT_NO_DATA};
    rk_ending if_all_wait =
        self->now - self->moved_at >= STUCK_SECONDS ? RK_GOT_NO_DATA : RK_RAN_OUT_OF_TIME;
    rk_job_record record;
    bool readable = read_record(self, &record);
    for (int i = 0; readable && i < RK_LENGTH(most_telling_first); i++)
        for (int rank = 0; rank < self->size; rank++) {
            rk_ending how = most_telling_first[i];
            const rank_state *state = &self->ranks[rank];
            if (is_in_state(self, &record, rank, how))
                interrupt(self,
                          (rk_interruption){how == RK_GOT_NO_DATA ? if_all_wait : how, rank,
                                            state->stopped_by,
                                            how == RK_FELL_SILENT ? state->silent_for : limit});
        }
    if (readable)
        interrupt(self, (rk_interruption){.how = if_all_wait, .seconds = limit});
    rk_record_close(&record);
}

// Without a time limit a busy rank may take any time, but one that cannot move may not.
static void enforce_limits(coordinator *self) {
    double timeout = self->cluster->timeout;
    for (int rank = 0; rank < self->size && !is_spoiled(self); rank++) {
        const rank_state *state = &self->ranks[rank];
        bool held = timeout == 0 && state->stopped_by &&
                    self->now - state->stopped_at >= RK_SILENCE_SECONDS;
        if (held || state->silent_for >= RK_SILENCE_SECONDS)
            blame_the_laggard(self, RK_SILENCE_SECONDS);
    }
    if (self->setting_up_for >= RK_GPU_START_SECONDS)
        rk_error_set(&self->failure, RK_SYSTEM,
                     "a GPU had not started, or NCCL had not connected, after %d s; "
                     "NCCL_DEBUG=INFO makes NCCL say why",
                     RK_GPU_START_SECONDS);
    if (self->has_victim && self->now - self->moved_at >= SECONDS_AFTER_A_KILL &&
        are_all_in_a_wait(self))
        self->given_up = true;
    if (timeout > 0 && self->now >= timeout && !self->given_up)
        blame_the_laggard(self, timeout);
    if (timeout == 0 && self->now - self->moved_at >= STANDSTILL_SECONDS && are_all_in_a_wait(self))
        blame_the_laggard(self, STANDSTILL_SECONDS);
}

static void start_ranks(coordinator *self, int pass, unsigned event_kinds) {
    const rk_job *job = self->job;
    for (int rank = 0; rank < self->size; rank++)
        self->sockets[rank] = (struct pollfd){.fd = self->cluster->sockets[rank], .events = POLLIN};
    size_t size = sizeof(rk_start_order) + job->portable.size;
    rk_start_order *order = malloc(size);
    if (!order) {
        rk_error_no_memory(&self->failure);
        return;
    }
    *order = (rk_start_order){
        .world_size = job->world_size,
        .devices = job->devices,
        .pass = pass,
        .event_kinds = event_kinds,
        .budget = job->budget,
        .eager = job->eager,
        .seed = job->seed,
    };
    rk_text_copy(order->program, sizeof order->program, job->portable.program);
    if (job->portable.size)
        memcpy(order + 1, job->portable.description, job->portable.size);
    for (int rank = 0; rank < self->size && !is_spoiled(self); rank++)
        if (!rk_send_message(self->sockets[rank].fd, RK_MESSAGE_START, order, size))
            interrupt(self, (rk_interruption){.how = RK_VANISHED, .rank = rank});
    free(order);
}

static void see_through(coordinator *self) {
    while (!is_spoiled(self)) {
        listen_for(self, RK_HEARTBEAT_MILLISECONDS);
        if (self->done == self->size)
            break;
        if (self->has_news && !self->told_to_stop &&
            (!self->has_ledgers || are_all_in_a_wait(self)))
            stop_if_stalled(self);
        enforce_limits(self);
    }
    // One more heartbeat brings the others' last events, and perhaps the death behind a failure.
    for (double since = rk_now();
         is_spoiled(self) && rk_now() - since < 2e-3 * RK_HEARTBEAT_MILLISECONDS;)
        listen_for(self, 10);
}

// Ranks that vanish because mpirun was killed have done nothing wrong.
static void end_cluster(coordinator *self) {
    double start = rk_now();
    int launcher_signal = rk_cluster_close(self->cluster);
    rk_journal_add_untimed_seconds(self->journal, rk_now() - start);
    if (launcher_signal && self->interruption.how == RK_VANISHED) {
        rk_error_set(&self->failure, RK_SYSTEM, "mpirun was ended by signal %d (%s)",
                     launcher_signal, strsignal(launcher_signal));
        self->interruption.how = RK_RAN_TO_THE_END;
    }
    if (self->interruption.how != RK_RAN_TO_THE_END)
        rk_journal_interrupt(self->journal, self->interruption);
    else if (self->failure.status != RK_OK && !self->has_victim)
        rk_journal_abandon(self->journal, &self->failure,
                           self->ends_the_run ? RK_ENDS_THE_RUN : RK_ENDS_THE_TASK);
}

// With another number of devices per rank, a GPU passes from one rank to another.
static void free_exclusive_gpus(rk_cluster *cluster, int devices) {
    if (cluster->has_exclusive_gpu && devices != cluster->devices)
        rk_cluster_close(cluster);
    cluster->devices = devices;
}

void rk_cluster_run(rk_cluster *cluster, const rk_job *job, rk_journal *journal, int pass,
                    unsigned event_kinds) {
    coordinator self = {
        .cluster = cluster,
        .job = job,
        .size = job->world_size,
        .journal = journal,
        .has_ledgers = event_kinds & RK_EVENT_BIT(RK_EVENT_POSTED),
    };
    rk_journal_begin(journal, pass, event_kinds);
    rk_journal_keep_own_time(journal);
    double start = rk_now();
    free_exclusive_gpus(cluster, job->devices ? job->devices : 1);
    if (rk_cluster_launch(cluster, rk_journal_capacity(journal), &self.failure) != RK_OK) {
        rk_journal_abandon(journal, &self.failure, RK_ENDS_THE_RUN);
        return;
    }
    rk_journal_add_untimed_seconds(journal, rk_now() - start);
    start_ranks(&self, pass, event_kinds);
    see_through(&self);
    if (is_spoiled(&self) || self.retiring)
        end_cluster(&self);
}
