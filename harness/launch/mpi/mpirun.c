#include "harness/launch/mpi/mpirun.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/launch/gpu/gpu_list.h"
#include "reports/escape.h"

// An archive brings an Open MPI that fits its plugin. Across hosts the machine's own comes first,
// since that knows the network and the batch system.
static rk_path choose_command(const rk_mpirun *mpirun) {
    rk_path own = rk_path_of("%s/mpi/bin/mpirun", mpirun->plugin_folder.text);
    bool defers = rk_may_use_other_hosts(&mpirun->placement) && rk_is_runnable("mpirun");
    return rk_is_runnable(own.text) && !defers ? own : rk_path_of("mpirun");
}

static rk_status read_version(rk_mpirun *mpirun, rk_error *error) {
    char line[128] = "";
    char *command = rk_shell_line((const char *const[]){mpirun->command.text, "--version", NULL});
    FILE *output = command ? popen(rk_path_of("%s 2>/dev/null", command).text, "r") : NULL;
    free(command);
    bool answered = output && fgets(line, sizeof line, output);
    while (answered && fgetc(output) != EOF)
        continue;
    if (output)
        pclose(output);
    line[strcspn(line, "\n")] = '\0';
    const char *after_name = strstr(line, "(Open MPI) ");
    if (!answered)
        return rk_error_set(error, RK_SYSTEM,
                            "this backend needs Open MPI, and there is no working mpirun on "
                            "PATH: install it (" RK_MPI_INSTALL_HINT ")");
    if (!after_name)
        return rk_error_set(error, RK_SYSTEM,
                            "this backend needs Open MPI, but the mpirun on PATH says '%s'; put "
                            "Open MPI's first",
                            line);
    mpirun->version = rk_label_of("Open MPI %s", strchr(after_name, ')') + 2);
    return RK_OK;
}

// An errno, or 0. It does not open the file, which may be a pipe that can be read only once.
static int why_unreadable(const char *path) {
    struct stat facts;
    if (access(path, R_OK) != 0 || stat(path, &facts) != 0)
        return errno;
    return S_ISDIR(facts.st_mode) ? EISDIR : 0;
}

// Whether the user gives mpirun this option, with one dash or two.
static bool passes(const rk_placement *placement, const char *option) {
    for (int i = 0; i < placement->argument_count; i++) {
        const char *argument = placement->arguments[i];
        const char *name = argument + strspn(argument, "-");
        if (name != argument && strcspn(name, "=") == strlen(option) &&
            strncmp(name, option, strlen(option)) == 0)
            return true;
    }
    return false;
}

static bool mentions(const rk_placement *placement, const char *word) {
    for (int i = 0; i < placement->argument_count; i++)
        if (strcasestr(placement->arguments[i], word))
            return true;
    return false;
}

rk_status rk_find_mpirun(rk_mpirun *mpirun, rk_error *error) {
    const rk_placement placement = mpirun->placement;
    if (passes(&placement, "n") || passes(&placement, "np") || passes(&placement, "c"))
        return rk_error_set(error, RK_INVALID,
                            "--mpirun-arg: the topology decides the number of ranks");
    int problem = placement.hostfile ? why_unreadable(placement.hostfile) : 0;
    if (problem)
        return rk_error_set(error, RK_INVALID, "cannot read the hostfile %s: %s",
                            placement.hostfile, strerror(problem));
    mpirun->command = choose_command(mpirun);
    return read_version(mpirun, error) == RK_OK
               ? rk_find_plugin(mpirun->plugin_folder.text, RK_MPI_PLUGIN, error)
               : error->status;
}

static bool is_in_allocation(void) {
    return getenv("SLURM_JOB_ID") || getenv("SLURM_JOBID") || getenv("PBS_JOBID") ||
           getenv("LSB_JOBID");
}

bool rk_may_use_other_hosts(const rk_placement *placement) {
    static const char *const options[] = {"H",           "host",     "hostfile",
                                          "machinefile", "rankfile", "default-hostfile"};
    bool any = placement->hostfile || is_in_allocation();
    for (int i = 0; i < RK_LENGTH(options); i++)
        any = any || passes(placement, options[i]);
    return any;
}

static void set_default(rk_variables *variables, const char *name, const char *value) {
    if (!getenv(name))
        rk_set_variable(variables, "%s=%s", name, value);
}

