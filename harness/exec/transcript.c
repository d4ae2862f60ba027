#include "harness/exec/transcript.h"

#include <stdlib.h>

rk_status rk_transcript_open(rk_transcript *transcript, int world_size, rk_error *error) {
    *transcript = (rk_transcript){.ranks = calloc(world_size, sizeof(rk_testimony))};
    if (!transcript->ranks)
        return rk_error_no_memory(error);
    transcript->world_size = world_size;
    return RK_OK;
}

void rk_transcript_close(rk_transcript *transcript) {
    for (int rank = 0; rank < transcript->world_size; rank++)
        rk_testimony_close(&transcript->ranks[rank]);
    free(transcript->ranks);
    *transcript = (rk_transcript){0};
}

const char *rk_why_not_checked(const rk_transcript *transcript, rk_command_check check) {
    if (transcript->checks_off & check)
        return "switched off";
    bool has_spoken = false;
    bool has_joined = false;
    bool has_stepped = false;
    bool has_replicas = false;
    for (int rank = 0; rank < transcript->world_size; rank++) {
        const rk_testimony *testimony = &transcript->ranks[rank];
        if (rk_reason_against(testimony, check))
            return rk_reason_against(testimony, check);
        has_spoken = has_spoken || testimony->pytorch.text[0];
        has_joined = has_joined || testimony->groups.count > 0;
        has_stepped = has_stepped || testimony->step > 0;
        has_replicas = has_replicas || testimony->norms.count > 0;
    }
    if (!has_spoken)
        return "the probe saw no PyTorch job";
    if (check == RK_CHECK_COLLECTIVES)
        return has_joined ? NULL : "it made no process group";
    if (!has_stepped)
        return "no optimizer took a step";
    if (transcript->world_size == 1)
        return "there is only one rank";
    if (check == RK_CHECK_REPLICAS && !has_replicas)
        return "no parameter is under DDP, or has its own gradient all-reduced";
    return NULL;
}

// The first failure stays in `error`, and later events are dropped.
typedef struct {
    rk_job_record *record;
    const rk_testimony *testimony;
    int rank;
    rk_error *error;
} scribe;

static void write_event(const scribe *self, rk_event event, double time) {
    event.rank = self->rank;
    if (self->error->status == RK_OK)
        rk_record_add(self->record, &event, time, self->error);
}

#define BODY(value) .body = &(value), .body_size = sizeof(value)

static double last_time(const scribe *self) {
    return self->record->ranks[self->rank].last_time;
}

static void write_ledger(const scribe *self, const rk_told_entry *awaited) {
    RK_EACH(group, self->testimony->groups)
        write_event(self,
                    (rk_event){RK_EVENT_GROUP, BODY(group->about), .tail = group->members,
                               .tail_size = group->size * sizeof(int)},
                    0);
    for (int index = 0; index < self->testimony->ledger.count; index++) {
        const rk_told_entry *told = &self->testimony->ledger.items[index];
        write_event(self, (rk_event){RK_EVENT_POSTED, .step = told->step, BODY(told->entry)},
                    told->start);
        if (told->end > 0 && told != awaited)
            write_event(self, (rk_event){RK_EVENT_COMPLETED, BODY(index)}, told->end);
    }
}

static void write_tensor(const scribe *self, const rk_told_tensor *told, int step) {
    size_t size = rk_shape_count(told->about.shape) * rk_dtype_size(told->about.dtype);
    write_event(self,
                (rk_event){RK_EVENT_TENSOR, .step = step, BODY(told->about), .tail = told->values,
                           .tail_size = size},
                last_time(self));
}

static void write_tensors(const scribe *self, const rk_told_tensors *tensors, int steps) {
    RK_EACH(told, *tensors)
        if (told->step < steps)
            write_tensor(self, told, told->step);
}

// The last norms stand in the first step that some rank did not take, once all have ended well.
static void write_norms(const scribe *self, const rk_transcript *transcript) {
    write_tensors(self, &self->testimony->norms, INT32_MAX);
    int step = INT32_MAX;
    for (int rank = 0; rank < transcript->world_size; rank++) {
        const rk_testimony *peer = &transcript->ranks[rank];
        if (!peer->has_exited || peer->exit.status != RK_OK)
            return;
        step = peer->step < step ? peer->step : step;
    }
    RK_EACH(told, self->testimony->last_norms)
        write_tensor(self, told, step);
}

// A rank that waits is written as if the job were stopped now.
static void write_ending(const scribe *self, const rk_told_entry *awaited, bool is_cut_off) {
    static const rk_exit_event left_waiting = {.status = RK_ABORTED};
    const rk_testimony *testimony = self->testimony;
    int step = testimony->step;
    double time = last_time(self);
    self->record->ranks[self->rank].step = step;
    if (awaited) {
        write_event(self, (rk_event){RK_EVENT_WAITING, BODY(awaited->entry.batch)}, time);
        write_event(self, (rk_event){RK_EVENT_EXIT, .step = step, BODY(left_waiting)}, time);
        return;
    }
    bool has_failed = testimony->exit.status != RK_OK;
    if (has_failed && !is_cut_off)
        write_event(self, (rk_event){RK_EVENT_FAILING, .step = step, BODY(testimony->exit)}, time);
    if (has_failed || testimony->has_exited)
        write_event(self, (rk_event){RK_EVENT_EXIT, .step = step, BODY(testimony->exit)}, time);
}

static const rk_told_entry *awaited_by(const rk_testimony *testimony, bool is_cut_off) {
    if (is_cut_off)
        return rk_testimony_entry(testimony, testimony->cut_off_in);
    const rk_told_entry *entry = rk_testimony_entry(testimony, testimony->awaited);
    bool is_alive = !testimony->has_exited && testimony->exit.status == RK_OK;
    return is_alive && entry && entry->end == 0 ? entry : NULL;
}

rk_status rk_transcribe(const rk_transcript *transcript, int sampled_steps, rk_job_record *record,
                        rk_error *error) {
    *error = (rk_error){0};
    if (rk_record_open(record, transcript->world_size, error) != RK_OK)
        return error->status;
    record->is_foreign = true;
    record->interruption = transcript->interruption;
    bool has_ledgers = !rk_why_not_checked(transcript, RK_CHECK_COLLECTIVES);
    bool has_replicas = !rk_why_not_checked(transcript, RK_CHECK_REPLICAS);
    for (int rank = 0; rank < transcript->world_size; rank++) {
        const rk_testimony *testimony = &transcript->ranks[rank];
        scribe self = {record, testimony, rank, error};
        bool is_cut_off = testimony->cut_off_in && !transcript->blames_the_cut_off;
        const rk_told_entry *awaited = has_ledgers ? awaited_by(testimony, is_cut_off) : NULL;
        if (has_ledgers)
            write_ledger(&self, awaited);
        if (sampled_steps > 0)
            write_tensors(&self, &testimony->samples, sampled_steps);
        else if (has_replicas)
            write_norms(&self, transcript);
        write_ending(&self, awaited, is_cut_off);
    }
    return error->status;
}
