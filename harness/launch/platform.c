#include "harness/launch/platform.h"

#include <stdio.h>
#include <string.h>

#include "harness/launch/gpu/gpu_list.h"
#include "harness/launch/mpi/control_channel.h"
#include "harness/launch/worker_pool.h"
#include "reports/result.h"
#include "runtime/base/clock.h"
#include "runtime/comm/sim/sim.h"
#include "runtime/device/cpu/cpu.h"

rk_platform rk_default_platform(void) {
    return (rk_platform){.backend = "sim", .device = "cpu", .driver = rk_cpu_driver()};
}

static bool is(const char *given, const char *name) {
    return given && strcmp(given, name) == 0;
}

rk_status rk_check_platform_choice(rk_platform_choice choice, rk_error *error) {
    bool on_processes = is(choice.backend, "mpi") || is(choice.backend, "nccl");
    if (choice.backend && !on_processes && !is(choice.backend, "sim"))
        return rk_error_set(error, RK_INVALID,
                            "--backend: '%s' is no backend; there are sim, mpi and nccl",
                            choice.backend);
    if (choice.device && !is(choice.device, "cpu") && !is(choice.device, "cuda"))
        return rk_error_set(error, RK_INVALID,
                            "--device: '%s' is no device; there are cpu and cuda", choice.device);
    if (is(choice.backend, "nccl") && is(choice.device, "cpu"))
        return rk_error_set(
            error, RK_INVALID,
            "--backend nccl carries tensors between GPUs, so it cannot take --device cpu");
    if (choice.gpus && !is(choice.backend, "nccl") && !is(choice.device, "cuda"))
        return rk_error_set(error, RK_INVALID, "--gpus needs --device cuda or --backend nccl");
    if (choice.may_share_gpus && !is(choice.backend, "nccl") && !is(choice.device, "cuda"))
        return rk_error_set(error, RK_INVALID,
                            "--share-gpus needs --backend nccl or --device cuda");
    if (!on_processes && (choice.placement.hostfile || choice.placement.argument_count > 0))
        return rk_error_set(error, RK_INVALID,
                            "--hostfile and --mpirun-arg need --backend mpi or nccl");
    return RK_OK;
}

static rk_status find_gpus(rk_platform *platform, rk_error *error) {
    const rk_mpirun *launch = &platform->cluster.mpirun;
    const char *folder = launch->plugin_folder.text;
    if (rk_find_plugin(folder, RK_CUDA_PLUGIN, error) != RK_OK ||
        (launch->gpus.use == RK_WITH_NCCL &&
         rk_find_plugin(folder, RK_NCCL_PLUGIN, error) != RK_OK) ||
        rk_take_gpu_inventory(&platform->inventory, &platform->cluster, error) != RK_OK)
        return error->status;
    platform->device = platform->inventory.first.stands_in ? RK_STAND_IN_DEVICE : "cuda";
    platform->cluster.has_exclusive_gpu = platform->inventory.first.has_exclusive_gpu;
    return RK_OK;
}

rk_status rk_find_platform(rk_platform_choice choice, int most_ranks, rk_platform *platform,
                           rk_error *error) {
    *platform = rk_default_platform();
    rk_mpirun *launch = &platform->cluster.mpirun;
    if (rk_check_platform_choice(choice, error) != RK_OK ||
        (choice.gpus && rk_parse_gpu_list(choice.gpus, &launch->gpus.gpus, error) != RK_OK))
        return error->status;
    platform->backend = is(choice.backend, "nccl")  ? "nccl"
                        : is(choice.backend, "mpi") ? "mpi"
                                                    : "sim";
    platform->has_cluster = !is(platform->backend, "sim");
    platform->cluster.size = most_ranks < RK_MAX_PROCESSES ? most_ranks : RK_MAX_PROCESSES;
    platform->may_share_gpus = choice.may_share_gpus;
    launch->placement = choice.placement;
    launch->gpus.use = is(choice.backend, "nccl")  ? RK_WITH_NCCL
                       : is(choice.device, "cuda") ? RK_WITH_CUDA
                                                   : RK_NO_GPUS;
    if (!platform->has_cluster && !rk_platform_has_gpus(platform))
        return RK_OK;
    if (rk_find_own_path(&launch->program, &launch->plugin_folder, error) != RK_OK)
        return error->status;
    if (choice.plugin_folder)
        rk_text_copy(launch->plugin_folder.text, sizeof launch->plugin_folder.text,
                     choice.plugin_folder);
    if (platform->has_cluster && rk_find_mpirun(launch, error) != RK_OK)
        return error->status;
    return rk_platform_has_gpus(platform) ? find_gpus(platform, error) : RK_OK;
}

