#include "harness/exec/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

rk_path rk_log_of(const rk_command_job *job, int rank) {
    return rk_path_of("%s/rank-%d.log", job->logs.text, rank);
}

static rk_status make_folders(rk_path path, rk_error *error) {
    for (char *slash = path.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path.text, 0777) != 0 && errno != EEXIST)
            return rk_error_set(error, RK_SYSTEM, "cannot make %s for the ranks' output: %s",
                                path.text, strerror(errno));
    }
    return RK_OK;
}

// torchrun's, for one host.
static void set_launcher_variables(rk_variables *variables, int rank, int world_size, int port) {
    static const char *const ranks[] = {"RANK", "LOCAL_RANK", "ROLE_RANK"};
    static const char *const sizes[] = {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"};
    static const char *const constants[] = {
        "GROUP_RANK=0",
        "GROUP_WORLD_SIZE=1",
        "ROLE_NAME=default",
        "TORCHELASTIC_RUN_ID=rankle",
        "TORCHELASTIC_RESTART_COUNT=0",
        "TORCHELASTIC_MAX_RESTARTS=0",
        "TORCHELASTIC_USE_AGENT_STORE=False",
        "MASTER_ADDR=127.0.0.1",
        "GLOO_SOCKET_IFNAME=lo",
        "NCCL_SOCKET_IFNAME=lo",
        "TP_SOCKET_IFNAME=lo",
    };
    for (int i = 0; i < RK_LENGTH(ranks); i++) {
        rk_set_variable(variables, "%s=%d", ranks[i], rank);
        rk_set_variable(variables, "%s=%d", sizes[i], world_size);
    }
    for (int i = 0; i < RK_LENGTH(constants); i++)
        rk_set_variable(variables, "%s", constants[i]);
    rk_set_variable(variables, "MASTER_PORT=%d", port);
}

static void set_probe_variables(rk_variables *variables, const rk_command_job *job,
                                const rk_path *channel) {
    int steps = job->checks_off & RK_CHECK_REFERENCE ? 0 : RK_SAMPLED_STEPS;
    rk_set_python_variables(variables, job->probe->text);
    rk_set_variable(variables, "RANKLE_CHANNEL=%s", channel->text);
    rk_set_variable(variables, "RANKLE_SAMPLED_STEPS=%d",
                    job->reference_steps ? job->reference_steps : steps);
    if (job->reference_steps)
        rk_set_variable(variables, "RANKLE_REFERENCE=%d", job->noise_seed);
}

static rk_status start_rank(const rk_command_job *job, int rank, int port, rk_command_rank *self,
                            rk_error *error) {
    // Made anew, so that a stray process of an earlier job holds neither.
    rk_path channel = rk_path_of("%s/rank-%d", job->probe->text, rank);
    unlink(channel.text);
    unlink(rk_path_of("%s.lock", channel.text).text);
    if (mkfifo(channel.text, 0600) != 0 ||
        (self->channel = open(channel.text, O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot make %s: %s", channel.text, strerror(errno));
    rk_variables variables = {0};
    set_launcher_variables(&variables, rank, job->world_size, port);
    set_probe_variables(&variables, job, &channel);
    rk_path log = rk_log_of(job, rank);
    rk_process_request request = {job->words, job->folder, &variables, .log = log.text};
    rk_status status = job->warm ? rk_fork_warm(job->warm, rank, &request, &self->process, error)
                                 : rk_start_process(&request, &self->process, error);
    rk_variables_close(&variables);
    return status;
}

rk_status rk_start_ranks(const rk_command_job *job, rk_command_rank *ranks, rk_error *error) {
    int port = 0;
    if (make_folders(rk_log_of(job, 0), error) != RK_OK || rk_find_free_port(&port, error) != RK_OK)
        return error->status;
    for (int rank = 0; rank < job->world_size; rank++)
        if (start_rank(job, rank, port, &ranks[rank], error) != RK_OK)
            return error->status;
    return RK_OK;
}

void rk_end_ranks(const rk_command_job *job, rk_command_rank *ranks) {
    // All are stopped first, or the last would log the loss of the first.
    for (int rank = 0; rank < job->world_size; rank++)
        if (ranks[rank].process)
            kill(-ranks[rank].process, SIGSTOP);
    for (int rank = 0; rank < job->world_size; rank++) {
        rk_end_process(ranks[rank].process);
        if (ranks[rank].channel > 0)
            close(ranks[rank].channel);
    }
}
