#include "harness/base/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/base/descendants.h"
#include "harness/base/sockets.h"
#include "runtime/base/clock.h"

// mpirun cleans up after one SIGTERM, on other hosts too, but a second makes it give that up.
#define SECONDS_AFTER_SIGTERM 3.0
#define SECONDS_FOR_STRAGGLERS 0.5 // such as srun, which reports to Slurm after mpirun has gone

// A request to start a process is followed by its data, and then by its words and its variables,
// each ending in a NUL.
typedef struct {
    int word_count;   // 0 to end all processes
    size_t text_size; // with the data
    rk_path folder, output;
    rk_process_request
        plain; // the reaper is our fork, so `prepare` holds there; no other pointer does
    pid_t spared[RK_MOST_SPARED];
} request_header;

typedef struct {
    rk_error error;
    pid_t process;
    rk_path folder; // in the first reply, which comes unasked
} reply;

// The reaper's own side.

typedef struct {
    int requests, exits, signals;
    pid_t parent;
    pid_t launcher; // or 0
    double seconds_to_end;
    int launcher_status; // once it has ended; until then -1
} reaper_state;

// Its command line is Rankle's, and would match the pattern of a `pkill -f` that is meant for that.
static void rename_process(const char *name) {
    prctl(PR_SET_NAME, name);
    FILE *line = fopen("/proc/self/cmdline", "re");
    size_t size = 0;
    while (line && fgetc(line) != EOF)
        size++;
    if (line)
        fclose(line);
    if (size > 0) {
        memset(program_invocation_name, 0, size);
        rk_text_copy(program_invocation_name, size, name);
    }
}

// It may go on a PYTHONPATH, which cannot hold a colon.
static rk_status make_folder(rk_path *folder, rk_error *error) {
    const char *parent = getenv("TMPDIR");
    if (!parent || strchr(parent, ':') || (parent[0] != '/' && access(parent, W_OK) != 0))
        parent = "/tmp";
    rk_path made = rk_path_of("%s/rankle-XXXXXX", parent);
    if (mkdtemp(made.text) && realpath(made.text, folder->text))
        return RK_OK;
    folder->text[0] = '\0';
    return rk_error_set(error, RK_SYSTEM, "cannot make the folder %s: %s", made.text,
                        strerror(errno));
}

static rk_status start_as_asked(const request_header *header, char *text, int input,
                                reply *answer) {
    RK_ARRAY(const char *) words = {0};
    rk_variables variables = {0}; // which borrows its settings
    bool has_room = true;
    for (char *at = text + header->plain.data_size; has_room && at < text + header->text_size;
         at += strlen(at) + 1)
        has_room = words.count < header->word_count ? RK_PUSH(&words, at)
                                                    : RK_PUSH(&variables.settings, at);
    rk_status status = RK_OK;
    if (has_room && RK_PUSH(&words, NULL)) {
        rk_process_request request = header->plain;
        request.words = words.items;
        request.folder = header->folder.text[0] ? header->folder.text : NULL;
        request.variables = &variables;
        request.output = header->output.text;
        request.input = input < 0 ? 0 : input;
        request.data = text;
        status = rk_start_process(&request, &answer->process, &answer->error);
    } else {
        status = rk_error_no_memory(&answer->error);
    }
    free(words.items);
    free(variables.settings.items);
    return status;
}

// False once Rankle has let go.
static bool serve_request(reaper_state *self) {
    int requests = self->requests;
    request_header header;
    reply answer = {0};
    int input = -1;
    if (!rk_receive_with_descriptor(requests, &header, sizeof header, &input))
        return false;
    char *text = malloc(header.text_size + 1);
    bool is_whole =
        text && (header.text_size == 0 ||
                 recv(requests, text, header.text_size, MSG_WAITALL) == (ssize_t)header.text_size);
    if (is_whole && header.word_count > 0)
        start_as_asked(&header, text, input, &answer);
    else if (is_whole)
        rk_end_descendants(header.spared, RK_MOST_SPARED);
    if (is_whole && header.plain.seconds_to_end > 0 && answer.error.status == RK_OK) {
        self->launcher = answer.process;
        self->seconds_to_end = header.plain.seconds_to_end;
    }
    free(text);
    close(input);
    return is_whole && send(requests, &answer, sizeof answer, MSG_NOSIGNAL) == sizeof answer;
}

