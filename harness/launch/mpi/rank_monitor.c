#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/base/parse_number.h"
#include "harness/launch/gpu/gpu_list.h"
#include "harness/launch/mpi/control_channel.h"
#include "harness/launch/mpi/rank_process.h"
#include "harness/launch/mpi/rendezvous.h"

typedef struct {
    rk_member member;
    int coordinator;
    int child_signals;
    pid_t rank_process; // 0 once it has ended
    int last_status;
    bool in_job, idle; // neither, until MPI has started
    size_t forwarded;  // bytes of the journal
    unsigned waits;    // as last reported
} rank_monitor;

// The count of waits is read first and sent last, so that it is never ahead of the events.
static bool forward_events(rank_monitor *self) {
    unsigned reported = self->waits;
    self->waits = self->member.signals->waits;
    size_t size = 0;
    const void *frames = rk_journal_frames_from(self->member.journal, self->forwarded, &size);
    self->forwarded += size;
    int socket = self->coordinator;
    return !rk_is_cut_off(socket) && rk_send_message(socket, RK_MESSAGE_EVENTS, frames, size) &&
           (!rk_journal_has_overflowed(self->member.journal) ||
            rk_send_message(socket, RK_MESSAGE_FULL, NULL, 0)) &&
           (self->waits == reported ||
            rk_send_message(socket, RK_MESSAGE_WAITS, &self->waits, sizeof self->waits));
}

// These three are false once the coordinator has gone.

static bool attend_coordinator(rank_monitor *self) {
    rk_message order;
    if (!rk_receive_message(self->coordinator, &order))
        return false;
    self->member.signals->stopped = order.kind == RK_MESSAGE_STOP;
    if (order.kind == RK_MESSAGE_START) {
        rk_journal_clear(self->member.journal);
        self->forwarded = 0;
        self->member.signals->waits = self->waits = 0;
        self->in_job = true;
        self->idle = false;
        rk_send_message(self->member.socket, order.kind, order.bytes, order.size);
    }
    free(order.bytes);
    return true;
}

static bool attend_rank(rank_monitor *self, struct pollfd *watched) {
    rk_message news;
    if (!rk_receive_message(self->member.socket, &news)) {
        watched->fd = -1; // its status follows
        return true;
    }
    bool connected = !self->in_job || forward_events(self);
    if (news.kind != RK_MESSAGE_EVENTS && news.kind != RK_MESSAGE_SET_UP) {
        self->in_job = false;
        self->idle = news.bytes[0] == '\0';
    }
    if (news.kind != RK_MESSAGE_EVENTS)
        connected =
            connected && rk_send_message(self->coordinator, news.kind, news.bytes, news.size);
    free(news.bytes);
    return connected;
}

