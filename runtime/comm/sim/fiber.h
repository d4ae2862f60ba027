// Functions that can pause and be resumed, and that take turns on one stack. A fiber that pauses
// copies away the part of the stack that it uses, and gets it back at the same addresses. So a
// fiber takes no mapping of its own and little memory, but nothing else may use a pointer to its
// local variables while it is paused.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct rk_fiber_stack rk_fiber_stack;
typedef struct rk_fiber rk_fiber;

// As large as a process's usually is, plus `extra_bytes`. NULL if there is no memory.
rk_fiber_stack *rk_fiber_stack_new(size_t extra_bytes);
void rk_fiber_stack_free(rk_fiber_stack *stack);

// Its lowest address, and its size.
const void *rk_fiber_stack_bottom(const rk_fiber_stack *stack, size_t *bytes);

// NULL if there is no memory. The function starts at the first resume.
rk_fiber *rk_fiber_new(rk_fiber_stack *stack, void (*function)(void *argument), void *argument);
void rk_fiber_free(rk_fiber *fiber);

// From outside all the stack's fibers: runs one until it pauses or returns. False once it has
// returned.
bool rk_fiber_resume(rk_fiber *fiber);

// From inside the fiber: goes back to whoever resumed it. If there is no memory for its copy, it
// returns false at once instead.
bool rk_fiber_pause(rk_fiber *fiber);
