#include "harness/launch/journal.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/base/clock.h"
#include "runtime/base/random.h"

typedef struct {
    int16_t pass, kind;
    int rank, step;
    uint32_t body_size; // the body and the tail follow, each padded
    size_t tail_size;
    double time;
} frame;

// A frame of this `body_size` has the body and the tail of the frame at offset `tail_size`.
#define REPEAT UINT32_MAX

enum { SMALLEST_REPEAT = 64, RECENT_BITS = 16 };

typedef struct {
    atomic_size_t used; // set after a frame is whole, so that a kill never leaves half of one
    int pass, running_rank;
    unsigned kinds;
    bool overflowed;
    atomic_bool keeps_own_time;
    _Atomic double untimed_seconds;
    rk_interruption interruption;
    rk_severity severity;
    char abandoned[RK_MESSAGE_SIZE];
    _Alignas(frame) char frames[];
} shared_page;

typedef struct {
    const frame *head;
    uint64_t pass; // the writer's count of passes when it wrote the frame
} recent_frame;

// Each process has its own, out of reach of a worker that writes wild.
struct rk_journal {
    shared_page *shared;
    size_t capacity;

    // The writer's, for the pass under way.
    size_t pass_start; // the offset of its first frame
    double time;       // of its latest event
    bool folds_repeats;
    uint64_t passes;                       // that it has begun, over all its tasks
    recent_frame recent[1 << RECENT_BITS]; // by the hash of their steps and bodies
};

static size_t padded(size_t size) {
    return (size + _Alignof(frame) - 1) / _Alignof(frame) * _Alignof(frame);
}

rk_status rk_journal_open(rk_journal **journal, size_t capacity, rk_error *error) {
    *journal = calloc(1, sizeof **journal);
    if (!*journal)
        return rk_error_no_memory(error);
    (*journal)->capacity = capacity;
    (*journal)->shared = mmap(NULL, sizeof(shared_page) + capacity, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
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

// Where `size` more bytes go, or NULL. Nothing follows a gap.
static void *make_room(rk_journal *journal, size_t size) {
    shared_page *shared = journal->shared;
    if (size > journal->capacity - shared->used)
        shared->overflowed = true;
    return shared->overflowed ? NULL : shared->frames + shared->used;
}

static void publish(rk_journal *journal, size_t size) {
    atomic_store_explicit(&journal->shared->used, journal->shared->used + size,
                          memory_order_release);
}

static const char *tail_of(const frame *head) {
    return (const char *)(head + 1) + padded(head->body_size);
}

static recent_frame *recent_frame_like(rk_journal *journal, const rk_event *event) {
    uint64_t hash = event->step;
    for (size_t at = 0; at + sizeof hash <= event->body_size; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)event->body + at, sizeof word);
        hash = 31 * hash + word;
    }
    return &journal->recent[rk_random_bits(hash, 0) >> (64 - RECENT_BITS)];
}

static bool holds(const frame *head, const rk_event *event) {
    return head->body_size == event->body_size && head->tail_size == event->tail_size &&
           memcmp(head + 1, event->body, event->body_size) == 0 &&
           (!event->tail_size || memcmp(tail_of(head), event->tail, event->tail_size) == 0);
}