static bool attend_signal(rank_monitor *self) {
    struct signalfd_siginfo signal;
    int status = 0;
    if (read(self->child_signals, &signal, sizeof signal) < 0)
        return true;
    while (self->rank_process &&
           waitpid(self->rank_process, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
        self->last_status = status;
        if (WIFEXITED(status) || WIFSIGNALED(status))
            self->rank_process = 0;
        if ((self->in_job && !forward_events(self)) ||
            !rk_send_message(self->coordinator, RK_MESSAGE_STATUS, &status, sizeof status))
            return false;
    }
    return true;
}

// It stays even after its rank has died, or mpirun would end the others before they were heard.
static void tend(rank_monitor *self) {
    struct pollfd watched[] = {{self->coordinator, POLLIN, 0},
                               {self->member.socket, POLLIN, 0},
                               {self->child_signals, POLLIN, 0}};
    for (bool connected = true; connected;) {
        int news = poll(watched, RK_LENGTH(watched), self->in_job ? RK_HEARTBEAT_MILLISECONDS : -1);
        if (news == 0)
            connected = forward_events(self);
        else if (news > 0)
            connected = (!watched[0].revents || attend_coordinator(self)) &&
                        (!watched[1].revents || attend_rank(self, &watched[1])) &&
                        (!watched[2].revents || attend_signal(self));
    }
}

// An idle rank ends MPI properly once its socket closes. Any other would never get that far.
static bool dismiss_rank(rank_monitor *self) {
    // For the other busy ranks to be stopped too. One that saw a peer die would have MPI print of
    // it.
    enum { MILLISECONDS_FOR_PEERS = 100 };
    close(self->member.socket);
    if (!self->rank_process)
        return false;
    if (self->idle && !WIFSTOPPED(self->last_status))
        poll(&(struct pollfd){.fd = self->child_signals, .events = POLLIN}, 1,
             1000 * RK_SILENCE_SECONDS);
    else if (kill(self->rank_process, SIGSTOP) == 0)
        poll(NULL, 0, MILLISECONDS_FOR_PEERS);
    kill(self->rank_process, SIGKILL);
    int status = 0;
    return waitpid(self->rank_process, &status, 0) > 0 && status == 0;
}

static rk_status start_rank(rank_monitor *self, rk_error *error) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    self->child_signals = signalfd(-1, &child_signal, SFD_CLOEXEC);
    self->member.signals = mmap(NULL, sizeof(rk_member_signals), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t parent = getpid();
    int ends[2];
    if (self->child_signals < 0 || self->member.signals == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot prepare a rank: %s", strerror(errno));
    self->rank_process = fork();
    if (self->rank_process < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start a rank: %s", strerror(errno));
    bool is_rank = self->rank_process == 0;
    self->member.socket = ends[is_rank];
    close(ends[!is_rank]);
    if (is_rank) {
        close(self->coordinator);
        sigprocmask(SIG_UNBLOCK, &child_signal, NULL);
        bool served = prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
                      rk_serve_jobs(&self->member);
        _exit(served ? 0 : 1); // never back into the rank monitor's code
    }
    prctl(PR_SET_NAME, "rankle-monitor");
    return RK_OK;
}

static bool read_number(const char *text, int64_t most, int64_t *value) {
    return text && rk_parse_integer(text, 0, most, value);
}

// After RK_RANK_ARGUMENT come the plugins' folder, the journal's size, the use of GPUs, and perhaps
// which.
static bool read_orders(char **arguments, rk_member *member, int64_t *journal_bytes) {
    int64_t rank = 0;
    int64_t size = 0;
    int64_t local_rank = 0;
    int64_t use = 0;
    rk_error ignored;
    if (!arguments[2] || !read_number(arguments[3], INT64_MAX, journal_bytes) ||
        !read_number(arguments[4], RK_WITH_NCCL, &use) ||
        (arguments[5] && rk_parse_gpu_list(arguments[5], &member->gpus.gpus, &ignored) != RK_OK) ||
        !read_number(getenv("OMPI_COMM_WORLD_RANK"), RK_MAX_PROCESSES, &rank) ||
        !read_number(getenv("OMPI_COMM_WORLD_SIZE"), RK_MAX_PROCESSES, &size) ||
        !read_number(getenv("OMPI_COMM_WORLD_LOCAL_RANK"), RK_MAX_PROCESSES, &local_rank))
        return false;
    member->rank = (int)rank;
    member->size = (int)size;
    member->local_rank = (int)local_rank;
    member->plugin_folder = arguments[2];
    member->gpus.use = (rk_gpu_use)use;
    return true;
}

rk_status rk_serve_as_member(char **arguments, const rk_rank_program *const *programs,
                             rk_error *error) {
    const char *token = getenv(RK_TOKEN_VARIABLE);
    rank_monitor self = {.member = {.programs = programs}};
    int64_t journal_bytes = 0;
    if (!token || !read_orders(arguments, &self.member, &journal_bytes))
        return rk_error_set(
            error, RK_INVALID,
            "%s is for Rankle's own use; it starts mpirun itself when given --backend mpi",
            arguments[1]);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rk_status status = rk_journal_open(&self.member.journal, journal_bytes, error);
    if (status == RK_OK)
        status = rk_call_coordinator(token, self.member.rank, &self.coordinator, error);
    if (status == RK_OK)
        status = start_rank(&self, error);
    if (status == RK_OK) {
        tend(&self);
        if (!dismiss_rank(&self))
            status = rk_error_set(error, RK_ABORTED, "rank %d was cut short", self.member.rank);
    }
    rk_journal_close(self.member.journal);
    return status;
}
