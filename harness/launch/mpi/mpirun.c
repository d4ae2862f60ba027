#include "harness/launch/mpi/mpirun.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/launch/gpu/list.h"

static rk_status read_version(rk_mpirun *mpirun, rk_error *error) {
    char line[128] = "";
    FILE *output = popen("mpirun --version 2>/dev/null", "r");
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

typedef struct {
    const rk_placement *placement;
    const rk_listener *listener;
} launch_facts;

// These are defaults: the user's own variables and arguments override them.
static void set_environment(const void *user, const char *folder) {
    const launch_facts *facts = user;
    setenv(RK_INVITATION_VARIABLE, facts->listener->invitation, 1);
    setenv("OPENBLAS_NUM_THREADS", "1", 1); // or every rank starts a thread a core
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 0); // saves a second after a crash
    if (!is_in_allocation()) // Slurm would make the folder on every node, and leave it there
        setenv("TMPDIR", folder, 1);
    if (!rk_may_use_other_hosts(facts->placement)) { // saves probing for networks
        setenv("OMPI_MCA_pml", "ob1", 0);
        setenv("OMPI_MCA_btl", "self,vader", 0);
    }
}

rk_status rk_start_mpirun(const rk_mpirun *mpirun, int ranks, size_t journal_bytes,
                          const rk_listener *listener, rk_keeper *keeper, rk_error *error) {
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

    ADD("mpirun", "-n", count.text, "-x", RK_INVITATION_VARIABLE, "-x", "OPENBLAS_NUM_THREADS");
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

    rk_kept_command command = {
        .arguments = (char *const *)words,
        .prepare = set_environment,
        .user = &(launch_facts){placement, listener},
        .seconds_to_end = mpirun->gpus.use == RK_NO_GPUS ? 1.5 : 6.5, // NCCL takes a while to close
        .file_to_close = listener->socket,
    };
    rk_status status = rk_keeper_start(keeper, &command, error);
    free(words);
    return status;
}
