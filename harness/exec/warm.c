#include "harness/exec/warm.h"

#include <errno.h>
#include <jansson.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// What follows the interpreter and its own options.
static const char *const *program_of(const char *const *words) {
    return words[1] && strcmp(words[1], "-u") == 0 ? words + 2 : words + 1;
}

bool rk_can_start_warm(const char *const *words) {
    const char *const *program = program_of(words);
    return strncmp(basename(words[0]), "python", strlen("python")) == 0 && program[0] &&
           (program[0][0] != '-' || (strcmp(program[0], "-m") == 0 && program[1]));
}

void rk_warm_pythons_close(rk_warm_pythons *pythons) {
    for (int i = 0; i < RK_WARM_PARENTS; i++)
        if (pythons->processes[i]) {
            rk_end_process(pythons->processes[i]);
            close(pythons->sockets[i]);
        }
    *pythons = (rk_warm_pythons){0};
}

static rk_path log_of(const rk_path *probe, int index) {
    return rk_path_of("%s/warm-%d.log", probe->text, index);
}

static rk_status start(rk_warm_pythons *pythons, int index, const rk_path *probe, rk_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot connect to Python: %s", strerror(errno));
    rk_variables variables = {0};
    rk_set_python_variables(&variables, probe->text);
    rk_path script = rk_path_of("%s/rankle_warm.py", probe->text);
    rk_path log = log_of(probe, index);
    rk_process_request request = {(const char *[]){pythons->python.text, script.text, NULL},
                                  pythons->folder.text, &variables, log.text, ends[1]};
    rk_status status = rk_start_process(&request, &pythons->processes[index], error);
    rk_variables_close(&variables);
    close(ends[1]);
    pythons->sockets[index] = ends[0];
    if (status != RK_OK)
        close(ends[0]);
    return status;
}

// Negative if the Python has gone.
static long read_answer(int socket) {
    char answer[32] = "";
    return recv(socket, answer, sizeof answer - 1, 0) > 0 ? strtol(answer, NULL, 10) : -1;
}

static rk_status await(const rk_warm_pythons *pythons, int index, const rk_path *probe, int signals,
                       rk_error *error) {
    struct pollfd watched[] = {{pythons->sockets[index], POLLIN, 0}, {signals, POLLIN, 0}};
    while (poll(watched, RK_LENGTH(watched), -1) < 0 && errno == EINTR)
        continue;
    if (watched[1].revents)
        return rk_error_set(error, RK_ABORTED, "interrupted");
    if (read_answer(pythons->sockets[index]) != 0)
        return rk_error_set(error, RK_SYSTEM, "--warm needs torch, and %s cannot import it: %s",
                            pythons->python.text, rk_last_line_of(log_of(probe, index).text).text);
    return RK_OK;
}

rk_status rk_warm_up(rk_warm_pythons *pythons, const char *const *words, const char *folder,
                     const rk_path *probe, int signals, rk_error *error) {
    rk_path place;
    if (!realpath(folder ? folder : ".", place.text))
        return rk_error_set(error, RK_INVALID, "cannot enter %s: %s", folder ? folder : ".",
                            strerror(errno));
    if (strcmp(pythons->python.text, words[0]) == 0 &&
        strcmp(pythons->folder.text, place.text) == 0)
        return RK_OK;
    rk_warm_pythons_close(pythons);
    pythons->python = rk_path_of("%s", words[0]);
    pythons->folder = place;
    rk_status status = RK_OK;
    for (int i = 0; status == RK_OK && i < RK_WARM_PARENTS; i++)
        status = start(pythons, i, probe, error);
    for (int i = 0; status == RK_OK && i < RK_WARM_PARENTS; i++)
        status = await(pythons, i, probe, signals, error);
    if (status != RK_OK)
        rk_warm_pythons_close(pythons);
    return status;
}

// NULL if memory ran out, or a word is not UTF-8.
static char *request_text(const rk_process_request *request) {
    json_t *words = json_array();
    json_t *environment = json_array();
    int failures = request->variables->lacks_memory;
    for (const char *const *word = program_of(request->words); *word; word++)
        failures += json_array_append_new(words, json_string(*word)) != 0;
    RK_EACH(setting, request->variables->settings)
        failures += json_array_append_new(environment, json_string(*setting)) != 0;
    json_t *object = json_pack("{s:o, s:o, s:s}", "words", words, "environment", environment, "log",
                               request->log);
    char *text = failures ? NULL : json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return text;
}

rk_status rk_fork_warm(rk_warm_pythons *pythons, int rank, const rk_process_request *request,
                       pid_t *process, rk_error *error) {
    if (rk_clear_log(request->log, error) != RK_OK)
        return error->status;
    char *text = request_text(request);
    if (!text)
        return rk_error_set(error, RK_INVALID, "under --warm, the command must be UTF-8");
    int socket = pythons->sockets[rank % RK_WARM_PARENTS];
    bool is_sent = send(socket, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text) &&
                   send(socket, "\n", 1, MSG_NOSIGNAL) == 1;
    free(text);
    long answer = is_sent ? read_answer(socket) : -1;
    if (answer <= 0)
        return rk_error_set(error, RK_SYSTEM, "the warm Python has died");
    *process = (pid_t)answer;
    return RK_OK;
}