static void append(void *self, const rk_event *event) {
    rk_journal *journal = self;
    shared_page *shared = journal->shared;
    if (event->kind == RK_EVENT_RUNNING)
        shared->running_rank = event->rank;
    if (event->kind == RK_EVENT_RUNNING || !(shared->kinds & RK_EVENT_BIT(event->kind)))
        return;
    recent_frame *recent = journal->folds_repeats && event->body_size >= SMALLEST_REPEAT
                               ? recent_frame_like(journal, event)
                               : NULL;
    bool repeats = recent && recent->pass == journal->passes && holds(recent->head, event);
    size_t size =
        sizeof(frame) + (repeats ? 0 : padded(event->body_size) + padded(event->tail_size));
    frame *head = make_room(journal, size);
    if (!head)
        return;
    if (event->kind != RK_EVENT_TENSOR) // most events are these, and no timeline shows them
        journal->time = rk_now();
    *head = (frame){.pass = (int16_t)shared->pass,
                    .kind = (int16_t)event->kind,
                    .rank = event->rank,
                    .step = event->step,
                    .body_size = (uint32_t)event->body_size,
                    .tail_size = event->tail_size,
                    .time = journal->time};
    if (repeats) {
        head->body_size = REPEAT;
        head->tail_size = (const char *)recent->head - shared->frames;
    } else {
        if (event->body_size)
            memcpy(head + 1, event->body, event->body_size);
        if (event->tail_size)
            memcpy((char *)tail_of(head), event->tail, event->tail_size);
        if (recent)
            *recent = (recent_frame){head, journal->passes};
    }
    publish(journal, size);
}

rk_recorder rk_journal_begin(rk_journal *journal, int pass, unsigned kinds) {
    journal->shared->pass = pass;
    journal->shared->running_rank = 0;
    journal->shared->kinds = kinds;
    journal->pass_start = journal->shared->used;
    journal->time = rk_now();
    journal->folds_repeats = false;
    journal->passes++;
    return (rk_recorder){append, journal};
}

void rk_journal_fold_repeats(rk_journal *journal) {
    journal->folds_repeats = true;
}

void rk_journal_abandon(rk_journal *journal, const rk_error *error, rk_severity severity) {
    journal->shared->severity = severity;
    rk_text_copy(journal->shared->abandoned, sizeof journal->shared->abandoned, error->message);
}

static rk_status damaged(rk_error *error) {
    return rk_error_set(error, RK_SYSTEM, "the worker overwrote its own record");
}

static rk_status say_why_abandoned(const shared_page *shared, rk_error *error) {
    return rk_error_set(error, RK_SYSTEM, "%.*s", (int)sizeof shared->abandoned, shared->abandoned);
}

bool rk_journal_ends_the_worker(const rk_journal *journal) {
    return journal->shared->severity == RK_ENDS_THE_WORKER;
}

rk_status rk_journal_check_run(const rk_journal *journal, rk_error *error) {
    return journal->shared->severity == RK_ENDS_THE_RUN ? say_why_abandoned(journal->shared, error)
                                                        : RK_OK;
}

// The size of the frame at this offset, or 0 if it is damaged.
static size_t frame_size(const shared_page *shared, size_t offset) {
    const frame *head = (const frame *)(shared->frames + offset);
    size_t room = shared->used - offset;
    if (room >= sizeof *head && head->body_size == REPEAT)
        return sizeof *head;
    if (room < sizeof *head || head->body_size > room || head->tail_size > room)
        return 0;
    size_t size = sizeof *head + padded(head->body_size) + padded(head->tail_size);
    return size <= room ? size : 0;
}

// The frame that has the body and the tail of the sound one at this offset. NULL if it is damaged.
static const frame *original_of(const shared_page *shared, size_t offset) {
    const frame *head = (const frame *)(shared->frames + offset);
    if (head->body_size != REPEAT)
        return head;
    if (head->tail_size >= offset || head->tail_size % _Alignof(frame) != 0 ||
        frame_size(shared, head->tail_size) <= sizeof *head)
        return NULL;
    return (const frame *)(shared->frames + head->tail_size);
}

// `records` are those of the passes from `first_pass` on. Earlier passes are passed over.
static rk_status read_frames(const shared_page *shared, rk_job_record *const *records,
                             int first_pass, int passes, rk_error *error) {
    for (size_t at = 0, size = 0; at < shared->used; at += size) {
        const frame *head = (const frame *)(shared->frames + at);
        size = frame_size(shared, at);
        const frame *original = size ? original_of(shared, at) : NULL;
        if (!original || head->pass < 0 || head->pass >= passes)
            return damaged(error);
        rk_event event = {head->kind,        head->rank,          head->step,         original + 1,
                          tail_of(original), original->body_size, original->tail_size};
        if (head->pass >= first_pass &&
            rk_record_add(records[head->pass - first_pass], &event, head->time, error) != RK_OK)
            return error->status;
    }
    return RK_OK;
}

