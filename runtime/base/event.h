// What a rank tells the outside as it runs. Bodies hold no pointers, so that events can cross from
// one process to another as bytes.
#pragma once

#include <stddef.h>

typedef enum {
    //                     body               tail
    RK_EVENT_RUNNING,   // -                  -             the rank has the processor
    RK_EVENT_GROUP,     // rk_group_event     int members[]
    RK_EVENT_POSTED,    // rk_ledger_entry    rk_splits     if it is an all-to-all
    RK_EVENT_COMPLETED, // int                -             the index of a ledger entry
    RK_EVENT_WAITING,   // rk_ticket          -             a wait has grown long
    RK_EVENT_ENTERED,   // text               -             a model's forward began
    RK_EVENT_LEFT,      // rk_status          -             and ended
    RK_EVENT_FAILED,    // text               -
    RK_EVENT_RECOVERED, // -                  -
    RK_EVENT_TENSOR,    // rk_tensor_event    its values
    RK_EVENT_RACE,      // rk_race_event      -
    RK_EVENT_STEP_END,  // rk_memory_event    -
    RK_EVENT_FAILING,   // rk_exit_event      -             it will end with this failure
    RK_EVENT_EXIT,      // rk_exit_event      -
    RK_EVENT_FAULT,     // rk_fault_event     -             an injected one strikes the rank
    RK_EVENT_STORED,    // rk_storage_event   the file
    RK_EVENT_RESTORED,  // -                  -             it goes on from a checkpoint
    RK_EVENT_SAMPLES,   // -                  int64_t[]     those that it trains on in this step
    RK_EVENT_KINDS
} rk_event_kind;

typedef struct {
    rk_event_kind kind;
    int rank, step;
    const void *body, *tail; // borrowed for the call
    size_t body_size, tail_size;
} rk_event;

// Receives the events of a job's ranks, one at a time. Zeroed, it drops them.
typedef struct {
    void (*record)(void *self, const rk_event *event);
    void *self;
} rk_recorder;
