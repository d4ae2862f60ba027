// Communicating what is no tensor: counters, options, names.
#pragma once

#include "runtime/comm/comm.h"

// Gives every member the root's host memory. It travels through a tensor on the device.
#define rk_broadcast_bytes(ctx, ...) rk_broadcast_bytes_at(ctx, __VA_ARGS__, RK_HERE)
rk_status rk_broadcast_bytes_at(rk_context *ctx, rk_group *group, void *bytes, size_t size,
                                int root, rk_location where);