rk_status rk_journal_read(const rk_journal *journal, rk_job_record *const *records, int passes,
                          rk_interruption interruption, rk_error *error) {
    const shared_page *shared = journal->shared;
    if (interruption.how != RK_RAN_TO_THE_END && shared->keeps_own_time)
        return rk_error_set(error, RK_SYSTEM, "the worker that coordinated the ranks %s",
                            interruption.how == RK_DIED ? "died" : "got stuck");
    interruption.rank = shared->running_rank;
    if (interruption.how == RK_RAN_TO_THE_END)
        interruption = shared->interruption;
    if (shared->used > journal->capacity || shared->pass < 0 || shared->pass >= passes ||
        interruption.rank < 0 || interruption.rank >= records[shared->pass]->world_size)
        return damaged(error);
    if (shared->abandoned[0])
        return say_why_abandoned(shared, error);
    if (shared->overflowed && interruption.how == RK_RAN_TO_THE_END)
        return rk_error_set(error, RK_SYSTEM,
                            "the ranks recorded more than the %s that there is room for",
                            rk_bytes_label((int64_t)journal->capacity).text);
    records[shared->pass]->interruption = interruption;
    return read_frames(shared, records, 0, passes, error);
}

rk_status rk_journal_read_current(const rk_journal *journal, rk_job_record *record,
                                  rk_error *error) {
    return read_frames(journal->shared, &record, journal->shared->pass, journal->shared->pass + 1,
                       error);
}

int rk_journal_pass(const rk_journal *journal) {
    return journal->shared->pass;
}

bool rk_journal_ended_with(const rk_journal *journal, rk_event_kind kind) {
    const shared_page *shared = journal->shared;
    if (shared->abandoned[0] || shared->overflowed || shared->used > journal->capacity ||
        shared->interruption.how != RK_RAN_TO_THE_END)
        return false;
    for (size_t at = journal->pass_start, size = 0;
         at < shared->used && (size = frame_size(shared, at)); at += size)
        if (((const frame *)(shared->frames + at))->kind == (int16_t)kind)
            return true;
    return false;
}

size_t rk_journal_capacity(const rk_journal *journal) {
    return journal->capacity;
}

const void *rk_journal_frames_from(const rk_journal *journal, size_t first, size_t *size) {
    size_t used = journal->shared->used;
    *size = used > first && used <= journal->capacity ? used - first : 0;
    return journal->shared->frames + first;
}

void rk_journal_add_frames(rk_journal *journal, const void *frames, size_t size) {
    void *room = make_room(journal, size);
    if (room) {
        memcpy(room, frames, size);
        publish(journal, size);
    }
}

bool rk_journal_has_overflowed(const rk_journal *journal) {
    return journal->shared->overflowed;
}

void rk_journal_mark_overflow(rk_journal *journal) {
    journal->shared->overflowed = true;
}

void rk_journal_keep_own_time(rk_journal *journal) {
    journal->shared->keeps_own_time = true;
}

bool rk_journal_keeps_own_time(const rk_journal *journal) {
    return journal->shared->keeps_own_time;
}

void rk_journal_interrupt(rk_journal *journal, rk_interruption interruption) {
    journal->shared->interruption = interruption;
}

void rk_journal_add_untimed_seconds(rk_journal *journal, double seconds) {
    journal->shared->untimed_seconds =
        journal->shared->untimed_seconds + seconds; // it has one writer
}

double rk_journal_untimed_seconds(const rk_journal *journal) {
    return journal->shared->untimed_seconds;
}
