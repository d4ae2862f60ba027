// Fibers that take turns on one stack.
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/comm/sim/fiber.h"
#include "runtime/tests/testing.h"

typedef struct {
    rk_fiber *fiber;
    int depth, sum;
} descent;

// Pauses on its way down and again on its way up, with a value that only its frame holds.
static int descend(descent *self, int depth) {
    volatile int frame[64] = {[63] = self->depth * depth};
    rk_fiber_pause(self->fiber);
    int below = depth < self->depth ? descend(self, depth + 1) : 0;
    rk_fiber_pause(self->fiber);
    return frame[63] + below;
}

static void run_descent(void *argument) {
    descent *self = argument;
    self->sum = descend(self, 0);
}

static void each_fiber_gets_its_own_frames_back(void **state) {
    (void)state;
    rk_fiber_stack *stack = rk_fiber_stack_new(0);
    descent all[] = {{.depth = 30}, {.depth = 2}, {.depth = 11}};
    bool has_ended[RK_LENGTH(all)] = {false};
    for (int i = 0; i < RK_LENGTH(all); i++)
        all[i].fiber = rk_fiber_new(stack, run_descent, &all[i]);
    while (!has_ended[0])
        for (int i = 0; i < RK_LENGTH(all); i++)
            has_ended[i] = has_ended[i] || !rk_fiber_resume(all[i].fiber);
    for (int i = 0; i < RK_LENGTH(all); i++) {
        int depth = all[i].depth;
        assert_int_equal(all[i].sum, depth * depth * (depth + 1) / 2);
        rk_fiber_free(all[i].fiber);
    }
    rk_fiber_stack_free(stack);
}

// Takes a kibibyte of stack at each level.
static int recurse(int levels) {
    volatile char frame[1024] = {1};
    return levels == 0 ? 0 : recurse(levels - 1) + frame[0];
}

static void run_recursion(void *levels) {
    recurse(*(int *)levels);
}

// The wait status of a process that does so in a fiber.
static int status_after_recursing(int levels) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        _exit(rk_fiber_resume(rk_fiber_new(rk_fiber_stack_new(0), run_recursion, &levels)));
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status;
}

// The second depth would end within the guard, so without one it would do no harm.
static void an_overflow_of_the_stack_is_a_crash(void **state) {
    (void)state;
    assert_int_equal(status_after_recursing(4000), 0);
    int status = status_after_recursing(9000);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fiber_gets_its_own_frames_back),
        cmocka_unit_test(an_overflow_of_the_stack_is_a_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
