#include "harness/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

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

rk_status rk_clear_output(const char *output, rk_error *error) {
    int file = open(output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot write %s: %s", output, strerror(errno));
    close(file);
    return RK_OK;
}

// Returns only if it fails.
static rk_status become(const rk_process_request *request, pid_t parent, rk_error *error) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGXFSZ, SIG_DFL);
    RK_EACH(setting, request->variables->settings)
        putenv(*setting);
    bool is_launcher = request->seconds_to_end > 0;
    int input = request->input ? request->input : open("/dev/null", O_RDONLY | O_CLOEXEC);
    int output = open(request->output, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (setpgid(0, 0) == 0 && input >= 0 && output >= 0 && dup2(input, STDIN_FILENO) >= 0 &&
        dup2(is_launcher ? STDERR_FILENO : output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 && (!request->folder || chdir(request->folder) == 0)) {
        if (request->prepare && request->prepare(request->data, error) != RK_OK)
            return error->status;
        if (prctl(PR_SET_PDEATHSIG, is_launcher ? SIGTERM : SIGKILL) == 0 && getppid() == parent)
            execvp(request->words[0], (char *const *)request->words);
    }
    return rk_error_set(error, RK_INVALID, "cannot run %s: %s", request->words[0], strerror(errno));
}

rk_status rk_start_process(const rk_process_request *request, pid_t *process, rk_error *error) {
    int report[2]; // closed by a successful exec; otherwise it carries the error
    if (rk_clear_output(request->output, error) != RK_OK)
        return error->status;
    if (pipe2(report, O_CLOEXEC) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start a process: %s", strerror(errno));
    pid_t parent = getpid();
    *error = (rk_error){0};
    *process = fork();
    if (*process == 0) {
        become(request, parent, error);
        _exit(write(report[1], error, sizeof *error) < 0);
    }
    if (*process < 0)
        rk_error_set(error, RK_SYSTEM, "cannot start a process: %s", strerror(errno));
    close(report[1]);
    if (*process > 0 && read(report[0], error, sizeof *error) > 0)
        waitpid(*process, NULL, 0);
    close(report[0]);
    return error->status;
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