// The user's own variables and arguments override the defaults.
static void set_variables(rk_variables *variables, const rk_placement *placement,
                          const rk_listener *listener, const char *folder) {
    rk_set_variable(variables, RK_TOKEN_VARIABLE "=%s", listener->token);
    rk_set_variable(variables, "OPENBLAS_NUM_THREADS=1"); // or every rank starts a thread per core
    set_default(variables, "OMPI_MCA_mpi_yield_when_idle", "1");
    set_default(variables, "OMPI_MCA_odls_base_sigkill_timeout",
                "0");        // saves a second after a crash
    if (!is_in_allocation()) // Slurm would make the folder on every node, and leave it there
        rk_set_variable(variables, "TMPDIR=%s", folder);
    if (!rk_may_use_other_hosts(placement)) { // saves probing for networks, and keeps off them
        set_default(variables, "OMPI_MCA_pml", "ob1");
        set_default(variables, "OMPI_MCA_btl", "self,vader");
        set_default(variables, "NCCL_SOCKET_IFNAME", "lo");
        set_default(variables, "NCCL_IB_DISABLE", "1"); // for ranks that claim to be on other hosts
        set_default(variables, "NCCL_MNNVL_ENABLE", "0");
    }
}

rk_status rk_prepare_mpirun(rk_mpirun_process *process, rk_error *error) {
    *process = (rk_mpirun_process){.log = memfd_create("log", MFD_CLOEXEC)};
    if (process->log < 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start mpirun: %s", strerror(errno));
    return rk_reaper_open(&process->reaper, error);
}

rk_status rk_start_mpirun(const rk_mpirun *mpirun, int ranks, size_t journal_bytes,
                          const rk_listener *listener, rk_mpirun_process *process,
                          rk_error *error) {
    enum { MOST_OF_OUR_OWN = 32 };
    const rk_placement *placement = &mpirun->placement;
    const char **words = calloc(MOST_OF_OUR_OWN + placement->argument_count, sizeof *words);
    if (!words)
        return rk_error_no_memory(error);
    rk_label count = rk_label_of("%d", ranks);
    rk_label bytes = rk_label_of("%zu", journal_bytes);
    rk_label gpu_use = rk_label_of("%d", mpirun->gpus.use);
    rk_gpu_list_text gpus = rk_format_gpu_list(&mpirun->gpus.gpus);
    const char **next = words;
#define ADD(...)                                                                                   \
    next = mempcpy(next, (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}))

    ADD(mpirun->command.text, "-n", count.text, "-x", RK_TOKEN_VARIABLE, "-x",
        "OPENBLAS_NUM_THREADS");
    if (geteuid() == 0 && !passes(placement, "allow-run-as-root"))
        ADD("--allow-run-as-root");
    // Ranks go round the hosts, so that even a cell of two crosses the network.
    if (!passes(placement, "map-by"))
        ADD("--map-by", mentions(placement, "oversubscribe") ? "node" : "node:OVERSUBSCRIBE");
    else if (!mentions(placement, "oversubscribe"))
        ADD("--oversubscribe");
    if (!passes(placement, "bind-to")) // or concurrent jobs would all take core 0
        ADD("--bind-to", "none");
    if (placement->hostfile)
        ADD("--hostfile", placement->hostfile);
    for (int i = 0; i < placement->argument_count; i++)
        ADD(placement->arguments[i]);
    ADD(mpirun->program.text, RK_RANK_ARGUMENT, mpirun->plugin_folder.text, bytes.text,
        gpu_use.text);
    if (gpus.text[0])
        ADD(gpus.text);
#undef ADD

    rk_variables variables = {0};
    set_variables(&variables, placement, listener, process->reaper.folder.text);
    rk_label log = rk_label_of("/proc/self/fd/%d", process->log);
    rk_process_request request = {
        .words = words,
        .variables = &variables,
        .output = log.text,
        .seconds_to_end = mpirun->gpus.use == RK_NO_GPUS ? 1.5 : 6.5, // NCCL takes a while to close
    };
    rk_status status = rk_reaper_start(&process->reaper, &request, &(pid_t){0}, error);
    rk_variables_close(&variables);
    free(words);
    return status;
}

// Open MPI frames its messages with rules of dashes, which are left out.
int rk_end_mpirun(rk_mpirun_process *process, char *log, size_t log_size) {
    int fatal_signal = rk_reaper_close(&process->reaper);
    char text[4096] = "";
    char *rest = pread(process->log, text, sizeof text - 1, 0) > 0 ? text : NULL;
    log[0] = '\0';
    for (const char *word = NULL; (word = strsep(&rest, " \t\r\n"));)
        if (word[strspn(word, "-")])
            rk_text_append(log, log_size, "%s%s", log[0] ? " " : "", word);
    close(process->log);
    return fatal_signal;
}
