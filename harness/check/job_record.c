#include "harness/check/job_record.h"

#include <stdlib.h>
#include <string.h>

rk_status rk_record_open(rk_job_record *record, int world_size, rk_error *error) {
    *record = (rk_job_record){.ranks = calloc(world_size, sizeof(rk_rank_record)),
                              .group_ids = {.key_size = sizeof(uint64_t)}};
    if (!record->ranks)
        return rk_error_no_memory(error);
    record->world_size = world_size;
    return RK_OK;
}

void rk_record_close(rk_job_record *record) {
    for (int rank = 0; rank < record->world_size; rank++) {
        free(record->ranks[rank].ledger.items);
        free(record->ranks[rank].moments.items);
        free(record->ranks[rank].stored.items);
        free(record->ranks[rank].step_ends.items);
        free(record->ranks[rank].step_times.items);
    }
    free(record->ranks);
    free(record->groups.items);
    rk_interned_close(&record->group_ids);
    free(record->observations.items);
    free(record->draws.items);
    *record = (rk_job_record){0};
}

const rk_group_record *rk_record_group(const rk_job_record *record, uint64_t id) {
    int number = rk_interned_find(&record->group_ids, &id);
    return number < 0 ? NULL : &record->groups.items[number];
}

bool rk_is_side_or_later(const rk_ledger_entry *entry, int rank, const rk_ledger_entry *other) {
    rk_comm_op op = entry->signature.op;
    const rk_signature *side = &other->signature;
    bool same_channel = rk_is_collective(op) ? rk_is_collective(side->op)
                                             : side->op == (op == RK_SEND ? RK_RECEIVE : RK_SEND) &&
                                                   side->peer == rank;
    return same_channel && other->group == entry->group && other->sequence >= entry->sequence;
}

const rk_posted *rk_record_pending(const rk_job_record *record, int rank) {
    RK_EACH(posted, record->ranks[rank].ledger)
        if (!posted->ended &&
            (!record->traits.has_no_queue || posted->entry->batch == record->ranks[rank].awaited))
            return posted;
    return NULL;
}

const rk_posted *rk_record_in_flight(const rk_job_record *record, int rank, rk_ticket ticket) {
    RK_EACH(posted, record->ranks[rank].ledger)
        if (!posted->ended && posted->entry->batch == ticket)
            return posted;
    return NULL;
}

bool rk_was_killed(const rk_job_record *record, int rank) {
    return record->fault.kind == RK_KILL && record->fault.rank == rank;
}

bool rk_record_ended_well(const rk_job_record *record) {
    for (int rank = 0; rank < record->world_size; rank++)
        if (!record->ranks[rank].exit || record->ranks[rank].exit->status != RK_OK)
            return false;
    return true;
}

rk_job_cost rk_record_cost(const rk_job_record *record) {
    rk_job_cost cost = {.known = record->world_size > 0};
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_exit_event *exit = record->ranks[rank].exit;
        if (!exit)
            return (rk_job_cost){0};
        cost.compute_seconds += (exit->seconds - exit->traffic.seconds) / record->world_size;
        cost.communication_seconds += exit->traffic.seconds / record->world_size;
        cost.collectives += exit->traffic.collectives;
        cost.messages += exit->traffic.messages;
        cost.bytes += exit->traffic.bytes;
    }
    return cost;
}

#define HOLDS_TEXT(array) (memchr(array, '\0', sizeof(array)) != NULL)

static bool is_rank(const rk_job_record *record, int rank) {
    return rank >= 0 && rank < record->world_size;
}

static bool is_sound_group(const rk_job_record *record, const rk_event *event) {
    const rk_group_event *group = event->body;
    const int *members = event->tail;
    for (size_t i = 0; i < event->tail_size / sizeof(int); i++)
        if (!is_rank(record, members[i]))
            return false;
    return HOLDS_TEXT(group->name);
}

