#include "harness/launch/gpu/inventory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "harness/launch/worker_pool.h"

enum { PATIENCE_SECONDS = 120, JOURNAL_BYTES = 4096 };

static bool is_elsewhere(const rk_cluster *cluster) {
    return cluster->mpirun.version.text[0] && rk_may_use_other_hosts(&cluster->mpirun.placement);
}

static void count(void *user, int64_t task, rk_journal *journal) {
    (void)task;
    rk_cluster *cluster = user;
    rk_error error;
    rk_status status = RK_OK;
    if (is_elsewhere(cluster)) {
        status = rk_cluster_launch(cluster, JOURNAL_BYTES, &error);
        rk_cluster_close(cluster);
    } else {
        rk_gpu_session session;
        status = rk_gpu_session_query(&session, cluster->mpirun.plugin_folder.text,
                                      &cluster->mpirun.gpus, &error);
        cluster->reports[0] = session.report;
    }
    if (status != RK_OK)
        rk_journal_abandon(journal, &error, RK_ENDS_THE_RUN);
}

static rk_status check_ending(void *user, const rk_task_end *end, rk_error *error) {
    (void)user;
    if (end->interruption.how == RK_RAN_TO_THE_END)
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM,
                        "CUDA %s while it counted the GPUs; see what nvidia-smi says",
                        end->interruption.how == RK_DIED ? "crashed" : "got stuck");
}

static void add_up_hosts(rk_gpu_inventory *inventory, const rk_gpu_report *reports, int ranks) {
    for (int rank = 0; rank < ranks; rank++) {
        const rk_gpu_report *report = &reports[rank];
        inventory->ranks[rank].local_rank = report->local_rank;
        inventory->ranks[rank].host_gpus = report->gpus.count;
        if (report->local_rank > 0)
            continue;
        inventory->hosts++;
        inventory->gpus += report->gpus.count;
        inventory->first.stands_in = inventory->first.stands_in || report->stands_in;
        inventory->first.has_exclusive_gpu |= report->has_exclusive_gpu;
        rk_add_distinct(&inventory->first.models, report->models.text);
        rk_add_distinct(&inventory->first.driver, report->driver.text);
        rk_add_distinct(&inventory->first.cuda, report->cuda.text);
        rk_add_distinct(&inventory->first.nccl, report->nccl.text);
    }
}

static void add_up_this_host(rk_gpu_inventory *inventory) {
    inventory->hosts = 1;
    inventory->gpus = inventory->first.gpus.count;
    for (int rank = 0; rank < RK_MAX_PROCESSES; rank++) {
        inventory->ranks[rank].local_rank = rank;
        inventory->ranks[rank].host_gpus = inventory->gpus;
    }
}

rk_status rk_take_gpu_inventory(rk_gpu_inventory *inventory, const rk_cluster *cluster,
                                rk_error *error) {
    rk_cluster copy = *cluster;
    size_t size = cluster->size * sizeof(rk_gpu_report);
    copy.reports = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (copy.reports == MAP_FAILED)
        return rk_error_set(error, RK_SYSTEM, "cannot count the GPUs: %s", strerror(errno));
    rk_pool pool = {
        .tasks = 1,
        .workers = 1,
        .timeout = is_elsewhere(cluster) ? 0 : PATIENCE_SECONDS, // a launch has its own limit
        .journal_bytes = JOURNAL_BYTES,
        .work = count,
        .collect = check_ending,
        .user = &copy,
    };
    rk_status status = rk_pool_run(&pool, error);
    *inventory = (rk_gpu_inventory){.first = copy.reports[0]};
    if (is_elsewhere(cluster))
        add_up_hosts(inventory, copy.reports, cluster->size);
    else
        add_up_this_host(inventory);
    munmap(copy.reports, size);
    return status;
}

rk_label rk_lack_of_gpus(const rk_gpu_inventory *inventory, int ranks, int devices) {
    for (int rank = ranks - 1; rank >= 0; rank--) {
        int needed = (inventory->ranks[rank].local_rank + 1) * devices;
        int found = inventory->ranks[rank].host_gpus;
        if (needed > found && inventory->hosts == 1)
            return rk_label_of("nccl needs %d GPUs for this topology, and has %d", needed, found);
        if (needed > found)
            return rk_label_of(
                "nccl needs %d GPUs for this topology, %d of them on rank %d's host, which has %d",
                ranks * devices, needed, rank, found);
    }
    return (rk_label){""};
}
