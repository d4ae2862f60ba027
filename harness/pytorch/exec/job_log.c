#include "harness/pytorch/exec/job_log.h"

#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"

rk_status rk_job_log_open(rk_job_log *log, int world_size, rk_error *error) {
    *log = (rk_job_log){.ranks = calloc(world_size, sizeof(rk_rank_log)),
                        .alarms = calloc(1, sizeof(rk_alarms))};
    bool has_room = log->ranks && log->alarms;
    for (int i = 0; has_room && i < RK_COMMAND_CHECKS; i++) {
        log->states[i] = calloc(1, rk_job_check_at(i)->state_size + 1);
        has_room = log->states[i];
    }
    if (!has_room)
        return rk_error_no_memory(error);
    log->world_size = world_size;
    return RK_OK;
}

void rk_job_log_close(rk_job_log *log) {
    for (int rank = 0; rank < log->world_size; rank++)
        rk_rank_log_close(&log->ranks[rank]);
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        if (log->states[i] && rk_job_check_at(i)->close)
            rk_job_check_at(i)->close(log->states[i]);
        free(log->states[i]);
    }
    free(log->ranks);
    free(log->alarms);
    *log = (rk_job_log){0};
}

bool rk_job_log_add(rk_job_log *log, int rank, json_t *message, double time) {
    const char *kind = rk_text_in(message, "is");
    if (log->observer.receive && strcmp(kind, "observation") == 0)
        return log->observer.receive(log->observer.user, rank, message);
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        const rk_job_check *check = rk_job_check_at(i);
        for (const char *const *own = check->messages; own && *own; own++)
            if (strcmp(*own, kind) == 0)
                return check->receive(log->states[i], log, rank, message);
    }
    bool is_taken = rk_rank_log_add(&log->ranks[rank], message, time);
    for (int i = 0; is_taken && i < RK_COMMAND_CHECKS; i++)
        if (rk_job_check_at(i)->after_post && strcmp(kind, "post") == 0)
            is_taken = rk_job_check_at(i)->after_post(log->states[i], log, rank, message);
    return is_taken;
}

int rk_ranks_that_stepped(const rk_job_log *log) {
    int count = 0;
    for (int rank = 0; rank < log->world_size; rank++)
        count += log->ranks[rank].step > 0;
    return count;
}

static unsigned checks_in_force(const rk_job_log *log) {
    return rk_applied_checks(&log->gaps) & ~log->checks_off;
}

void rk_job_log_examine(rk_job_log *log) {
    memset(log->alarms, 0, sizeof *log->alarms);
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if ((checks_in_force(log) & 1U << i) && rk_job_check_at(i)->examine)
            rk_job_check_at(i)->examine(log->states[i], log, log->alarms);
}

// The first failure stays in `error`, and later events are dropped.
typedef struct {
    rk_job_record *record;
    const rk_rank_log *log;
    int rank;
    rk_error *error;
} writer;

static void write_event(const writer *self, rk_event event, double time) {
    event.rank = self->rank;
    if (self->error->status == RK_OK)
        rk_record_add(self->record, &event, time, self->error);
}

#define BODY(value) .body = &(value), .body_size = sizeof(value)

static double last_time(const writer *self) {
    return self->record->ranks[self->rank].last_time;
}

static void write_ledger(const writer *self, const rk_logged_entry *awaited) {
    RK_EACH(group, self->log->groups)
        write_event(self,
                    (rk_event){RK_EVENT_GROUP, BODY(group->about), .tail = group->members,
                               .tail_size = group->size * sizeof(int)},
                    0);
    for (int index = 0; index < self->log->ledger.count; index++) {
        const rk_logged_entry *logged = &self->log->ledger.items[index];
        write_event(self, (rk_event){RK_EVENT_POSTED, .step = logged->step, BODY(logged->entry)},
                    logged->start);
        if (self->error->status == RK_OK)
            self->record->ranks[self->rank].ledger.items[index].notes = &logged->notes;
        if (logged->end > 0 && logged != awaited)
            write_event(self, (rk_event){RK_EVENT_COMPLETED, BODY(index)}, logged->end);
    }
}

