#include "harness/launch/journal.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/base/clock.h"

typedef struct {
    int pass, kind, rank, step;
    double time;
    size_t body_size, tail_size; // the body and the tail follow, each padded
} frame;

typedef struct {
    atomic_size_t used; // set after a frame is whole, so that a kill never leaves half of one
    int pass, running_rank;
    unsigned kinds;
    bool overflowed;
    char abandoned[RK_MESSAGE_SIZE];
    _Alignas(frame) char frames[];
} shared_page;

// These two stay private, out of reach of a worker that writes wild.
struct rk_journal {
    shared_page *shared;
    size_t capacity;
};

static size_t padded(size_t size) {
    return (size + _Alignof(frame) - 1) / _Alignof(frame) * _Alignof(frame);
}

rk_status rk_journal_open(rk_journal **journal, size_t capacity, rk_error *error) {
    *journal = malloc(sizeof **journal);
    if (!*journal)
        return rk_error_no_memory(error);
    **journal = (rk_journal){
        .capacity = capacity,
        .shared = mmap(NULL, sizeof(shared_page) + capacity, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
    };
    if ((*journal)->shared != MAP_FAILED)
        return RK_OK;
    rk_error_set(error, RK_SYSTEM, "cannot map %s for a worker's events: %s",
                 rk_bytes_label((int64_t)capacity).text, strerror(errno));
    free(*journal);
    *journal = NULL;
    return RK_SYSTEM;
}

void rk_journal_close(rk_journal *journal) {
    if (journal)
        munmap(journal->shared, sizeof(shared_page) + journal->capacity);
    free(journal);
}

void rk_journal_clear(rk_journal *journal) {
    memset(journal->shared, 0, sizeof(shared_page));
}

static void append(void *self, const rk_event *event) {
    rk_journal *journal = self;
    shared_page *shared = journal->shared;
    if (event->kind == RK_EVENT_RUNNING)
        shared->running_rank = event->rank;
    if (event->kind == RK_EVENT_RUNNING || !(shared->kinds & RK_EVENT_BIT(event->kind)))
        return;
    size_t used = shared->used;
    size_t size = sizeof(frame) + padded(event->body_size) + padded(event->tail_size);
    if (size > journal->capacity - used)
        shared->overflowed = true;
    if (shared->overflowed)
        return;
    frame *head = (frame *)(shared->frames + used);
    *head = (frame){shared->pass, event->kind,      event->rank,     event->step,
                    rk_now(),     event->body_size, event->tail_size};
    if (event->body_size)
        memcpy(head + 1, event->body, event->body_size);
    if (event->tail_size)
        memcpy((char *)(head + 1) + padded(event->body_size), event->tail, event->tail_size);
    atomic_store_explicit(&shared->used, used + size, memory_order_release);
}

rk_recorder rk_journal_begin(rk_journal *journal, int pass, unsigned kinds) {
    journal->shared->pass = pass;
    journal->shared->running_rank = 0;
    journal->shared->kinds = kinds;
    return (rk_recorder){append, journal};
}

void rk_journal_abandon(rk_journal *journal, const rk_error *error) {
    rk_text_copy(journal->shared->abandoned, sizeof journal->shared->abandoned, error->message);
}

static rk_status damaged(rk_error *error) {
    return rk_error_set(error, RK_SYSTEM, "the worker overwrote its own record");
}

static rk_status read_frames(const char *at, const char *end, rk_job_record *const *records,
                             int passes, rk_error *error) {
    while (at < end) {
        const frame *head = (const frame *)at;
        size_t room = end - at;
        if (room < sizeof *head || head->body_size > room || head->tail_size > room ||
            sizeof *head + padded(head->body_size) + padded(head->tail_size) > room ||
            head->pass < 0 || head->pass >= passes)
            return damaged(error);
        const char *tail = (const char *)(head + 1) + padded(head->body_size);
        rk_event event = {head->kind, head->rank,      head->step,     head + 1,
                          tail,       head->body_size, head->tail_size};
        if (rk_record_add(records[head->pass], &event, head->time, error) != RK_OK)
            return error->status;
        at = tail + padded(head->tail_size);
    }
    return RK_OK;
}

rk_status rk_journal_read(const rk_journal *journal, rk_job_record *const *records, int passes,
                          rk_interruption interruption, rk_error *error) {
    const shared_page *shared = journal->shared;
    if (shared->used > journal->capacity || shared->pass < 0 || shared->pass >= passes ||
        shared->running_rank < 0 || shared->running_rank >= records[shared->pass]->world_size)
        return damaged(error);
    if (shared->abandoned[0])
        return rk_error_set(error, RK_SYSTEM, "%.*s", (int)sizeof shared->abandoned,
                            shared->abandoned);
    if (shared->overflowed && interruption.how == RK_RAN_TO_THE_END)
        return rk_error_set(error, RK_SYSTEM,
                            "the ranks recorded more than the %s that there is room for",
                            rk_bytes_label((int64_t)journal->capacity).text);
    interruption.rank = shared->running_rank;
    records[shared->pass]->interruption = interruption;
    return read_frames(shared->frames, shared->frames + shared->used, records, passes, error);
}
