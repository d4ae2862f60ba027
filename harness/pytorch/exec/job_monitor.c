#include "harness/pytorch/exec/job_monitor.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/pytorch/exec/probe_connections.h"
#include "harness/pytorch/exec/rank_exits.h"
#include "harness/pytorch/exec/start_ranks.h"
#include "harness/pytorch/exec/timeout_cause.h"
#include "runtime/base/clock.h"

#define OWN_LAUNCHER "the command starts its own ranks, so check it with `rankle exec --launcher`"

enum { TICK_MILLISECONDS = 10 };
enum { GATHERING_MILLISECONDS = 15 }; // too few for a rank to fill its socket

// Between two, at least. They also take at most a twentieth of a core.
#define EXAMINATION_SECONDS 0.1
#define SECONDS_AFTER_A_FAILURE 3.0
#define SECONDS_FOR_A_LAUNCHER 5.0   // to notice that a rank has ended, and to say how
#define SECONDS_FOR_A_LAST_STEP 2.0  // of an extra run, to finish its operations
#define SECONDS_TO_COME_TO_REST 30.0 // as long as torchrun gives a rank to end

typedef struct {
    const rk_command_job *job;
    const pid_t *processes;
    rk_channel *channel;
    rk_worlds worlds;
    rk_launcher_end launcher; // if the command is one
    double started_at, next_examination;
    double pause_asked_at; // or 0
    double stalled_at; // since when an extra run's ranks only wait for those that have paused; or 0
} watch;

static bool is_launcher(const watch *self) {
    return self->job->world_size == 0;
}

// All that a process has sent is read before its exit counts.
static rk_status take_exit(watch *self, rk_process_exit exit, rk_error *error) {
    for (int rank = 0; rank < rk_process_count(self->job); rank++) {
        if (self->processes[rank] != exit.process)
            continue;
        if (rk_channel_read(self->channel, rk_worlds_receive, &self->worlds, error) != RK_OK)
            return error->status;
        if (is_launcher(self))
            self->launcher = (rk_launcher_end){.has_exited = true, .wait_status = exit.wait_status};
        else
            rk_note_rank_exit(&self->worlds.list.items[0].log, rank, exit.wait_status,
                              rk_output_of(self->job, rank).text);
    }
    return RK_OK;
}

static rk_status take_news(watch *self, rk_error *error) {
    rk_job_host *host = self->job->host;
    struct pollfd watched[] = {{host->signals, POLLIN, 0},
                               {host->reaper.exits, POLLIN, 0},
                               {self->channel->events, POLLIN, 0}};
    // Messages are left to gather, since a rank that wakes us with each may lose its core to us.
    if (!self->job->extra)
        poll(watched, RK_LENGTH(watched) - 1, GATHERING_MILLISECONDS);
    if (poll(watched, RK_LENGTH(watched), TICK_MILLISECONDS) < 0 && errno != EINTR)
        return rk_error_set(error, RK_SYSTEM, "cannot wait for the ranks: %s", strerror(errno));
    if (watched[0].revents)
        return rk_error_set(error, RK_ABORTED, "interrupted");
    rk_process_exit exit = {0};
    if (watched[1].revents && rk_reaper_take_exit(&host->reaper, &exit, error) != RK_OK)
        return error->status;
    if (exit.process && take_exit(self, exit, error) != RK_OK)
        return error->status;
    if (watched[2].revents &&
        rk_channel_read(self->channel, rk_worlds_receive, &self->worlds, error) != RK_OK)
        return error->status;
    // Several copies of it would fight over one port, and write the same files.
    if (self->worlds.has_own_launcher && self->job->world_size > 1)
        return rk_error_set(error, RK_INVALID, OWN_LAUNCHER);
    return RK_OK;
}

static rk_status examine(rk_world *world, rk_error *error) {
    rk_evidence evidence = {0};
    rk_examination examination;
    rk_job_log_examine(&world->log);
    rk_status status = rk_job_log_to_record(&world->log, &evidence.job, error);
    if (status == RK_OK)
        status = rk_examine(&evidence, &examination, error);
    rk_evidence_close(&evidence);
    if (status != RK_OK)
        return status;
    if (examination.finding.kind != world->found)
        world->found_at = rk_now();
    world->found = examination.finding.kind;
    return RK_OK;
}

typedef struct {
    int running; // a rank that has not exited, and neither waits nor pauses; or -1
    int exited, paused, connected;
    bool is_any_busy; // running, and with a probe that can pause it
    bool has_any_failed, is_any_full;
} rank_states;

