// The graph of which rank waits for which, and its cycles. The checks of a job's record and of a
// snapshot each work out the edges from their own evidence.
#pragma once

#include "harness/check/finding.h"

enum { RK_NOBODY = -1 };

// A graph is an array with one of these per rank, or per call where a rank can wait in several.
typedef struct {
    int waits_for;    // a rank, or RK_NOBODY
    int reached_from; // the start of the first walk to come here, plus one; 0 before any walk
} rk_wait_node;

// Follows the edges from `start`. Returns the rank at which they enter a cycle that no earlier walk
// has found, or RK_NOBODY. Walks from every rank take linear time in all.
int rk_walk_to_cycle(rk_wait_node *graph, int start);

// Adds what a rank waits in to the finding's message: " in all_reduce on group world".
typedef void rk_say_wait(rk_finding *finding, const void *user, int rank);

// Lists the cycle's ranks in the finding, from `start` on, and describes the first few waits.
void rk_describe_cycle(rk_finding *finding, const rk_wait_node *graph, int start,
                       rk_say_wait *say_wait, const void *user);

// The same in parts, for a cycle that may pass a rank twice. The first is true if the wait is among
// those that are described, and the caller then adds what the rank waits in.
bool rk_describe_wait(rk_finding *finding, int position, int rank, int next);
void rk_close_cycle(rk_finding *finding, int length);
