// The process that is an MPI rank: it loads the plugins, and runs the jobs that it is given.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/base/plugins.h"
#include "harness/launch/mpi/control_channel.h"
#include "harness/launch/mpi/rank_process.h"
#include "runtime/comm/mpi/plugin.h"

typedef struct {
    const rk_member *member;
    const rk_mpi_plugin *plugin;
    rk_mpi *mpi;
    rk_gpu_session gpus;
    rk_error error; // once set, no further job can run
    bool gpus_failed_to_start;
} rank_process;

static void note_wait(void *self, bool begins) {
    const rk_member *member = self;
    member->signals->waits++;
    if (begins)
        rk_send_message(member->socket, RK_MESSAGE_EVENTS, NULL, 0);
}

static void note_set_up(void *self, bool begins) {
    rk_send_message(((const rk_member *)self)->socket, RK_MESSAGE_SET_UP, &(int){begins},
                    sizeof(int));
}

static bool is_stopped(void *self) {
    return ((const rk_member *)self)->signals->stopped;
}

static bool start_gpus(rank_process *self, int devices) {
    if (!rk_gpu_session_must_start(&self->gpus, devices))
        return true;
    note_set_up((void *)self->member, true);
    self->gpus_failed_to_start = rk_gpu_session_start(&self->gpus, devices, &self->error) != RK_OK;
    note_set_up((void *)self->member, false);
    return !self->gpus_failed_to_start;
}

static void run_job(rank_process *self, const rk_message *message) {
    const rk_member *member = self->member;
    const rk_start_order *order = (const rk_start_order *)message->bytes;
    const rk_rank_program *const *program = member->programs;
    while (*program && strcmp((*program)->name, order->program) != 0)
        program++;
    if (!*program) {
        rk_error_set(&self->error, RK_SYSTEM, "there is no program '%s'", order->program);
        return;
    }
    if (!start_gpus(self, order->devices))
        return;
    rk_job job = {
        .main = (*program)->main,
        .user = &job.portable,
        .portable = {order->program, order + 1, message->size - sizeof *order},
        .world_size = order->world_size,
        .devices = order->devices,
        .budget = order->budget,
        .eager = order->eager,
        .seed = order->seed,
        .driver = rk_gpu_session_driver(&self->gpus, order->devices),
        .recorder = rk_journal_begin(member->journal, order->pass, order->event_kinds),
    };
    rk_abort_hook hook = {note_wait, note_set_up, is_stopped, (void *)member};
    if (self->plugin->run(self->mpi, &job, rk_gpu_session_transport(&self->gpus), hook,
                          &self->error) == RK_OK)
        rk_gpu_session_settle(&self->gpus, &self->error);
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

static void get_ready(rank_process *self) {
    const rk_member *member = self->member;
    keep_segments_with_the_session();
    self->plugin = rk_load_plugin(member->plugin_folder, RK_MPI_PLUGIN, &self->error);
    if (self->plugin)
        self->mpi = self->plugin->open(member->rank, member->size, &self->error);
    if (self->mpi)
        rk_gpu_session_open(&self->gpus, member->plugin_folder, &member->gpus, member->local_rank,
                            &self->error);
    rk_readiness readiness = {.gpus = self->gpus.report};
    rk_text_copy(readiness.problem, sizeof readiness.problem, self->error.message);
    rk_send_message(member->socket, RK_MESSAGE_READY, &readiness, sizeof readiness);
}

bool rk_serve_jobs(const rk_member *member) {
    dup2(STDOUT_FILENO, STDERR_FILENO); // the user sees mpirun's output, but not its complaints
    rank_process self = {.member = member};
    get_ready(&self);
    // After a failure it still waits to be dismissed: ending now would look like a crash.
    for (rk_message order; rk_receive_message(member->socket, &order); free(order.bytes)) {
        if (self.mpi && self.error.status == RK_OK)
            run_job(&self, &order);
        rk_job_result result = {.status = self.error.status,
                                .ends_the_run = self.gpus_failed_to_start};
        rk_text_copy(result.problem, sizeof result.problem, self.error.message);
        rk_send_message(member->socket,
                        rk_gpu_session_is_crowded(&self.gpus) ? RK_MESSAGE_RETIRED
                                                              : RK_MESSAGE_DONE,
                        &result, sizeof result);
        if (self.error.status != RK_OK) // only now that it is told, since aborting NCCL may block
            rk_gpu_session_close(&self.gpus);
    }
    rk_gpu_session_close(&self.gpus);
    if (self.mpi)
        self.plugin->close(self.mpi);
    return self.error.status == RK_OK;
}
