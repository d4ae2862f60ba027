#include "harness/pytorch/exec/start_ranks.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/pytorch/exec/probe_files.h"

int rk_process_count(const rk_command_job *job) {
    return job->world_size ? job->world_size : 1;
}

rk_path rk_output_of(const rk_command_job *job, int process) {
    return job->world_size ? rk_path_of("%s/rank-%d.log", job->outputs.text, process)
                           : rk_path_of("%s/output.log", job->outputs.text);
}

// A port of the loopback interface that nothing uses at the moment.
static rk_status find_free_port(int *port, rk_error *error) {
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

// torchrun's.
static void set_rank_variables(rk_variables *variables, int rank, int world_size,
                               rk_rank_place place, int port) {
    const struct {
        const char *rank_name, *size_name;
        int rank, size;
    } numberings[] = {
        {"RANK", "WORLD_SIZE", rank, world_size},
        {"ROLE_RANK", "ROLE_WORLD_SIZE", rank, world_size},
        {"LOCAL_RANK", "LOCAL_WORLD_SIZE", place.local_rank, place.local_size},
        {"GROUP_RANK", "GROUP_WORLD_SIZE", place.host, place.hosts},
    };
    static const char *const constants[] = {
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
    for (int i = 0; i < RK_LENGTH(numberings); i++) {
        rk_set_variable(variables, "%s=%d", numberings[i].rank_name, numberings[i].rank);
        rk_set_variable(variables, "%s=%d", numberings[i].size_name, numberings[i].size);
    }
    for (int i = 0; i < RK_LENGTH(constants); i++)
        rk_set_variable(variables, "%s", constants[i]);
    rk_set_variable(variables, "MASTER_PORT=%d", port);
    rk_limit_threads(variables);
}

// As the probe's Settings has them.
static void set_probe_variables(rk_variables *variables, const rk_command_job *job, int rank,
                                const char *channel) {
    rk_label checks = {""};
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (!(job->checks_off & 1U << i))
            rk_text_append(checks.text, sizeof checks.text, "%s\"%s\"", checks.text[0] ? ", " : "",
                           RK_COMMAND_CHECK_NAMES[i]);
    rk_put_probe_on_path(variables, job->host->probe.text);
    rk_set_variable(variables, "RANKLE_CHANNEL=%s", channel);
    rk_set_variable(variables,
                    "RANKLE_SETTINGS={\"rank\": %s, \"world_size\": %d, \"checks\": [%s], "
                    "\"extra\": %s, \"virtual_gpus\": %d, \"gpu_memory\": %d}",
                    job->world_size ? rk_label_of("%d", rank).text : "null", rk_process_count(job),
                    checks.text, job->extra ? job->extra : "null", job->virtual_gpus.count,
                    job->virtual_gpus.mebibytes);
}

// Without a network, these libraries would retry for minutes before they gave up.
static void set_offline_variables(rk_variables *variables) {
    rk_set_variable(variables, "HF_HUB_OFFLINE=1");
    rk_set_variable(variables, "WANDB_MODE=disabled");
}

// With these on, NCCL hands its buffers from rank to rank in datagrams, which Landlock's runs lack.
static void set_landlock_variables(rk_variables *variables) {
    static const char *const features[] = {"CUMEM", "CUMEM_HOST", "NVLS"};
    for (int i = 0; i < RK_LENGTH(features); i++)
        rk_set_variable(variables, "NCCL_%s_ENABLE=0", features[i]);
}

rk_status rk_start_ranks(const rk_command_job *job, const char *channel,
                         const rk_confinement_entry *confinement, pid_t *processes,
                         rk_error *error) {
    rk_job_host *host = job->host;
    rk_job_gpus gpus =
        job->virtual_gpus.count ? rk_virtual_job_gpus(job->virtual_gpus.count) : host->gpus;
    int port = 0;
    rk_status status = rk_make_folders(job->outputs.text, error);
    if (status == RK_OK)
        status = find_free_port(&port, error);
    for (int rank = 0; status == RK_OK && rank < rk_process_count(job); rank++) {
        rk_variables variables = {0};
        rk_rank_place place = rk_place_rank(&gpus, rank, rk_process_count(job));
        if (job->world_size)
            set_rank_variables(&variables, rank, job->world_size, place, port);
        rk_set_gpu_variables(&variables, &gpus, place);
        if (job->extra)
            set_offline_variables(&variables);
        if (confinement->kind == RK_LANDLOCK)
            set_landlock_variables(&variables);
        set_probe_variables(&variables, job, rank, channel);
        rk_set_own_variables(&variables, job->variables, host->probe.text);
        rk_path output = rk_output_of(job, rank);
        rk_process_request request = {job->words,
                                      job->folder,
                                      &variables,
                                      output.text,
                                      .prepare = rk_enter_confinement,
                                      .data = confinement,
                                      .data_size = sizeof *confinement};
        status = job->is_warm && rk_can_fork_into(confinement)
                     ? rk_fork_rank(&host->fork_servers, rank, &request, &processes[rank], error)
                     : rk_reaper_start(&host->reaper, &request, &processes[rank], error);
        rk_variables_close(&variables);
    }
    return status;
}