static bool is_sound_entry(const rk_job_record *record, const rk_ledger_entry *entry) {
    const rk_signature *signature = &entry->signature;
    return (unsigned)signature->op < RK_COMM_OPS && (unsigned)signature->dtype < RK_DTYPES &&
           (unsigned)signature->reduction <= RK_MIN && rk_shape_is_valid(signature->shape) &&
           (rk_is_collective(signature->op) || is_rank(record, signature->peer)) &&
           HOLDS_TEXT(signature->foreign.op) && HOLDS_TEXT(signature->foreign.dtype) &&
           HOLDS_TEXT(signature->foreign.reduction) && HOLDS_TEXT(entry->location) &&
           rk_record_group(record, entry->group);
}

// The event's entry is sound.
static bool has_sound_splits(const rk_job_record *record, const rk_event *event) {
    const rk_splits *splits = event->tail;
    if (event->tail_size < sizeof *splits)
        return event->tail_size == 0;
    int size = rk_record_group(record, ((const rk_ledger_entry *)event->body)->group)->size;
    return splits->member >= 0 && splits->member < size &&
           (splits->count == 1 || splits->count == size) &&
           event->tail_size == rk_splits_size(splits->count);
}

static bool is_sound_tensor(const rk_event *event) {
    const rk_tensor_event *tensor = event->body;
    if (!HOLDS_TEXT(tensor->name) || (unsigned)tensor->dtype >= RK_DTYPES ||
        !rk_shape_is_valid(tensor->shape))
        return false;
    return tensor->absent ||
           event->tail_size == rk_shape_count(tensor->shape) * rk_dtype_size(tensor->dtype);
}

static bool is_sound_race(const rk_rank_record *rank, const rk_race_event *race) {
    return (unsigned)race->ledger_index < (unsigned)rank->ledger.count &&
           (unsigned)race->access < RK_ACCESSES && HOLDS_TEXT(race->operation.text) &&
           HOLDS_TEXT(race->tensor.text) && HOLDS_TEXT(race->location);
}

static bool is_sound_file(const rk_event *event) {
    const rk_storage_event *file = event->body;
    return HOLDS_TEXT(file->path) &&
           (file->size == RK_REMOVED || file->size == (int64_t)event->tail_size);
}

static bool is_sound(const rk_job_record *record, const rk_event *event) {
    size_t size = event->body_size;
    const void *body = event->body;
    if (!is_rank(record, event->rank))
        return false;
    switch (event->kind) {
    case RK_EVENT_GROUP:
        return size == sizeof(rk_group_event) && is_sound_group(record, event);
    case RK_EVENT_POSTED:
        return size == sizeof(rk_ledger_entry) && is_sound_entry(record, body) &&
               has_sound_splits(record, event);
    case RK_EVENT_COMPLETED:
        return size == sizeof(int) &&
               *(const unsigned *)body < (unsigned)record->ranks[event->rank].ledger.count;
    case RK_EVENT_WAITING:
        return size == sizeof(rk_ticket);
    case RK_EVENT_ENTERED:
    case RK_EVENT_FAILED:
        return memchr(body, '\0', size) != NULL;
    case RK_EVENT_LEFT:
        return size == sizeof(rk_status);
    case RK_EVENT_TENSOR:
        return size == sizeof(rk_tensor_event) && is_sound_tensor(event);
    case RK_EVENT_RACE:
        return size == sizeof(rk_race_event) && is_sound_race(&record->ranks[event->rank], body);
    case RK_EVENT_STEP_END:
        return size == sizeof(rk_memory_event) &&
               HOLDS_TEXT(((const rk_memory_event *)body)->oldest_activation.text);
    case RK_EVENT_FAILING:
    case RK_EVENT_EXIT:
        return size == sizeof(rk_exit_event) &&
               HOLDS_TEXT(((const rk_exit_event *)body)->message) &&
               HOLDS_TEXT(((const rk_exit_event *)body)->location);
    case RK_EVENT_FAULT:
        return size == sizeof(rk_fault_event) &&
               (unsigned)((const rk_fault_event *)body)->kind <= RK_DELAY;
    case RK_EVENT_STORED:
        return size == sizeof(rk_storage_event) && is_sound_file(event);
    case RK_EVENT_RESTORED:
    case RK_EVENT_SAMPLES:
        return event->step >= 0;
    default:
        return event->kind == RK_EVENT_RECOVERED || event->kind == RK_EVENT_RUNNING;
    }
}