static void write_other_waits(const writer *self) {
    rk_rank_record *rank = &self->record->ranks[self->rank];
    rank->other_waits = self->log->other_waits;
    rank->other_wait_count = self->log->has_exited ? 0 : self->log->other_wait_count;
    rank->has_threads = self->log->has_threads && !self->log->has_exited;
}

// A rank that waits is written as if the job were stopped now.
static void write_ending(const writer *self, const rk_logged_entry *awaited, bool is_cut_off) {
    static const rk_exit_event left_waiting = {.status = RK_ABORTED};
    const rk_rank_log *own = self->log;
    int step = own->step;
    double time = last_time(self);
    self->record->ranks[self->rank].step = step;
    if (awaited) {
        write_event(self, (rk_event){RK_EVENT_WAITING, BODY(awaited->entry.batch)}, time);
        write_event(self, (rk_event){RK_EVENT_EXIT, .step = step, BODY(left_waiting)}, time);
        return;
    }
    bool has_failed = own->exit.status != RK_OK;
    if (has_failed && !is_cut_off)
        write_event(self, (rk_event){RK_EVENT_FAILING, .step = step, BODY(own->exit)}, time);
    if (has_failed || own->has_exited)
        write_event(self, (rk_event){RK_EVENT_EXIT, .step = step, BODY(own->exit)}, time);
}

// Whether a message's peer has posted its side, and its device has come to it.
static bool is_met(const rk_job_log *log, int rank, const rk_ledger_entry *entry) {
    int peer = entry->signature.peer;
    if (rk_is_collective(entry->signature.op) || peer < 0 || peer >= log->world_size)
        return false;
    RK_EACH(other, log->ranks[peer].ledger)
        if (rk_is_side_or_later(entry, rank, &other->entry))
            return !other->notes.is_behind_wait;
    return false;
}

// A batch ends as a whole, so of that it is the first message that its peer has not met.
static const rk_logged_entry *awaited_by(const rk_job_log *log, int rank, bool is_cut_off) {
    const rk_rank_log *own = &log->ranks[rank];
    if (is_cut_off)
        return rk_rank_log_entry(own, own->cut_off_in);
    const rk_logged_entry *entry = rk_rank_log_entry(own, own->awaited);
    if (own->has_exited || own->exit.status != RK_OK || !entry || entry->end > 0)
        return NULL;
    RK_EACH(other, own->ledger)
        if (other->is_awaited_too && is_met(log, rank, &entry->entry))
            entry = other;
    return entry;
}

rk_status rk_job_log_to_record(const rk_job_log *log, rk_job_record *record, rk_error *error) {
    *error = (rk_error){0};
    if (rk_record_open(record, log->world_size, error) != RK_OK)
        return error->status;
    record->traits = (rk_job_traits){.has_no_queue = true,
                                     .may_crash_on_mismatch = true,
                                     .may_time_out_waiting = true,
                                     .has_user_call_sites = true,
                                     .may_observe_nothing = true};
    record->interruption = log->interruption;
    record->launcher_failure = log->launcher_failure[0] ? log->launcher_failure : NULL;
    record->alarms = log->alarms;
    unsigned checks = checks_in_force(log);
    bool has_ledgers = checks & RK_CHECK_COLLECTIVES;
    for (int rank = 0; rank < log->world_size; rank++) {
        const rk_rank_log *own = &log->ranks[rank];
        writer self = {record, own, rank, error};
        bool is_cut_off = own->cut_off_in && !log->blames_the_cut_off;
        const rk_logged_entry *awaited = has_ledgers ? awaited_by(log, rank, is_cut_off) : NULL;
        if (has_ledgers) {
            write_ledger(&self, awaited);
            write_other_waits(&self);
        }
        write_ending(&self, awaited, is_cut_off);
    }
    return error->status;
}
