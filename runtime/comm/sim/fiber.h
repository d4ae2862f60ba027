// A function on a stack of its own, which can pause and be resumed.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct rk_fiber rk_fiber;

// NULL if there is no memory. The function starts at the first resume.
rk_fiber *rk_fiber_new(void (*function)(void *argument), void *argument, size_t extra_stack);
void rk_fiber_free(rk_fiber *fiber);

// Runs the fiber until it pauses or returns. False once it has returned.
bool rk_fiber_resume(rk_fiber *fiber);

// From inside the fiber: goes back to whoever resumed it.
void rk_fiber_pause(rk_fiber *fiber);
