#include "harness/exec/job.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/check/check.h"
#include "harness/exec/ranks.h"
#include "runtime/base/clock.h"

enum { TICK_MILLISECONDS = 10, PIPE_BYTES = 1 << 16 };

// Between two, at least. They also take at most a twentieth of a core.
#define EXAMINATION_SECONDS 0.1

typedef struct {
    const rk_command_job *job;
    rk_transcript *transcript;
    rk_command_rank *ranks;
    struct pollfd *watched; // each rank's channel, and last the signals
    double started_at, next_examination;

    rk_finding_kind found; // by the last examination
    double found_at;       // when it was first seen
    double failed_at;      // when a rank first failed, or 0
} watch;

static rk_status listen_to(watch *self, int rank, rk_error *error) {
    char bytes[PIPE_BYTES];
    ssize_t size = read(self->ranks[rank].channel, bytes, sizeof bytes);
    if (size <= 0 ||
        rk_testimony_hear(&self->transcript->ranks[rank], bytes, size, rk_now(), error) == RK_OK)
        return RK_OK;
    return rk_error_prefix(error, "rank %d", rank);
}

static bool has_anyone_failed_first(const rk_transcript *transcript) {
    for (int rank = 0; rank < transcript->world_size; rank++)
        if (transcript->ranks[rank].exit.status != RK_OK && !transcript->ranks[rank].cut_off_in)
            return true;
    return transcript->interruption.how != RK_RAN_TO_THE_END;
}

// For a program that prints its own exceptions, so that the probe never sees them.
static bool tells_of_a_lost_peer(const char *line) {
    return strstr(line, "Connection closed by peer") || strstr(line, "Connection reset by peer");
}

// A signal is a crash, unless it follows a failure: gloo may abort when it loses a peer.
static void note_exit(watch *self, int rank, int wait_status) {
    rk_transcript *transcript = self->transcript;
    rk_testimony *testimony = &transcript->ranks[rank];
    testimony->has_exited = true;
    if (wait_status == 0) {
        testimony->exit = (rk_exit_event){0};
        testimony->cut_off_in = 0;
    } else if (testimony->exit.status == RK_OK && WIFSIGNALED(wait_status)) {
        if (!has_anyone_failed_first(transcript))
            transcript->interruption = (rk_interruption){RK_DIED, rank, wait_status, 0};
        testimony->exit.status = RK_SYSTEM;
        testimony->cut_off_in = -1;
    } else if (testimony->exit.status == RK_OK) {
        rk_log_line last_line = rk_last_line_of(rk_log_of(self->job, rank).text);
        testimony->exit.status = RK_SYSTEM;
        rk_text_append(testimony->exit.message, sizeof testimony->exit.message,
                       "exited with status %d%s%s", WEXITSTATUS(wait_status),
                       last_line.text[0] ? ", after printing: " : "", last_line.text);
        if (tells_of_a_lost_peer(last_line.text))
            testimony->cut_off_in =
                testimony->ledger.count
                    ? testimony->ledger.items[testimony->ledger.count - 1].entry.batch
                    : -1;
    }
}

// All that a rank has said is heard before its exit is.
static rk_status attend(watch *self, int rank, rk_error *error) {
    int wait_status = 0;
    bool exits = !self->transcript->ranks[rank].has_exited &&
                 rk_has_exited(self->ranks[rank].process, &wait_status);
    if ((exits || self->watched[rank].revents) && listen_to(self, rank, error) != RK_OK)
        return error->status;
    if (exits)
        note_exit(self, rank, wait_status);
    return RK_OK;
}

static rk_status examine(watch *self, rk_error *error) {
    double start = rk_now();
    rk_evidence evidence = {0};
    rk_examination examination;
    rk_status status = rk_transcribe(self->transcript, 0, &evidence.job, error);
    if (status == RK_OK)
        status = rk_examine(&evidence, &examination, error);
    rk_evidence_close(&evidence);
    if (status != RK_OK)
        return status;
    if (examination.finding.kind != self->found)
        self->found_at = start;
    self->found = examination.finding.kind;
    self->next_examination = start + EXAMINATION_SECONDS + 20 * (rk_now() - start);
    return RK_OK;
}

typedef struct {
    int running; // a rank that has not exited and does not wait, or -1
    int waiting; // one that waits, or -1
    bool have_all_exited, has_any_failed, is_any_full;
} standing;

