#include "harness/exec/process.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/path.h"

void rk_set_variable(rk_variables *variables, const char *format, ...) {
    char *setting = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&setting, format, arguments) < 0)
        setting = NULL;
    va_end(arguments);
    if (!setting || !RK_PUSH(&variables->settings, setting)) {
        free(setting);
        variables->lacks_memory = true;
    }
}

void rk_variables_close(rk_variables *variables) {
    RK_EACH(setting, variables->settings)
        free(*setting);
    free(variables->settings.items);
}

void rk_set_python_variables(rk_variables *variables, const char *probe_folder) {
    const char *path = getenv("PYTHONPATH");
    rk_set_variable(variables, "PYTHONPATH=%s%s%s", probe_folder, path && path[0] ? ":" : "",
                    path ? path : "");
    rk_set_variable(variables, "PYTHONUNBUFFERED=1");
    if (!getenv("OMP_NUM_THREADS"))
        rk_set_variable(variables, "OMP_NUM_THREADS=1");
}

rk_status rk_clear_log(const char *log, rk_error *error) {
    int file = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot write %s: %s", log, strerror(errno));
    close(file);
    return RK_OK;
}

// Returns only if it fails, with errno set.
static void become(const rk_process_request *request, pid_t parent) {
    int input = request->input ? request->input : open("/dev/null", O_RDONLY | O_CLOEXEC);
    int log = open(request->log, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
        input < 0 || log < 0 || dup2(input, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
        dup2(log, STDERR_FILENO) < 0 || (request->folder && chdir(request->folder) != 0))
        return;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGXFSZ, SIG_DFL);
    RK_EACH(setting, request->variables->settings)
        putenv(*setting);
    execvp(request->words[0], (char *const *)request->words);
}

rk_status rk_start_process(const rk_process_request *request, pid_t *process, rk_error *error) {
    int report[2]; // closed by a successful exec; otherwise it carries errno
    if (request->variables->lacks_memory)
        return rk_error_no_memory(error);
    if (rk_clear_log(request->log, error) != RK_OK)
        return error->status;
    if (pipe2(report, O_CLOEXEC) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start a process: %s", strerror(errno));
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        become(request, parent);
        _exit(write(report[1], &errno, sizeof errno) < 0);
    }
    int cause = errno;
    close(report[1]);
    bool has_failed = child < 0 || read(report[0], &cause, sizeof cause) > 0;
    close(report[0]);
    if (!has_failed) {
        *process = child;
        return RK_OK;
    }
    if (child > 0)
        waitpid(child, NULL, 0);
    return rk_error_set(error, child < 0 ? RK_SYSTEM : RK_INVALID, "cannot run %s: %s",
                        request->words[0], strerror(cause));
}

bool rk_has_exited(pid_t process, int *wait_status) {
    siginfo_t end = {0};
    if (waitid(P_PID, process, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0)
        return false;
    *wait_status =
        end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : W_EXITCODE(0, end.si_status);
    return true;
}

void rk_end_process(pid_t process) {
    if (process <= 0)
        return;
    kill(-process, SIGKILL);
    kill(process, SIGKILL); // in case it has left its group
    waitpid(process, NULL, 0);
    while (waitpid(-process, NULL, 0) > 0)
        continue;
}

static bool is_program(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && access(path, X_OK) == 0;
}

bool rk_is_runnable(const char *name) {
    if (strchr(name, '/'))
        return is_program(name);
    const char *path = getenv("PATH");
    for (const char *folder = path ? path : "/bin:/usr/bin";; folder++) {
        int length = (int)strcspn(folder, ":");
        if (is_program(rk_path_of("%.*s%s%s", length, folder, length ? "/" : "", name).text))
            return true;
        folder += length;
        if (!*folder)
            return false;
    }
}

rk_log_line rk_last_line_of(const char *log) {
    char tail[sizeof(rk_log_line)];
    size_t size = 0;
    FILE *stream = fopen(log, "re");
    if (stream) {
        if (fseek(stream, 1 - (long)sizeof tail, SEEK_END) != 0)
            rewind(stream);
        size = fread(tail, 1, sizeof tail - 1, stream);
        fclose(stream);
    }
    while (size > 0 && isspace((unsigned char)tail[size - 1]))
        size--;
    tail[size] = '\0';
    const char *newline = memrchr(tail, '\n', size);
    rk_log_line line;
    rk_text_copy(line.text, sizeof line.text, newline ? newline + 1 : tail);
    return line;
}

rk_status rk_find_free_port(int *port, rk_error *error) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int trial = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    rk_status status = RK_OK;
    if (trial < 0 || bind(trial, (struct sockaddr *)&address, size) != 0 ||
        getsockname(trial, (struct sockaddr *)&address, &size) != 0)
        status = rk_error_set(error, RK_SYSTEM, "cannot find a free port: %s", strerror(errno));
    if (trial >= 0)
        close(trial);
    *port = ntohs(address.sin_port);
    return status;
}
