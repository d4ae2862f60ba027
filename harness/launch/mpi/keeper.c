#include "harness/launch/mpi/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/base/descendants.h"
#include "runtime/base/clock.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

// mpirun cleans up after one SIGTERM, on other hosts too, but a second makes it give that up.
#define SECONDS_AFTER_SIGTERM 3.0
#define SECONDS_FOR_STRAGGLERS 0.5 // such as srun, which reports to Slurm after mpirun has gone

static bool ends_within(pid_t process, double seconds, int *status) {
    for (double start = rk_now(); waitpid(process, status, WNOHANG) == 0; poll(NULL, 0, 2))
        if (rk_now() - start >= seconds)
            return false;
    return true;
}

static void end_stragglers(void) {
    for (double start = rk_now();
         waitpid(-1, NULL, WNOHANG) >= 0 && rk_now() - start < SECONDS_FOR_STRAGGLERS;)
        poll(NULL, 0, 1);
    rk_end_descendants(NULL, 0);
}

_Noreturn static void become_command(const rk_kept_command *command, const char *folder, int log) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    command->prepare(command->user, folder);
    execvp(command->arguments[0], command->arguments);
    dprintf(log, "cannot run %s: %s", command->arguments[0], strerror(errno));
    _exit(127);
}

// Returns the signal that ended the command, unless it came from here; otherwise 0.
static int see_it_out(pid_t command, int lifeline, double seconds_to_end) {
    int status = 0;
    bool ended = false;
    while (!ended && poll(&(struct pollfd){.fd = lifeline, .events = POLLIN}, 1, 50) <= 0)
        ended = ends_within(command, 0, &status);
    if (ended || ends_within(command, seconds_to_end, &status))
        return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    kill(command, SIGTERM);
    ends_within(command, SECONDS_AFTER_SIGTERM, &status);
    return 0;
}

_Noreturn static void keep(const rk_kept_command *command, int lifeline, int log) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "job-keeper"); // which `pkill mpirun` and `pkill rankle` both spare
    close(command->file_to_close);

    const char *base = getenv("TMPDIR");
    char pattern[PATH_MAX];
    char folder[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/rankle-XXXXXX", base && base[0] ? base : "/tmp");
    if (!mkdtemp(pattern) || !realpath(pattern, folder)) {
        dprintf(log, "cannot make the folder %s: %s", pattern, strerror(errno));
        _exit(0);
    }
    pid_t process = fork();
    if (process == 0)
        become_command(command, folder, log);
    int fatal_signal = process > 0 ? see_it_out(process, lifeline, command->seconds_to_end) : 0;
    end_stragglers();
    rk_remove_folder(folder);
    _exit(fatal_signal);
}

rk_status rk_keeper_start(rk_keeper *keeper, const rk_kept_command *command, rk_error *error) {
    int ends[2] = {-1, -1};
    *keeper = (rk_keeper){.process = -1, .log = memfd_create("log", MFD_CLOEXEC)};
    if (keeper->log >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
        keeper->process = fork();
    if (keeper->process == 0) {
        close(ends[0]);
        keep(command, ends[1], keeper->log);
    }
    if (keeper->process < 0) {
        rk_error_set(error, RK_SYSTEM, "cannot start %s: %s", command->arguments[0],
                     strerror(errno));
        close(ends[0]);
        close(keeper->log);
    }
    close(ends[1]);
    keeper->lifeline = ends[0];
    return keeper->process < 0 ? RK_SYSTEM : RK_OK;
}

// Open MPI frames its messages with rules of dashes, which are left out.
static void read_as_one_line(int file, char *line, size_t size) {
    char text[4096] = "";
    line[0] = '\0';
    if (pread(file, text, sizeof text - 1, 0) <= 0)
        return;
    char *rest = text;
    for (const char *word = NULL; (word = strsep(&rest, " \t\r\n"));)
        if (word[strspn(word, "-")])
            rk_text_append(line, size, "%s%s", line[0] ? " " : "", word);
}

int rk_keeper_end(rk_keeper *keeper, char *log, size_t log_size) {
    int status = 0;
    close(keeper->lifeline);
    while (waitpid(keeper->process, &status, 0) < 0 && errno == EINTR)
        continue;
    read_as_one_line(keeper->log, log, log_size);
    close(keeper->log);
    return WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
}