static rank_states states_of(const rk_job_log *log) {
    rank_states ranks = {.running = -1};
    for (int rank = log->world_size - 1; rank >= 0; rank--) {
        const rk_rank_log *own = &log->ranks[rank];
        if (!own->has_exited && !own->is_paused && !own->awaited)
            ranks.running = rank;
        ranks.is_any_busy = ranks.is_any_busy || (own->is_connected && ranks.running == rank);
        ranks.exited += own->has_exited;
        ranks.paused += own->is_paused && !own->has_exited;
        ranks.connected += own->is_connected;
        ranks.has_any_failed = ranks.has_any_failed || own->exit.status != RK_OK;
        ranks.is_any_full = ranks.is_any_full || rk_rank_log_is_full(own);
    }
    return ranks;
}

// How long a job may go on after a finding. A wait must be confirmed by the probes' next messages;
// replicas may turn out to drift by design; and otherwise the other ranks get time to come to rest,
// so that the explanation shows where each one stands.
static double grace_after(const watch *self, rk_finding_kind kind, rank_states ranks) {
    if (kind == RK_REPLICA_DIVERGENCE)
        return 5;
    if (is_launcher(self) && (ranks.exited > 0 || ranks.has_any_failed))
        return SECONDS_FOR_A_LAUNCHER;
    if (kind == RK_DEADLOCK)
        return ranks.running < 0 ? 0.3 : 1;
    return ranks.running < 0 ? 0 : 2;
}

// A rank that still runs may be saving, in its loop or in an exit handler. So it is ended only once
// it waits, or has paused between two steps.
static bool has_come_to_rest(watch *self, rank_states ranks) {
    if (self->pause_asked_at == 0) {
        self->pause_asked_at = rk_now();
        rk_channel_set_paused(self->channel, true);
    }
    return !ranks.is_any_busy || rk_now() - self->pause_asked_at >= SECONDS_TO_COME_TO_REST;
}

static bool must_be_ended(watch *self, rk_world *world) {
    rank_states ranks = states_of(&world->log);
    double now = rk_now();
    if (!ranks.has_any_failed)
        world->failed_at = 0;
    else if (world->failed_at == 0)
        world->failed_at = now;
    // A launcher whose ranks have all ended may be storing what they made, or about to try again.
    if (is_launcher(self) && ranks.connected == 0)
        return false;
    double patience = is_launcher(self) ? SECONDS_FOR_A_LAUNCHER : SECONDS_AFTER_A_FAILURE;
    bool has_failed = ranks.has_any_failed && now - world->failed_at >= patience;
    bool has_finding =
        world->found != RK_NO_FINDING &&
        (ranks.is_any_full || now - world->found_at >= grace_after(self, world->found, ranks));
    return (has_failed || has_finding) && has_come_to_rest(self, ranks);
}

// A launcher that succeeds may have left its ranks running.
static bool has_ended(const watch *self) {
    if (!is_launcher(self)) {
        rank_states ranks = states_of(&self->worlds.list.items[0].log);
        return ranks.exited + (self->job->extra ? ranks.paused : 0) == self->job->world_size;
    }
    int connected = 0;
    RK_EACH(world, self->worlds.list)
        connected += states_of(&world->log).connected;
    return self->launcher.has_exited && (self->launcher.wait_status != 0 || connected == 0);
}

// A rank that takes steps of its own pauses before the others have taken theirs.
static bool has_stalled(watch *self) {
    if (!self->job->extra || is_launcher(self))
        return false;
    rank_states ranks = states_of(&self->worlds.list.items[0].log);
    if (ranks.paused == 0 || ranks.running >= 0)
        self->stalled_at = 0;
    else if (self->stalled_at == 0)
        self->stalled_at = rk_now();
    return self->stalled_at > 0 && rk_now() - self->stalled_at >= SECONDS_FOR_A_LAST_STEP;
}

static bool is_out_of_time(const watch *self) {
    return self->job->timeout > 0 && rk_now() - self->started_at >= self->job->timeout;
}

static bool is_examination_due(const watch *self) {
    RK_EACH(world, self->worlds.list)
        if (world->found == RK_NO_FINDING && states_of(&world->log).is_any_full)
            return true;
    return has_ended(self) || rk_now() >= self->next_examination;
}

static bool is_troubled(const rk_world *world) {
    return world->found != RK_NO_FINDING || states_of(&world->log).has_any_failed;
}

// The job never ends on an examination that later messages may have outdated.
static rk_status examine_all(watch *self, bool *is_over, rk_error *error) {
    double start = rk_now();
    *is_over = has_ended(self) || has_stalled(self) || is_out_of_time(self);
    bool must_rest = false;
    RK_EACH(world, self->worlds.list) {
        if (examine(world, error) != RK_OK)
            return error->status;
        *is_over = must_be_ended(self, world) || *is_over;
        must_rest = must_rest || (is_troubled(world) && states_of(&world->log).connected > 0);
        // The evidence of a finding must not be forgotten.
        for (int rank = 0; world->found == RK_NO_FINDING && rank < world->log.world_size; rank++)
            rk_rank_log_forget(&world->log.ranks[rank]);
    }
    if (self->pause_asked_at > 0 && !must_rest) { // the finding is gone, or its ranks are
        self->pause_asked_at = 0;
        rk_channel_set_paused(self->channel, false);
    }
    self->next_examination = start + EXAMINATION_SECONDS + 20 * (rk_now() - start);
    return RK_OK;
}

