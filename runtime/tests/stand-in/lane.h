// Lanes are stacks on which a kernel's threads can pause. Unlike fibers, they are reused, and
// change stacks without a system call.
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

enum { RK_LANES = 1024 };

// Each runs the lane until it pauses, and then returns true, or until its function returns.
bool rk_lane_start(int index, void (*function)(const void *argument), const void *argument);
bool rk_lane_resume(int index);

// Goes back to whoever ran this lane. False, at once, if the caller is not on a lane.
bool rk_lane_pause(void);

#pragma GCC visibility pop
