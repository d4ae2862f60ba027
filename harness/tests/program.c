#include "harness/tests/program.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_WORDS = 32, PATIENCE_MILLISECONDS = 120000 };

_Noreturn static void become(rk_test_command command, int out, int err) {
    const char *build = getenv("RANKLE_BUILD");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/rankle%s", build ? build : "RANKLE_BUILD is not set",
             command.test_cases ? "-with-test-cases" : "");
    const char *words[MOST_WORDS + 2] = {"rankle"};
    for (int i = 0; i < MOST_WORDS && command.arguments[i]; i++)
        words[i + 1] = command.arguments[i];

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL); // a failed test leaves nothing running
    signal(SIGINT, SIG_DFL);          // a shell's background jobs ignore it
    setenv("TERM", "xterm", 1);
    unsetenv("NO_COLOR");
    if (command.no_color)
        setenv("NO_COLOR", command.no_color, 1);
    for (const char *const *variable = command.variables; variable && *variable; variable++)
        putenv((char *)*variable);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    if (!command.folder || chdir(command.folder) == 0) {
        if (command.prepare)
            command.prepare();
        execv(command.program ? command.program : path, (char *const *)words);
    }
    perror(path);
    _exit(127);
}

void rk_test_start(rk_test_process *process, rk_test_command command) {
    int out[2];
    int err[2];
    assert_int_equal(command.on_terminal ? openpty(&out[0], &out[1], NULL, NULL, NULL)
                                         : pipe2(out, O_CLOEXEC),
                     0);
    assert_int_equal(pipe2(err, O_CLOEXEC), 0);
    pid_t child = fork();
    if (child == 0)
        become(command, out[1], command.on_terminal ? out[1] : err[1]);
    assert_true(child > 0);
    close(out[1]);
    close(err[1]);
    *process = (rk_test_process){.id = child, .streams = {out[0], err[0]}};
}

static void take(int *stream, char *text, size_t size) {
    size_t length = strlen(text);
    assert_true(length + 1 < size);
    if (read(*stream, text + length, size - length - 1) <= 0) {
        close(*stream);
        *stream = -1;
    }
}

// False once both streams have ended.
static bool read_more(rk_test_process *process) {
    struct pollfd watched[] = {{.fd = process->streams[0], .events = POLLIN},
                               {.fd = process->streams[1], .events = POLLIN}};
    if (watched[0].fd < 0 && watched[1].fd < 0)
        return false;
    if (poll(watched, 2, PATIENCE_MILLISECONDS) == 0) {
        kill(-process->id, SIGKILL);
        fail_msg("the program or a worker hangs, after:\n%s%s", process->out, process->err);
    }
    if (watched[0].revents)
        take(&process->streams[0], process->out, sizeof process->out);
    if (watched[1].revents)
        take(&process->streams[1], process->err, sizeof process->err);
    return true;
}

void rk_test_await_lines(rk_test_process *process, int lines) {
    while (rk_test_occurrences(process->out, "\n") < lines)
        assert_true(read_more(process));
}

void rk_test_finish(rk_test_process *process, int status) {
    while (read_more(process))
        continue;
    int ending = 0;
    assert_int_equal(waitpid(process->id, &ending, 0), process->id);
    process->status = WIFSIGNALED(ending) ? -WTERMSIG(ending) : WEXITSTATUS(ending);
    // A sanitizer exits with 1, as a failed cell does.
    if (process->status != status || strstr(process->err, "Sanitizer") ||
        strstr(process->err, "runtime error:"))
        fail_msg("status %d, and %d was expected:\n%s%s", process->status, status, process->err,
                 process->out);
}

void rk_test_run(rk_test_process *process, int status, rk_test_command command) {
    rk_test_start(process, command);
    rk_test_finish(process, status);
}

void rk_test_refuses(int status, const char *const *arguments, const char *const *parts) {
    rk_test_process process;
    rk_test_run(&process, status, (rk_test_command){.arguments = arguments});
    assert_true(rk_test_mentions(process.err, parts));
    assert_string_equal(process.out, "");
    assert_int_equal(strncmp(process.err, "rankle: ", strlen("rankle: ")), 0);
    assert_int_equal(rk_test_occurrences(process.err, "\n"), 1);
}

json_t *rk_test_json_lines(const char *text) {
    json_t *lines = json_array();
    for (const char *end = NULL; (end = strchr(text, '\n')); text = end + 1) {
        json_t *line = json_loadb(text, end - text, JSON_REJECT_DUPLICATES, NULL);
        if (!json_is_object(line))
            fail_msg("this is no JSON object: %.*s", (int)(end - text), text);
        json_array_append_new(lines, line);
    }
    return lines;
}
