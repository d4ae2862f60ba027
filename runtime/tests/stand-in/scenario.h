// What the stand-in's own tests share. The stand-in reads its controls once and aborts at a
// violation, so each test's body runs in new processes, and the test asserts on how they end.
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <nccl.h>

#include "runtime/tests/stand-in/counts.h"

enum { SCENARIO_PROCESSES = 4, SCENARIO_SECONDS = 60, SCENARIO_IDS = 2 };

// With neither `violation` nor `dies_of`, every process must end well.
typedef struct {
    int processes;         // 1 unless given
    const char *violation; // part of the line with which some process must abort
    int dies_of;           // the signal that must end some process
    const char *controls[2][2];
} scenario;

typedef struct {
    int rank, size;
    ncclUniqueId ids[SCENARIO_IDS];
} actor;

// SCENARIO(name, .processes = 2) { ... } defines a cmocka test. Its body is given `self`.
#define SCENARIO(name, ...)                                                                        \
    static void name##_body(const actor *self);                                                    \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        play((scenario){__VA_ARGS__}, name##_body);                                                \
    }                                                                                              \
    static void name##_body(const actor *self __attribute__((unused)))

#define CHECK(condition) ((condition) ? (void)0 : fail_check(#condition, __FILE__, __LINE__))
#define OK(call) CHECK((call) == 0)

static inline _Noreturn void fail_check(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    _exit(1);
}

static inline _Noreturn void act(const scenario *s, void (*body)(const actor *), const actor *self,
                                 int output) {
    static const char *const inherited[] = {"CUDA_VISIBLE_DEVICES",   "RANKLE_STAND_IN_GPUS",
                                            "RANKLE_STAND_IN_MEMORY", "RANKLE_STAND_IN_SKIP_WAIT",
                                            "RANKLE_STAND_IN_FAULT",  "RANKLE_STAND_IN_LOG"};
    for (size_t i = 0; i < sizeof inherited / sizeof *inherited; i++)
        unsetenv(inherited[i]);
    for (int i = 0; i < 2 && s->controls[i][0]; i++)
        setenv(s->controls[i][0], s->controls[i][1], 1);
    dup2(output, STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGSEGV, SIG_DFL); // cmocka's handler would carry on with the next test
    alarm(SCENARIO_SECONDS);
    body(self);
    _exit(0);
}

// The wait status of the first process to end badly, or 0. The others are then killed.
static inline int reap(pid_t *children, int count) {
    int first_bad = 0;
    for (int left = count; left > 0; left--) {
        int status = 0;
        pid_t ended = wait(&status);
        first_bad = first_bad ? first_bad : status;
        for (int i = 0; i < count; i++)
            if (children[i] == ended)
                children[i] = 0;
            else if (children[i] && first_bad)
                kill(children[i], SIGKILL);
    }
    return first_bad;
}

static inline void play(scenario s, void (*body)(const actor *)) {
    actor self = {.size = s.processes ? s.processes : 1};
    for (int i = 0; i < SCENARIO_IDS; i++)
        assert_int_equal(ncclGetUniqueId(&self.ids[i]), ncclSuccess);
    char folder[] = "/tmp/rankle-test-XXXXXX", text[4096] = "";
    assert_non_null(mkdtemp(folder));
    int output = memfd_create("stderr", 0);
    pid_t children[SCENARIO_PROCESSES] = {0};
    for (; self.rank < self.size; self.rank++) {
        children[self.rank] = fork();
        assert_true(children[self.rank] >= 0);
        if (children[self.rank] == 0) {
            setenv("TMPDIR", folder, 1);
            act(&s, body, &self, output);
        }
    }
    int status = reap(children, self.size);
    assert_true(pread(output, text, sizeof text - 1, 0) >= 0);
    close(output);

    int expected = s.violation ? SIGABRT : s.dies_of;
    if (expected ? !WIFSIGNALED(status) || WTERMSIG(status) != expected : status != 0)
        fail_msg("wait status %#x after: %s", (unsigned)status, text);
    if (s.violation && (strncmp(text, "stand-in: ", 10) != 0 || !strstr(text, s.violation)))
        fail_msg("the wrong violation: %s", text);
    // A board's file outlives only a process that died before its peers had joined.
    for (int i = 0; expected && i < SCENARIO_IDS; i++) {
        snprintf(text, sizeof text, "%s/%s", folder, self.ids[i].internal);
        unlink(text);
    }
    assert_int_equal(rmdir(folder), 0);
}

// The rest is for bodies, and works on the current GPU.

static inline cudaStream_t new_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline cudaEvent_t new_event(void) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

static inline cudaEvent_t recorded_on(cudaStream_t stream) {
    cudaEvent_t event = new_event();
    OK(cudaEventRecord(event, stream));
    return event;
}

static inline void finish(cudaStream_t stream) {
    cudaEvent_t event = recorded_on(stream);
    OK(cudaEventSynchronize(event));
    OK(cudaEventDestroy(event));
}

static inline void *on_device(size_t bytes) {
    void *address = NULL;
    OK(cudaMalloc(&address, bytes));
    return address;
}

static inline void *pinned(size_t bytes) {
    void *address = NULL;
    OK(cudaMallocHost(&address, bytes));
    return address;
}

// UPLOAD(float, 1, 2) is device memory that already holds those values.
#define UPLOAD(type, ...) ((type *)upload((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))
static inline void *upload(const void *values, size_t bytes) {
    void *device = on_device(bytes), *staged = pinned(bytes);
    memcpy(staged, values, bytes);
    cudaStream_t stream = new_stream();
    OK(cudaMemcpyAsync(device, staged, bytes, cudaMemcpyHostToDevice, stream));
    finish(stream);
    return device;
}

// A pinned copy of device memory, as it is after the stream's work.
static inline void *download(const void *device, size_t bytes, cudaStream_t stream) {
    void *host = pinned(bytes);
    OK(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
    finish(stream);
    return host;
}

// Whether device memory has exactly these values after the stream's work.
#define HOLDS(device, stream, type, ...)                                                           \
    holds(device, stream, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
static inline bool holds(const void *device, cudaStream_t stream, const void *values,
                         size_t bytes) {
    return memcmp(download(device, bytes, stream), values, bytes) == 0;
}
