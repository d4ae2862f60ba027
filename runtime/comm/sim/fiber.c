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
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

// Only the pages that get touched take memory. The guard turns an overflow into a crash.
enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 2 << 20, COPY_STEP = 256 };

typedef struct {
    const void *bottom;
    size_t size;
} stack_bounds;

struct rk_fiber_stack {
    char *mapping, *top;
    stack_bounds inside, outside;
    jmp_buf resumer;
};

struct rk_fiber {
    rk_fiber_stack *stack;
    void (*function)(void *argument);
    void *argument;
    char *copy; // of the stack's top `copied` bytes; NULL before the first pause
    size_t copied, capacity;
    bool returned;
    void *fake_stack; // the sanitizer's, while it is paused
    jmp_buf registers;
};

// The variables of a function that changes stacks must not lie on the sanitizer's fake stack.
#define UNINSTRUMENTED __attribute__((no_sanitize("address")))

UNINSTRUMENTED static void depart(void **fake_stack, stack_bounds to) {
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(fake_stack, to.bottom, to.size);
}

UNINSTRUMENTED static void arrive(void *fake_stack, stack_bounds *from) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &from->bottom, &from->size);
}

// makecontext passes only ints, so the fiber's address comes in two halves.
UNINSTRUMENTED static void start(int first_half, int second_half) {
    rk_fiber *fiber;
    memcpy(&fiber, (int[]){first_half, second_half}, sizeof(rk_fiber *));
    arrive(NULL, &fiber->stack->outside);
    fiber->function(fiber->argument);
    fiber->returned = true;
    depart(NULL, fiber->stack->outside);
    _longjmp(fiber->stack->resumer, 1);
}

// Only a fiber's start goes through setcontext, which costs a system call.
UNINSTRUMENTED static void enter(rk_fiber *fiber) {
    ucontext_t entry;
    getcontext(&entry);
    entry.uc_stack = (stack_t){.ss_sp = fiber->stack->mapping + GUARD_BYTES,
                               .ss_size = fiber->stack->inside.size};
    entry.uc_link = NULL;
    int halves[2] = {0};
    memcpy(halves, &fiber, sizeof(rk_fiber *));
    makecontext(&entry, (void (*)(void))start, 2, halves[0], halves[1]);
    setcontext(&entry);
}

// Copies the frames of all its callers, which lie above its own.
UNINSTRUMENTED __attribute__((noinline)) static bool copy_stack(rk_fiber *fiber) {
    const char *lowest = __builtin_frame_address(0);
    size_t size = fiber->stack->top - lowest;
    if (size > fiber->capacity) {
        char *larger = realloc(fiber->copy, size + COPY_STEP);
        if (!larger)
            return false;
        fiber->copy = larger;
        fiber->capacity = size + COPY_STEP;
    }
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(lowest, size);
    memcpy(fiber->copy, lowest, size);
    fiber->copied = size;
    return true;
}

UNINSTRUMENTED bool rk_fiber_pause(rk_fiber *fiber) {
    if (_setjmp(fiber->registers) == 0) {
        if (!copy_stack(fiber))
            return false;
        depart(&fiber->fake_stack, fiber->stack->outside);
        _longjmp(fiber->stack->resumer, 1);
    }
    arrive(fiber->fake_stack, &fiber->stack->outside);
    return true;
}

UNINSTRUMENTED bool rk_fiber_resume(rk_fiber *fiber) {
    rk_fiber_stack *stack = fiber->stack;
    void *fake_stack = NULL;
    if (fiber->copy)
        memcpy(stack->top - fiber->copied, fiber->copy, fiber->copied);
    depart(&fake_stack, stack->inside);
    if (_setjmp(stack->resumer) == 0) {
        if (!fiber->copy)
            enter(fiber);
        _longjmp(fiber->registers, 1);
    }
    arrive(fake_stack, &stack->inside);
    return !fiber->returned;
}

rk_fiber *rk_fiber_new(rk_fiber_stack *stack, void (*function)(void *argument), void *argument) {
    rk_fiber *fiber = malloc(sizeof *fiber);
    if (fiber)
        *fiber = (rk_fiber){.stack = stack, .function = function, .argument = argument};
    return fiber;
}

void rk_fiber_free(rk_fiber *fiber) {
    if (fiber)
        free(fiber->copy);
    free(fiber);
}

rk_fiber_stack *rk_fiber_stack_new(size_t extra_bytes) {
    size_t size = STACK_BYTES + extra_bytes;
    char *mapping = mmap(NULL, GUARD_BYTES + size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    rk_fiber_stack *stack =
        mprotect(mapping, GUARD_BYTES, PROT_NONE) == 0 ? malloc(sizeof *stack) : NULL;
    if (!stack) {
        munmap(mapping, GUARD_BYTES + size);
        return NULL;
    }
    madvise(mapping, GUARD_BYTES + size, MADV_NOHUGEPAGE); // or each job might clear 2 MiB
    *stack = (rk_fiber_stack){.mapping = mapping,
                              .top = mapping + GUARD_BYTES + size,
                              .inside = {mapping + GUARD_BYTES, size}};
    return stack;
}

void rk_fiber_stack_free(rk_fiber_stack *stack) {
    if (stack)
        munmap(stack->mapping, stack->top - stack->mapping);
    free(stack);
}

const void *rk_fiber_stack_bottom(const rk_fiber_stack *stack, size_t *bytes) {
    *bytes = stack->inside.size;
    return stack->inside.bottom;
}
