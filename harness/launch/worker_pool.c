#include "harness/launch/worker_pool.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"

enum { IDLE = -1, TICK_MILLISECONDS = 20, CLEAN_UP_MILLISECONDS = 10000 };

// For a worker that keeps its own time: more than the longest that a launch may take.
enum { BACKSTOP_SECONDS = 1200 };

// The supervisor sends a task's number, and the worker answers with the seconds that it took.
typedef struct {
    pid_t process; // 0 until it is started, and after it has died
    int socket;
    rk_journal *journal;
    int64_t task;
    double busy_for;
} worker;

typedef struct {
    const rk_pool *pool;
    worker *workers;
    struct pollfd *watched; // each worker's socket, and last the signals
    int count;
    int64_t started, collected;
} supervisor;

static rk_status system_error(rk_error *error, const char *doing) {
    return rk_error_set(error, RK_SYSTEM, "cannot %s: %s", doing, strerror(errno));
}

// The next task will want what this one frees, and would fault every page of it in again.
static void keep_freed_memory(void) {
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

_Noreturn static void serve(const supervisor *boss, const worker *self, pid_t parent) {
    const rk_pool *pool = boss->pool;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) {
        dup2(STDERR_FILENO, STDOUT_FILENO); // what a case prints is not a result
        keep_freed_memory();
        if (pool->enlist)
            pool->enlist(pool->user, boss->count, (int)(self - boss->workers));
        for (int64_t task = 0; recv(self->socket, &task, sizeof task, 0) == sizeof task;) {
            double start = rk_now();
            pool->work(pool->user, task, self->journal);
            fflush(stdout);
            double seconds = rk_now() - start - rk_journal_untimed_seconds(self->journal);
            send(self->socket, &seconds, sizeof seconds, MSG_NOSIGNAL);
        }
        if (pool->retire)
            pool->retire(pool->user);
    }
    _exit(0); // never back into the supervisor's code
}

// The supervisor maps every journal. Under `ulimit -v`, they share a quarter of what is allowed.
static size_t journal_bytes_of(const supervisor *boss) {
    struct rlimit cap = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &cap);
    size_t share = cap.rlim_cur / 4 / boss->count;
    return share < boss->pool->journal_bytes ? share : boss->pool->journal_bytes;
}

static rk_status start_worker(const supervisor *boss, worker *self, rk_error *error) {
    int ends[2];
    if (!self->journal && rk_journal_open(&self->journal, journal_bytes_of(boss), error) != RK_OK)
        return error->status;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return system_error(error, "connect to a worker");
    pid_t parent = getpid();
    signal(SIGCHLD, SIG_DFL); // if it is ignored, wait statuses are lost
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        self->socket = ends[1];
        serve(boss, self, parent);
    }
    rk_status status = child < 0 ? system_error(error, "start a worker") : RK_OK;
    close(ends[1]);
    if (status != RK_OK) {
        close(ends[0]);
        return status;
    }
    self->process = child;
    self->socket = ends[0];
    return RK_OK;
}

static void dismiss(const worker *self) {
    if (self->process && self->task == IDLE)
        shutdown(self->socket, SHUT_WR);
    else if (self->process)
        kill(self->process, SIGKILL);
}

// Returns its wait status. A process that cleans up after the worker holds its socket open, so the
// end of that means that all is gone.
static int end_worker(worker *self) {
    int status = 0;
    dismiss(self);
    if (self->process) {
        struct pollfd watched = {.fd = self->socket, .events = POLLIN};
        for (double answer = 0; poll(&watched, 1, CLEAN_UP_MILLISECONDS) > 0 &&
                                recv(self->socket, &answer, sizeof answer, 0) > 0;)
            continue;
        kill(self->process, SIGKILL);
        waitpid(self->process, &status, 0);
        close(self->socket);
    }
    self->process = 0;
    return status;
}

static rk_status assign(supervisor *boss, worker *self, rk_error *error) {
    if (self->task != IDLE || boss->started == boss->pool->tasks)
        return RK_OK;
    if (!self->process && start_worker(boss, self, error) != RK_OK)
        return error->status;
    rk_journal_clear(self->journal);
    self->task = boss->started++;
    self->busy_for = 0;
    send(self->socket, &self->task, sizeof self->task, MSG_NOSIGNAL); // a death shows in the poll
    return RK_OK;
}