static standing standing_of(const rk_transcript *transcript) {
    standing ranks = {.running = -1, .waiting = -1, .have_all_exited = true};
    for (int rank = transcript->world_size - 1; rank >= 0; rank--) {
        const rk_testimony *testimony = &transcript->ranks[rank];
        if (!testimony->has_exited)
            *(testimony->awaited ? &ranks.waiting : &ranks.running) = rank;
        ranks.have_all_exited = ranks.have_all_exited && testimony->has_exited;
        ranks.has_any_failed = ranks.has_any_failed || testimony->exit.status != RK_OK;
        ranks.is_any_full = ranks.is_any_full || rk_testimony_is_full(testimony);
    }
    return ranks;
}

// How long a job may go on after a finding. A wait must be confirmed by the probes' next words;
// replicas may turn out to drift by design; and otherwise the other ranks get time to come to rest,
// so that the explanation shows where each one stands.
static double grace_after(rk_finding_kind kind, standing ranks) {
    if (kind == RK_DEADLOCK)
        return ranks.running < 0 ? 0.3 : 1;
    if (kind == RK_REPLICA_DIVERGENCE)
        return 5;
    return ranks.running < 0 ? 0 : 2;
}

static bool is_over(watch *self, standing ranks) {
    enum { SECONDS_AFTER_A_FAILURE = 3 };
    double now = rk_now();
    if (!ranks.has_any_failed)
        self->failed_at = 0;
    else if (self->failed_at == 0)
        self->failed_at = now;
    if (ranks.have_all_exited ||
        (ranks.has_any_failed && now - self->failed_at >= SECONDS_AFTER_A_FAILURE))
        return true;
    if (self->found != RK_NO_FINDING) // whose evidence must not be forgotten
        return ranks.is_any_full || now - self->found_at >= grace_after(self->found, ranks);
    if (self->job->timeout == 0 || now - self->started_at < self->job->timeout)
        return false;
    self->transcript->interruption = (rk_interruption){
        .how = ranks.running < 0 ? RK_GOT_NO_DATA : RK_RAN_OUT_OF_TIME,
        .rank = ranks.running < 0 ? ranks.waiting : ranks.running,
        .seconds = self->job->timeout,
    };
    return true;
}

static rk_status hear_all(watch *self, rk_error *error) {
    int count = self->job->world_size;
    if (poll(self->watched, count + 1, TICK_MILLISECONDS) < 0 && errno != EINTR)
        return rk_error_set(error, RK_SYSTEM, "cannot wait for the ranks: %s", strerror(errno));
    if (self->watched[count].revents)
        return rk_error_set(error, RK_ABORTED, "interrupted");
    for (int rank = 0; rank < count; rank++)
        if (attend(self, rank, error) != RK_OK)
            return error->status;
    return RK_OK;
}

static rk_status watch_over(watch *self, rk_error *error) {
    int count = self->job->world_size;
    for (int i = 0; i <= count; i++)
        self->watched[i] =
            (struct pollfd){i < count ? self->ranks[i].channel : self->job->signals, POLLIN, 0};
    while (hear_all(self, error) == RK_OK) {
        standing ranks = standing_of(self->transcript);
        // The job never ends on an examination that later words may have outdated.
        if (!ranks.is_any_full && !ranks.have_all_exited && rk_now() < self->next_examination)
            continue;
        if (examine(self, error) != RK_OK)
            break;
        if (is_over(self, ranks)) {
            self->transcript->blames_the_cut_off = self->found == RK_NO_FINDING;
            return RK_OK;
        }
        for (int rank = 0; rank < count; rank++)
            rk_testimony_forget(&self->transcript->ranks[rank]);
    }
    return error->status;
}

rk_status rk_run_command_job(const rk_command_job *job, rk_transcript *transcript,
                             rk_error *error) {
    if (rk_transcript_open(transcript, job->world_size, error) != RK_OK)
        return error->status;
    transcript->checks_off = job->checks_off;
    watch self = {.job = job,
                  .transcript = transcript,
                  .ranks = calloc(job->world_size, sizeof *self.ranks),
                  .watched = calloc(job->world_size + 1, sizeof *self.watched),
                  .started_at = rk_now()};
    rk_status status = RK_OK;
    if (self.ranks && self.watched) {
        status = rk_start_ranks(job, self.ranks, error);
        if (status == RK_OK)
            status = watch_over(&self, error);
        rk_end_ranks(job, self.ranks);
    } else {
        status = rk_error_no_memory(error);
    }
    transcript->seconds = rk_now() - self.started_at;
    free(self.ranks);
    free(self.watched);
    return status;
}
