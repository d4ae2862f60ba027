#include "harness/pytorch/exec/fork_server.h"

#include <errno.h>
#include <jansson.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/pytorch/exec/probe_files.h"
#include "runtime/base/random.h"

// What follows the interpreter and its own options.
static const char *const *program_of(const char *const *words) {
    return words[1] && strcmp(words[1], "-u") == 0 ? words + 2 : words + 1;
}

bool rk_can_start_warm(const char *const *words) {
    const char *const *program = program_of(words);
    return strncmp(basename(words[0]), "python", strlen("python")) == 0 && program[0] &&
           (program[0][0] != '-' || (strcmp(program[0], "-m") == 0 && program[1]));
}

bool rk_can_fork_into(const rk_confinement_entry *confinement) {
    return confinement->kind != RK_LANDLOCK;
}

void rk_fork_servers_close(rk_fork_servers *servers, rk_reaper *reaper) {
    if (!servers->python.text[0])
        return;
    rk_reaper_end_all(reaper, (pid_t[RK_MOST_SPARED]){0});
    for (int i = 0; i < RK_FORK_SERVERS; i++)
        if (servers->processes[i])
            close(servers->sockets[i]);
    *servers = (rk_fork_servers){0};
}

static rk_path output_of(const rk_fork_server_request *wanted, int index) {
    return rk_path_of("%s/fork-server-%d.log", wanted->reaper->folder.text, index);
}

static rk_status start(rk_fork_servers *servers, int index, const rk_fork_server_request *wanted,
                       rk_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot connect to Python: %s", strerror(errno));
    rk_variables variables = {0};
    rk_put_probe_on_path(&variables, wanted->probe);
    rk_limit_threads(&variables);
    rk_set_variable(&variables, "RANKLE_CHANNEL"); // of a Rankle that runs this one
    rk_set_own_variables(&variables, wanted->variables, wanted->probe);
    rk_path script = rk_path_of("%s/fork_server.py", wanted->probe);
    rk_path output = output_of(wanted, index);
    rk_process_request request = {(const char *[]){servers->python.text, script.text, NULL},
                                  servers->folder.text, &variables, output.text, .input = ends[1]};
    rk_status status = rk_reaper_start(wanted->reaper, &request, &servers->processes[index], error);
    rk_variables_close(&variables);
    close(ends[1]);
    servers->sockets[index] = ends[0];
    if (status != RK_OK)
        close(ends[0]);
    return status;
}

// Negative if the Python has gone.
static long read_answer(int socket) {
    char answer[32] = "";
    return recv(socket, answer, sizeof answer - 1, 0) > 0 ? strtol(answer, NULL, 10) : -1;
}

static rk_status await(const rk_fork_servers *servers, int index,
                       const rk_fork_server_request *wanted, rk_error *error) {
    struct pollfd watched[] = {{servers->sockets[index], POLLIN, 0}, {wanted->signals, POLLIN, 0}};
    while (poll(watched, RK_LENGTH(watched), -1) < 0 && errno == EINTR)
        continue;
    if (watched[1].revents)
        return rk_error_set(error, RK_ABORTED, "interrupted");
    if (read_answer(servers->sockets[index]) != 0)
        return rk_error_set(error, RK_SYSTEM, "--warm needs torch, and %s cannot import it: %s",
                            servers->python.text,
                            rk_last_words_of(output_of(wanted, index).text).text);
    return RK_OK;
}

rk_status rk_fork_servers_prepare(rk_fork_servers *servers, const rk_fork_server_request *wanted,
                                  rk_error *error) {
    const char *folder = wanted->folder ? wanted->folder : ".";
    rk_path place;
    if (!realpath(folder, place.text))
        return rk_error_set(error, RK_INVALID, "cannot enter %s: %s", folder, strerror(errno));
    uint64_t variables = 0;
    for (const char *const *setting = wanted->variables; setting && *setting; setting++)
        variables = rk_rng_for(variables, *setting).key;
    if (strcmp(servers->python.text, wanted->python) == 0 && servers->variables == variables &&
        strcmp(servers->folder.text, place.text) == 0)
        return RK_OK;
    rk_fork_servers_close(servers, wanted->reaper);
    servers->python = rk_path_of("%s", wanted->python);
    servers->folder = place;
    servers->variables = variables;
    rk_status status = RK_OK;
    for (int i = 0; status == RK_OK && i < RK_FORK_SERVERS; i++)
        status = start(servers, i, wanted, error);
    for (int i = 0; status == RK_OK && i < RK_FORK_SERVERS; i++)
        status = await(servers, i, wanted, error);
    if (status != RK_OK)
        rk_fork_servers_close(servers, wanted->reaper);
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
    json_t *namespaces = json_array();
    const rk_confinement_entry *confinement = request->data;
    for (int i = 0; i < confinement->namespace_count; i++)
        failures +=
            json_array_append_new(namespaces, json_string(confinement->namespaces[i].text)) != 0;
    json_t *object = json_pack("{s:o, s:o, s:o, s:s}", "words", words, "environment", environment,
                               "namespaces", namespaces, "output", request->output);
    char *text = failures ? NULL : json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return text;
}

rk_status rk_fork_rank(rk_fork_servers *servers, int rank, const rk_process_request *request,
                       pid_t *process, rk_error *error) {
    if (rk_clear_output(request->output, error) != RK_OK)
        return error->status;
    char *text = request_text(request);
    if (!text)
        return rk_error_set(error, RK_INVALID, "under --warm, the command must be UTF-8");
    int socket = servers->sockets[rank % RK_FORK_SERVERS];
    bool is_sent = send(socket, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text) &&
                   send(socket, "\n", 1, MSG_NOSIGNAL) == 1;
    free(text);
    long answer = is_sent ? read_answer(socket) : -1;
    if (answer <= 0)
        return rk_error_set(error, RK_SYSTEM, "the warm Python has died");
    *process = (pid_t)answer;
    return RK_OK;
}
