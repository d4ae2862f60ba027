// Fault injection. A rank's life is a sequence of points, which is the same on every backend and
// under every schedule. A fault strikes one rank at one of them. docs/failures.md is the manual.
#pragma once

#include "runtime/parallel/topology.h"

typedef enum {
    RK_AT_ANY_POINT,
    RK_AT_STEP,          // a step is about to begin
    RK_AT_COMMUNICATION, // the rank has posted a collective, or a batch of messages
    RK_AT_SAVE,          // a save has been planned, and nothing of it is written yet
    RK_AT_STORAGE,       // the rank has written or removed a file
    RK_AT_END,           // it has nothing left to do
} rk_fault_site;

typedef struct {
    rk_fault_kind kind;
    int rank; // or RK_ANY_RANK, for the seed to choose
    rk_fault_site site;
    int count; // the Nth point of that site, from 1; or 0, for the seed to choose any point
} rk_fault;

typedef struct {
    rk_fault_kind kind; // RK_NO_FAULT if the rank has come to its end before the fault's point
    int point;          // among all of the rank's, from 1; or then, how many the fault's site had
} rk_fault_event;

typedef struct rk_injector rk_injector;

typedef struct {
    rk_fault fault;
    uint64_t seed;
    int steps;        // that lie ahead, for the seed to choose among
    bool has_process; // whether the rank is a process of its own, which a kill really ends
} rk_injection;

// Every rank makes one, and it lasts until the scope closes. Fails with RK_UNSUPPORTED if the
// world has no such rank.
//
// A rank that is killed first waits for all that it has posted, so that how far its peers get is
// not left to chance. In a process of its own it then gets SIGKILL. Otherwise it fails with
// RK_ABORTED, after which its calls do nothing.
rk_injector *rk_injector_new(rk_context *ctx, rk_injection injection);

// Marks a point. Those of communication are marked already. The injector may be NULL.
void rk_fault_point(rk_context *ctx, rk_injector *injector, rk_fault_site site);

// The flag that a handler of SIGTERM would have set.
bool rk_was_signalled(const rk_injector *injector);

// Work of another thread of the rank, which goes on while a delay holds up the main one.
void rk_set_background_work(rk_injector *injector, void (*work)(rk_context *ctx, void *user),
                            void *user);
