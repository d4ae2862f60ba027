// The process that is an MPI rank: it loads the plugin, and runs the jobs that it is given.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/cluster/channel.h"
#include "harness/cluster/member.h"
#include "runtime/comm/mpi/plugin.h"
#include "runtime/device/cpu/cpu.h"

static void note_wait(void *self, bool begins) {
    const rk_member *member = self;
    member->signals->waits++;
    if (begins)
        rk_send_message(member->socket, RK_MESSAGE_EVENTS, NULL, 0);
}

static bool is_stopped(void *self) {
    return ((const rk_member *)self)->signals->stopped;
}

static void report(const rk_member *member, rk_message_kind kind, const rk_error *error) {
    rk_send_message(member->socket, kind, error->message,
                    error->status == RK_OK ? 0 : strlen(error->message));
}

static void run_job(const rk_member *member, const rk_mpi_plugin *plugin, rk_mpi *mpi,
                    const rk_message *message, rk_error *error) {
    const rk_start_order *order = (const rk_start_order *)message->bytes;
    const rk_rank_program *const *program = member->programs;
    while (*program && strcmp((*program)->name, order->program) != 0)
        program++;
    if (!*program) {
        rk_error_set(error, RK_SYSTEM, "there is no program '%s'", order->program);
        return;
    }
    rk_job job = {
        .main = (*program)->main,
        .user = &job.portable,
        .portable = {order->program, order + 1, message->size - sizeof *order},
        .world_size = order->world_size,
        .devices = order->devices,
        .budget = order->budget,
        .eager = order->eager,
        .seed = order->seed,
        .driver = rk_cpu_driver(),
        .recorder = rk_journal_begin(member->journal, order->pass, order->event_kinds),
    };
    plugin->run(mpi, &job, (rk_overseer){note_wait, is_stopped, (void *)member}, error);
    fflush(stdout);
}

// Open MPI leaves its segments in /dev/shm if a rank is killed. In mpirun's own folder for the
// session they go with it, on every host.
static void keep_segments_with_the_session(void) {
    const char *folder = getenv("PMIX_SERVER_TMPDIR");
    if (folder) {
        setenv("OMPI_MCA_btl_vader_backing_directory", folder, 0);
        setenv("OMPI_MCA_btl_sm_backing_directory", folder, 0);
    }
}

bool rk_serve_jobs(const rk_member *member) {
    dup2(STDOUT_FILENO, STDERR_FILENO); // the user sees mpirun's output, but not its complaints
    keep_segments_with_the_session();
    rk_error error = {0};
    void *library = dlopen(member->plugin, RTLD_NOW | RTLD_GLOBAL); // for Open MPI's own plugins
    const rk_mpi_plugin *plugin = library ? dlsym(library, RK_MPI_PLUGIN_SYMBOL) : NULL;
    if (!plugin)
        rk_error_set(&error, RK_SYSTEM, "%s; install Open MPI on that host, or run `make` again",
                     dlerror());
    rk_mpi *mpi = plugin ? plugin->open(member->rank, member->size, &error) : NULL;
    report(member, RK_MESSAGE_READY, &error);

    // After a failure it still waits to be dismissed: ending now would look like a crash.
    for (rk_message order; rk_receive_message(member->socket, &order); free(order.bytes)) {
        if (mpi && error.status == RK_OK)
            run_job(member, plugin, mpi, &order, &error);
        report(member, RK_MESSAGE_DONE, &error);
    }
    if (mpi)
        plugin->close(mpi);
    return error.status == RK_OK;
}
