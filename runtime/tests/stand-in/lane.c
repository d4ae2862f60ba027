#include "runtime/tests/stand-in/lane.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "runtime/tests/stand-in/report.h"

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer's names, which are null without it
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *bottom,
                                                          size_t size);
__attribute__((weak)) void
__sanitizer_finish_switch_fiber(void *fake_stack, const void **old_bottom, size_t *old_size);
// NOLINTEND(bugprone-reserved-identifier)

enum { STACK_BYTES = 1 << 17, GUARD_BYTES = 1 << 16, CACHE_LINE = 64 };

typedef struct {
    void *registers[5]; // as __builtin_setjmp wants them
    const void *stack;
    size_t stack_bytes;
    bool has_run; // whether `registers` has been filled in
} side;

static struct {
    side all[RK_LANES], outside;
    side *running;
    bool paused; // why the latest lane came back
    void (*function)(const void *argument);
    const void *argument;
    ucontext_t first_entry;
} lanes;

// Uninstrumented, or AddressSanitizer would clear the stack's redzones before each jump.
#define CHANGES_STACK __attribute__((noinline, no_sanitize("address", "undefined")))

CHANGES_STACK static void jump(side *to) {
    if (to->has_run)
        __builtin_longjmp(to->registers, 1);
    setcontext(&lanes.first_entry);
}

static void arrive(void *fake_stack, side *from) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &from->stack, &from->stack_bytes);
}

CHANGES_STACK static void cross(side *from, side *to) {
    void *fake_stack = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
    from->has_run = true;
    if (!__builtin_setjmp(from->registers))
        jump(to);
    arrive(fake_stack, to);
}

static void serve(void) {
    arrive(NULL, &lanes.outside);
    for (;;) {
        lanes.function(lanes.argument);
        lanes.paused = false;
        cross(lanes.running, &lanes.outside);
    }
}

static void create(int index) {
    char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, GUARD_BYTES, PROT_NONE) != 0)
        rk_violation("cannot map a stack for a kernel's thread");
    // Stacks of unequal length keep the lanes' frames out of each other's cache sets.
    size_t bytes = STACK_BYTES - (size_t)(index * 5 % 512) * CACHE_LINE;
    lanes.all[index] = (side){.stack = mapping + GUARD_BYTES, .stack_bytes = bytes};
    getcontext(&lanes.first_entry);
    lanes.first_entry.uc_stack = (stack_t){.ss_sp = mapping + GUARD_BYTES, .ss_size = bytes};
    makecontext(&lanes.first_entry, serve, 0);
}

bool rk_lane_start(int index, void (*function)(const void *argument), const void *argument) {
    if (!lanes.all[index].stack)
        create(index);
    lanes.function = function;
    lanes.argument = argument;
    return rk_lane_resume(index);
}

bool rk_lane_resume(int index) {
    lanes.running = &lanes.all[index];
    cross(&lanes.outside, lanes.running);
    lanes.running = NULL;
    return lanes.paused;
}

bool rk_lane_pause(void) {
    if (!lanes.running)
        return false;
    lanes.paused = true;
    cross(lanes.running, &lanes.outside);
    return true;
}
