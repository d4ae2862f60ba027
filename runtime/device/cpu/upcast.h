// Float32 copies of a kernel's half-precision operands. A kernel that adds many terms into its
// output works on these, so that it rounds to half precision only once.
#pragma once

#include "runtime/device/memory.h"

typedef struct {
    rk_view views[3]; // the output, and then the inputs
    rk_memory workspace;
    const rk_view *out; // the kernel's own
} rk_upcast_views;

// The views are contiguous, and `b` may be NULL. False, with the device's error set, if the host
// has no room.
bool rk_upcast_operands(rk_device *device, rk_upcast_views *wide, const rk_view *out,
                        const rk_view *a, const rk_view *b);

// Rounds the result into the kernel's own output, and frees the copies. Returns `status`.
rk_status rk_downcast_result(rk_upcast_views *wide, rk_status status);