// False if no child is left.
static bool reap_children(reaper_state *self) {
    rk_process_exit exit;
    while ((exit.process = rk_reap_child(&exit.wait_status)) > 0)
        if (exit.process == self->launcher)
            self->launcher_status = exit.wait_status;
        else if (!self->launcher)
            (void)!write(self->exits, &exit, sizeof exit);
    return exit.process == 0;
}

// A signal that asks the reaper to stop is passed on, and Rankle then stops in order.
static void serve_signal(reaper_state *self) {
    struct signalfd_siginfo arrived = {0};
    if (read(self->signals, &arrived, sizeof arrived) > 0 && arrived.ssi_signo != SIGCHLD &&
        getppid() == self->parent)
        kill(self->parent, (int)arrived.ssi_signo);
    reap_children(self);
}

static void await_children(reaper_state *self, double seconds, bool all) {
    for (double start = rk_now();
         reap_children(self) && (all || self->launcher_status < 0) && rk_now() - start < seconds;)
        poll(NULL, 0, 2);
}

// Returns the signal that ended it, unless that came from here; otherwise 0.
static int let_launcher_end(reaper_state *self) {
    await_children(self, self->seconds_to_end, false);
    int status = self->launcher_status;
    if (status < 0) {
        kill(self->launcher, SIGTERM);
        await_children(self, SECONDS_AFTER_SIGTERM, false);
    }
    await_children(self, SECONDS_FOR_STRAGGLERS, true);
    return status >= 0 && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static int watch_signals(void) {
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

_Noreturn static void serve(int requests, int exits, pid_t parent) {
    int signals = watch_signals();
    reaper_state self = {requests, exits, signals, parent, .launcher_status = -1};
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    rename_process("job-reaper");
    reply first = {0};
    if (signals < 0)
        rk_error_set(&first.error, RK_SYSTEM, "cannot watch for signals: %s", strerror(errno));
    else
        make_folder(&first.folder, &first.error);
    send(requests, &first, sizeof first, MSG_NOSIGNAL);
    struct pollfd watched[] = {{requests, POLLIN, 0}, {signals, POLLIN, 0}};
    while (self.launcher_status < 0 &&
           (poll(watched, RK_LENGTH(watched), -1) >= 0 || errno == EINTR)) {
        if (watched[0].revents && !serve_request(&self))
            break;
        if (watched[1].revents)
            serve_signal(&self);
    }
    int fatal_signal = self.launcher ? let_launcher_end(&self) : 0;
    rk_end_descendants(NULL, 0);
    if (first.folder.text[0])
        rk_remove_folder(first.folder.text);
    _exit(fatal_signal);
}

// Rankle's side.

static rk_status has_died(rk_error *error) {
    return rk_error_set(error, RK_SYSTEM, "the process that watches over the job has been killed");
}

static rk_status await_reply(const rk_reaper *reaper, reply *answer, rk_error *error) {
    if (recv(reaper->requests, answer, sizeof *answer, MSG_WAITALL) != sizeof *answer)
        return has_died(error);
    *error = answer->error;
    return error->status;
}

rk_status rk_reaper_open(rk_reaper *reaper, rk_error *error) {
    int requests[2] = {-1, -1};
    int exits[2] = {-1, -1};
    signal(SIGCHLD, SIG_DFL);         // if it is ignored, wait statuses are lost
    prctl(PR_SET_CHILD_SUBREAPER, 1); // in case the reaper is the one that is killed
    pid_t self = getpid();
    pid_t child = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, requests) == 0 &&
        pipe2(exits, O_CLOEXEC) == 0 && fcntl(exits[0], F_SETFL, O_NONBLOCK) == 0)
        child = fork();
    if (child == 0) {
        close(requests[0]);
        close(exits[0]);
        serve(requests[1], exits[1], self);
    }
    int cause = errno;
    close(requests[1]);
    close(exits[1]);
    *reaper = (rk_reaper){.process = child, .requests = requests[0], .exits = exits[0]};
    if (child < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start a process: %s", strerror(cause));
    reply first;
    if (await_reply(reaper, &first, error) != RK_OK)
        return error->status;
    reaper->folder = first.folder;
    return RK_OK;
}

int rk_reaper_close(rk_reaper *reaper) {
    if (reaper->process == 0)
        return 0;
    shutdown(reaper->requests, SHUT_RDWR);
    close(reaper->requests);
    close(reaper->exits);
    int wait_status = 0;
    while (reaper->process > 0 && waitpid(reaper->process, &wait_status, 0) < 0 && errno == EINTR)
        continue;
    if (WIFSIGNALED(wait_status)) {
        rk_end_descendants(NULL, 0);
        if (reaper->folder.text[0])
            rk_remove_folder(reaper->folder.text);
    }
    *reaper = (rk_reaper){0};
    return WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

static bool send_text(const rk_reaper *reaper, const char *text) {
    return rk_send_with_descriptor(reaper->requests, text, strlen(text) + 1, -1);
}

rk_status rk_reaper_start(rk_reaper *reaper, const rk_process_request *request, pid_t *process,
                          rk_error *error) {
    if (request->variables->lacks_memory)
        return rk_error_no_memory(error);
    request_header header = {.folder = rk_path_of("%s", request->folder ? request->folder : ""),
                             .output = rk_path_of("%s", request->output),
                             .plain = *request,
                             .text_size = request->data_size};
    while (request->words[header.word_count])
        header.text_size += strlen(request->words[header.word_count++]) + 1;
    RK_EACH(setting, request->variables->settings)
        header.text_size += strlen(*setting) + 1;
    bool is_sent = rk_send_with_descriptor(reaper->requests, &header, sizeof header,
                                           request->input ? request->input : -1);
    if (request->data_size > 0)
        is_sent = is_sent &&
                  rk_send_with_descriptor(reaper->requests, request->data, request->data_size, -1);
    for (int i = 0; i < header.word_count; i++)
        is_sent = is_sent && send_text(reaper, request->words[i]);
    RK_EACH(setting, request->variables->settings)
        is_sent = is_sent && send_text(reaper, *setting);
    reply answer;
    if (!is_sent)
        return has_died(error);
    if (await_reply(reaper, &answer, error) != RK_OK)
        return error->status;
    *process = answer.process;
    return RK_OK;
}

rk_status rk_reaper_take_exit(rk_reaper *reaper, rk_process_exit *exit, rk_error *error) {
    *exit = (rk_process_exit){0};
    return read(reaper->exits, exit, sizeof *exit) == 0 ? has_died(error) : RK_OK;
}

void rk_reaper_end_all(rk_reaper *reaper, const pid_t spared[RK_MOST_SPARED]) {
    request_header header = {0};
    memcpy(header.spared, spared, sizeof header.spared);
    if (!rk_send_with_descriptor(reaper->requests, &header, sizeof header, -1))
        return;
    // The reaper may be waiting to tell of more exits than the pipe holds.
    rk_process_exit exit;
    rk_error ignored;
    for (bool is_done = false; !is_done;) {
        is_done = poll(&(struct pollfd){reaper->requests, POLLIN, 0}, 1, 100) != 0;
        while (rk_reaper_take_exit(reaper, &exit, &ignored) == RK_OK && exit.process)
            continue;
    }
    await_reply(reaper, &(reply){0}, &ignored);
}
