// A rank's exchange with its two neighbours in a ring: first the headers, then the tensors.
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/parallel/pipeline/header.h"

// Activations go to the next rank, and gradients to the previous one. In a ring of two those are
// one peer, and only the order tells its messages apart: both ends list activations first.
typedef enum {
    RK_SEND_NEXT,
    RK_RECEIVE_PREVIOUS,
    RK_SEND_PREVIOUS,
    RK_RECEIVE_NEXT,
    RK_LANES
} rk_lane;

typedef struct {
    int64_t transfers; // so far
    rk_header header;  // the latest that a receiving lane got
} rk_lane_history;

typedef struct {
    // Whether a header goes ahead of a lane's transfer, given the number before it. Without one,
    // the receiver expects what it got last time.
    bool (*needs_header)(int64_t earlier_transfers);
    // Queues the requests that have a tensor, and returns a ticket that covers them all.
    rk_ticket (*post)(rk_context *ctx, const rk_request lanes[RK_LANES]);
} rk_exchange_steps;

// The default `post`: one batch, in the order given.
rk_ticket rk_post_lanes(rk_context *ctx, const rk_request lanes[RK_LANES]);

typedef struct {
    bool due[RK_LANES];
    rk_tensor *tensors[RK_LANES]; // on a lane that is due, NULL is an absent gradient
} rk_exchange;

// Waits for the headers, gives each receiving lane a new tensor, and posts the transfers.
rk_ticket rk_start_exchange(rk_context *ctx, rk_group *ring, rk_lane_history history[RK_LANES],
                            const rk_exchange_steps *steps, rk_exchange *exchange);