bool rk_platform_has_gpus(const rk_platform *platform) {
    return platform->cluster.mpirun.gpus.use != RK_NO_GPUS;
}

bool rk_platform_is_elsewhere(const rk_platform *platform) {
    return platform->has_cluster && rk_may_use_other_hosts(&platform->cluster.mpirun.placement);
}

static bool uses_nccl(const rk_platform *platform) {
    return platform->cluster.mpirun.gpus.use == RK_WITH_NCCL;
}

bool rk_platform_lacks_gpus(const rk_platform *platform, int ranks, int devices) {
    return uses_nccl(platform) && ranks <= RK_MAX_PROCESSES &&
           rk_lack_of_gpus(&platform->inventory, ranks, devices).text[0];
}

rk_label rk_platform_refusal(const rk_platform *platform, int ranks, int devices) {
    if (platform->has_cluster && ranks > RK_MAX_PROCESSES)
        return rk_label_of("%s runs at most %d ranks, and this topology has %d; use --backend sim",
                           platform->backend, RK_MAX_PROCESSES, ranks);
    if (platform->may_share_gpus || !rk_platform_lacks_gpus(platform, ranks, devices))
        return (rk_label){""};
    return rk_label_of("%s; add --share-gpus",
                       rk_lack_of_gpus(&platform->inventory, ranks, devices).text);
}

void rk_platform_prepare(rk_platform *platform, int most_ranks, double timeout) {
    platform->cluster.size = most_ranks;
    platform->cluster.timeout = timeout;
}

static int how_many_fit(int room, int each) {
    return room > each ? room / each : 1;
}

int rk_platform_workers(const rk_platform *platform, int wanted, int ranks, int devices) {
    bool elsewhere = rk_platform_is_elsewhere(platform);
    int filling =
        elsewhere ? 1 : how_many_fit(rk_available_cores(), platform->has_cluster ? ranks : 1);
    int workers = wanted ? wanted : filling;
    if (!rk_platform_has_gpus(platform))
        return workers;
    int gpus_each = wanted && !uses_nccl(platform) ? 1 : devices;
    int most = elsewhere ? 1 : how_many_fit(platform->inventory.gpus, gpus_each);
    return workers < most ? workers : most;
}

void rk_platform_divide(rk_platform *platform, int workers, int index) {
    if (workers > 1 && rk_platform_has_gpus(platform))
        platform->cluster.mpirun.gpus.gpus =
            rk_gpu_share(&platform->inventory.first.gpus, workers, index);
}

// Like a launch, it counts toward no cell's time or limit.
static bool start_gpus(rk_platform *platform, rk_journal *journal) {
    const rk_mpirun *launch = &platform->cluster.mpirun;
    rk_error error;
    double start = rk_now();
    rk_journal_add_untimed_seconds(journal, RK_GPU_START_SECONDS);
    rk_status status = rk_gpu_session_open(&platform->session, launch->plugin_folder.text,
                                           &launch->gpus, RK_EVERY_RANK, &error);
    if (status == RK_OK)
        status = rk_gpu_session_start(&platform->session, 1, &error);
    rk_journal_add_untimed_seconds(journal, rk_now() - start - RK_GPU_START_SECONDS);
    if (status != RK_OK)
        rk_journal_abandon(journal, &error, RK_ENDS_THE_RUN);
    return status == RK_OK;
}

bool rk_run_pass(rk_platform *platform, rk_job job, rk_journal *journal, int pass,
                 unsigned event_kinds) {
    if (platform->has_cluster) {
        rk_cluster_run(&platform->cluster, &job, journal, pass, event_kinds);
        return true;
    }
    job.recorder = rk_journal_begin(journal, pass, event_kinds);
    if (job.world_size > 1)
        rk_journal_fold_repeats(journal);
    if (rk_platform_has_gpus(platform) && !platform->session.cuda && !start_gpus(platform, journal))
        return false;
    job.driver = platform->session.cuda ? rk_gpu_session_driver(&platform->session, job.devices)
                                        : platform->driver;
    rk_error error;
    rk_status status = rk_sim_run(&job, &error);
    // These are the machine's failures, and no finding about the job.
    if (rk_gpu_session_settle(&platform->session, &error) != RK_OK) {
        rk_journal_abandon(journal, &error, RK_ENDS_THE_WORKER);
        return false;
    }
    if (status == RK_SYSTEM)
        rk_journal_abandon(journal, &error, RK_ENDS_THE_TASK);
    return status == RK_OK;
}

void rk_platform_close(rk_platform *platform) {
    rk_cluster_close(&platform->cluster);
    rk_gpu_session_close(&platform->session);
}

void rk_warn_of_stand_ins(void) {
    fputs("rankle: warning: this build runs on stand-ins for CUDA and NCCL, and on no GPU\n",
          stderr);
}
