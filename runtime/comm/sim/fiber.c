// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "runtime/comm/sim/fiber.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

// AddressSanitizer has to be told of each change of stack. The symbols are null without it.
// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *bottom,
                                                          size_t size);
__attribute__((weak)) void
__sanitizer_finish_switch_fiber(void *fake_stack, const void **old_bottom, size_t *old_size);
// NOLINTEND(bugprone-reserved-identifier)

// Only the pages that get touched take memory. The guard turns an overflow into a crash.
enum { STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 16 };

typedef struct {
    jmp_buf registers;
    const void *stack;
    size_t stack_size;
} fiber_side;

struct rk_fiber {
    fiber_side inside, outside;
    void (*function)(void *argument);
    void *argument;
    char *mapping;
    bool started, returned;
};

static void arrive(void *fake_stack, fiber_side *from) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &from->stack, &from->stack_size);
}

// Only a fiber's start, at `entry`, goes through setcontext, which costs a system call.
// Uninstrumented, or its variables could lie on the sanitizer's own stack for the fiber, which goes
// when that ends.
__attribute__((no_sanitize("address"))) static void cross(fiber_side *from, fiber_side *to,
                                                          const ucontext_t *entry, bool for_good) {
    void *fake_stack = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(for_good ? NULL : &fake_stack, to->stack, to->stack_size);
    if (_setjmp(from->registers) == 0) {
        if (entry)
            setcontext(entry);
        _longjmp(to->registers, 1);
    }
    arrive(fake_stack, to);
}

// makecontext passes only ints, so the fiber's address comes in two halves.
static void start(int first_half, int second_half) {
    rk_fiber *fiber;
    memcpy(&fiber, (int[]){first_half, second_half}, sizeof(rk_fiber *));
    arrive(NULL, &fiber->outside);
    fiber->function(fiber->argument);
    fiber->returned = true;
    cross(&fiber->inside, &fiber->outside, NULL, true);
}

static void enter(rk_fiber *fiber) {
    ucontext_t entry;
    getcontext(&entry);
    entry.uc_stack =
        (stack_t){.ss_sp = fiber->mapping + GUARD_BYTES, .ss_size = fiber->inside.stack_size};
    entry.uc_link = NULL;
    int halves[2] = {0};
    memcpy(halves, &fiber, sizeof(rk_fiber *));
    makecontext(&entry, (void (*)(void))start, 2, halves[0], halves[1]);
    fiber->started = true;
    cross(&fiber->outside, &fiber->inside, &entry, false);
}

rk_fiber *rk_fiber_new(void (*function)(void *argument), void *argument, size_t extra_stack) {
    rk_fiber *fiber = calloc(1, sizeof *fiber);
    if (!fiber)
        return NULL;
    fiber->function = function;
    fiber->argument = argument;
    fiber->inside.stack_size = STACK_BYTES + extra_stack;
    fiber->mapping = mmap(NULL, GUARD_BYTES + fiber->inside.stack_size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (fiber->mapping == MAP_FAILED || mprotect(fiber->mapping, GUARD_BYTES, PROT_NONE) != 0) {
        rk_fiber_free(fiber);
        return NULL;
    }
    fiber->inside.stack = fiber->mapping + GUARD_BYTES;
    return fiber;
}

void rk_fiber_free(rk_fiber *fiber) {
    if (fiber && fiber->mapping != MAP_FAILED)
        munmap(fiber->mapping, GUARD_BYTES + fiber->inside.stack_size);
    free(fiber);
}

bool rk_fiber_resume(rk_fiber *fiber) {
    if (fiber->started)
        cross(&fiber->outside, &fiber->inside, NULL, false);
    else
        enter(fiber);
    return !fiber->returned;
}

void rk_fiber_pause(rk_fiber *fiber) {
    cross(&fiber->inside, &fiber->outside, NULL, false);
}