static int64_t steps_of(const rk_world *world) {
    int64_t steps = 0;
    for (int rank = 0; rank < world->log.world_size; rank++)
        steps += world->log.ranks[rank].step;
    return world->log.world_size > 1 ? steps + 1 : 0;
}

// A rank's failure is the command's own business if that succeeds after all, with a later job.
static bool is_made_good(const watch *self, const rk_world *world) {
    const rk_world *last = &self->worlds.list.items[self->worlds.list.count - 1];
    return self->launcher.has_exited && self->launcher.wait_status == 0 && !is_troubled(last) &&
           steps_of(last) > 0 && world->failed_at > 0 &&
           (world->found == RK_NO_FINDING || world->found == RK_ERROR);
}

// The first with a finding. If the command has failed or is still running, the last. Otherwise the
// one that trained the most.
static rk_world *choose_world(const watch *self) {
    bool has_succeeded = self->launcher.has_exited && self->launcher.wait_status == 0;
    rk_world *chosen = &self->worlds.list.items[self->worlds.list.count - 1];
    RK_EACH(world, self->worlds.list) {
        if (is_made_good(self, world))
            continue;
        if (is_troubled(world))
            return world;
        if (has_succeeded && steps_of(world) > steps_of(chosen))
            chosen = world;
    }
    return chosen;
}

static bool has_failed_on_a_port(const rk_job_log *log) {
    for (int rank = 0; rank < log->world_size; rank++)
        if (strstr(log->ranks[rank].exit.message, "ddress already in use"))
            return true;
    return false;
}

static void note_timeout(const watch *self, rk_job_log *log) {
    rank_states ranks = states_of(log);
    rk_interruption *cut = &log->interruption;
    if (is_launcher(self) && ranks.connected == 0)
        *cut = (rk_interruption){.how = RK_LAUNCHER_RAN_OUT_OF_TIME};
    else
        *cut = rk_cause_of_timeout(log);
    cut->seconds = self->job->timeout;
}

static rk_status conclude(watch *self, rk_job_log *log, rk_error *error) {
    if (self->worlds.list.count == 0 && rk_worlds_add(&self->worlds, 1, "", error) != RK_OK)
        return error->status;
    rk_world *world = choose_world(self);
    if (self->worlds.has_own_rank && has_failed_on_a_port(&world->log))
        return rk_error_set(error, RK_INVALID, OWN_LAUNCHER);
    world->log.has_ended_by_itself = has_ended(self);
    if (!has_ended(self) && !is_troubled(world) && self->stalled_at == 0)
        note_timeout(self, &world->log);
    if (is_launcher(self)) {
        rk_path output = rk_output_of(self->job, 0);
        self->launcher.output = output.text;
        self->launcher.exception = self->worlds.exception.text;
        rk_note_launcher_end(&world->log, self->launcher);
        if (examine(world, error) != RK_OK)
            return error->status;
    }
    if (self->worlds.has_own_launcher) {
        self->worlds.lost_checks = RK_ALL_CHECKS;
        rk_rule_out(&self->worlds.gaps, RK_ALL_CHECKS, OWN_LAUNCHER);
    }
    world->log.blames_the_cut_off = world->found == RK_NO_FINDING;
    *log = rk_worlds_take_log(&self->worlds, world);
    for (int rank = 0; self->job->extra && rank < log->world_size; rank++)
        log->ranks[rank].has_exited |= log->ranks[rank].is_paused || self->stalled_at > 0;
    log->seconds = rk_now() - self->started_at;
    return RK_OK;
}

rk_status rk_watch_job(const rk_command_job *job, const pid_t *processes, rk_channel *channel,
                       rk_job_log *log, rk_error *error) {
    watch self = {job, processes, channel, .started_at = rk_now(),
                  .worlds = {.started = job->world_size ? processes : NULL,
                             .checks_off = job->checks_off,
                             .observer = job->observer}};
    rk_status status =
        is_launcher(&self) ? RK_OK : rk_worlds_add(&self.worlds, job->world_size, "", error);
    for (bool is_over = false; status == RK_OK && !is_over;) {
        status = take_news(&self, error);
        if (status == RK_OK && is_examination_due(&self))
            status = examine_all(&self, &is_over, error);
    }
    if (status == RK_OK)
        status = conclude(&self, log, error);
    rk_worlds_close(&self.worlds);
    return status;
}