static bool file_group(rk_job_record *record, const rk_event *event) {
    const rk_group_event *about = event->body;
    rk_group_record group = {about, event->tail, (int)(event->tail_size / sizeof(int))};
    return rk_interned_find(&record->group_ids, &about->id) >= 0 ||
           (RK_PUSH(&record->groups, group) && rk_intern(&record->group_ids, &about->id) >= 0);
}

// False if memory ran out.
static bool file_event(rk_job_record *record, const rk_event *event, double time) {
    rk_rank_record *rank = &record->ranks[event->rank];
    if (rank->first_time == 0)
        rank->first_time = time;
    rank->last_time = time;
    switch (event->kind) {
    case RK_EVENT_GROUP:
        return file_group(record, event);
    case RK_EVENT_POSTED: {
        rk_posted posted = {.entry = event->body,
                            .rank = event->rank,
                            .step = event->step,
                            .index = rank->ledger.count,
                            .start = time,
                            .splits = event->tail_size ? event->tail : NULL};
        return RK_PUSH(&rank->ledger, posted);
    }
    case RK_EVENT_COMPLETED: {
        rk_posted *posted = &rank->ledger.items[*(const int *)event->body];
        posted->ended = true;
        posted->end = time;
        return true;
    }
    case RK_EVENT_WAITING:
        rank->awaited = *(const rk_ticket *)event->body;
        return true;
    case RK_EVENT_ENTERED:
    case RK_EVENT_FAILED:
        return RK_PUSH(&rank->moments, (rk_moment){event->kind, event->step, .text = event->body});
    case RK_EVENT_LEFT:
        return RK_PUSH(&rank->moments, (rk_moment){event->kind, event->step,
                                                   .status = *(const rk_status *)event->body});
    case RK_EVENT_RECOVERED:
        return RK_PUSH(&rank->moments, (rk_moment){.kind = event->kind, .step = event->step});
    case RK_EVENT_TENSOR:
        return RK_PUSH(
            &record->observations,
            (rk_observation){event->body, event->tail, event->rank, event->step, rank->observed++});
    case RK_EVENT_RACE:
        rank->race = event->body;
        rank->race_step = event->step;
        return true;
    case RK_EVENT_STEP_END:
        rank->step = event->step + 1;
        return RK_PUSH(&rank->step_ends, event->body) && RK_PUSH(&rank->step_times, time);
    case RK_EVENT_FAILING:
        rank->step = event->step;
        rank->failure = event->body;
        return true;
    case RK_EVENT_EXIT:
        rank->step = event->step;
        rank->exit = event->body;
        return true;
    case RK_EVENT_FAULT: {
        const rk_fault_event *fault = event->body;
        record->fault = (rk_fault_record){fault->kind, event->rank, event->step, fault->point,
                                          .was_missed = fault->kind == RK_NO_FAULT};
        return true;
    }
    case RK_EVENT_STORED:
        return RK_PUSH(&rank->stored, (rk_stored_file){event->body, event->tail, event->step});
    case RK_EVENT_RESTORED:
        rank->step = record->first_step = event->step;
        return true;
    case RK_EVENT_SAMPLES:
        return RK_PUSH(
            &record->draws,
            (rk_draw_record){event->tail, (int)(event->tail_size / sizeof(int64_t)), event->step});
    default:
        return true;
    }
}

rk_status rk_record_add(rk_job_record *record, const rk_event *event, double time,
                        rk_error *error) {
    if (!is_sound(record, event))
        return rk_error_set(error, RK_INVALID, "an event of kind %d from rank %d is damaged",
                            event->kind, event->rank);
    return file_event(record, event, time) ? RK_OK : rk_error_no_memory(error);
}