static rk_status attend(supervisor *boss, worker *self, bool has_news, rk_error *error) {
    const rk_pool *pool = boss->pool;
    if (self->task == IDLE)
        return RK_OK;
    double limit =
        pool->timeout + (rk_journal_keeps_own_time(self->journal) ? BACKSTOP_SECONDS : 0);
    bool overdue =
        pool->timeout > 0 && self->busy_for - rk_journal_untimed_seconds(self->journal) >= limit;
    if (!has_news && !overdue)
        return RK_OK;
    rk_task_end end = {.task = self->task, .journal = self->journal, .seconds = self->busy_for};
    if (!has_news || recv(self->socket, &end.seconds, sizeof end.seconds, 0) != sizeof end.seconds)
        end.interruption = (rk_interruption){
            .how = has_news ? RK_DIED : RK_RAN_OUT_OF_TIME,
            .wait_status = end_worker(self),
            .seconds = pool->timeout,
        };
    self->task = IDLE;
    boss->collected++;
    if (rk_journal_ends_the_worker(self->journal))
        end_worker(self);
    if (rk_journal_check_run(self->journal, error) != RK_OK)
        return error->status;
    return pool->collect(pool->user, &end, error) == RK_OK ? assign(boss, self, error)
                                                           : error->status;
}

static rk_status supervise(supervisor *boss, rk_error *error) {
    const rk_pool *pool = boss->pool;
    for (int i = 0; i < boss->count; i++)
        if (assign(boss, &boss->workers[i], error) != RK_OK)
            return error->status;
    for (double before = rk_now(); boss->collected < pool->tasks;) {
        for (int i = 0; i < boss->count; i++)
            boss->watched[i] =
                (struct pollfd){.fd = boss->workers[i].task == IDLE ? -1 : boss->workers[i].socket,
                                .events = POLLIN};
        if (poll(boss->watched, boss->count + 1, TICK_MILLISECONDS) < 0 && errno != EINTR)
            return system_error(error, "wait for the workers");
        if (boss->watched[boss->count].revents)
            return rk_error_set(error, RK_ABORTED, "interrupted");
        // A long gap means that we were suspended, as by Ctrl-Z, and the workers with us.
        double now = rk_now();
        double elapsed = fmin(now - before, 0.25);
        before = now;
        for (int i = 0; i < boss->count; i++) {
            boss->workers[i].busy_for += elapsed;
            if (attend(boss, &boss->workers[i], boss->watched[i].revents != 0, error) != RK_OK)
                return error->status;
        }
        if (pool->tick && pool->tick(pool->user, error) != RK_OK)
            return error->status;
    }
    return RK_OK;
}

// Those that we were not told to ignore, as nohup does.
static sigset_t stopping_signals(void) {
    static const int candidates[] = {SIGINT, SIGTERM, SIGHUP};
    sigset_t signals;
    sigemptyset(&signals);
    for (int i = 0; i < RK_LENGTH(candidates); i++) {
        struct sigaction action;
        if (sigaction(candidates[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, candidates[i]);
    }
    return signals;
}

void rk_deliver_pending_signal(void) {
    sigset_t signals = stopping_signals();
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

int rk_hold_signals(void) {
    sigset_t signals = stopping_signals();
    sigset_t watched = signals;
    sigaddset(&watched, SIGPIPE);
    int signal_file = signalfd(-1, &watched, SFD_CLOEXEC);
    if (signal_file >= 0)
        sigprocmask(SIG_BLOCK, &signals, NULL);
    return signal_file;
}

static rk_status run_with_signals_held(supervisor *boss, rk_error *error) {
    int signal_file = rk_hold_signals();
    if (signal_file < 0)
        return system_error(error, "watch for signals");
    boss->watched[boss->count] = (struct pollfd){.fd = signal_file, .events = POLLIN};
    for (int i = 0; i < boss->count; i++)
        boss->workers[i].task = IDLE;

    rk_status status = supervise(boss, error);
    for (int i = 0; i < boss->count; i++)
        dismiss(&boss->workers[i]); // all first, so that they clean up side by side
    for (int i = 0; i < boss->count; i++) {
        end_worker(&boss->workers[i]);
        rk_journal_close(boss->workers[i].journal);
    }
    close(signal_file);
    if (status != RK_ABORTED)
        rk_deliver_pending_signal();
    return status;
}

rk_status rk_pool_run(const rk_pool *pool, rk_error *error) {
    supervisor boss = {.pool = pool,
                       .count = pool->tasks < pool->workers ? (int)pool->tasks : pool->workers};
    boss.workers = calloc(boss.count + 1, sizeof *boss.workers);
    boss.watched = calloc(boss.count + 1, sizeof *boss.watched);
    rk_status status = boss.workers && boss.watched ? run_with_signals_held(&boss, error)
                                                    : rk_error_no_memory(error);
    free(boss.workers);
    free(boss.watched);
    return status;
}

int rk_available_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                           : (int)sysconf(_SC_NPROCESSORS_ONLN);
}
