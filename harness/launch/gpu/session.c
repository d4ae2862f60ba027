#include "harness/launch/gpu/session.h"

#include <string.h>

#include "harness/base/plugins.h"
#include "runtime/device/cpu/cpu.h"

void rk_add_distinct(rk_label *list, const char *name) {
    if (!strstr(rk_label_of(", %s, ", list->text).text, rk_label_of(", %s, ", name).text))
        rk_text_append(list->text, sizeof list->text, "%s%s", list->text[0] ? ", " : "", name);
}

static rk_status choose_gpus(rk_gpu_report *report, const rk_device_query *query,
                             const rk_gpu_list *wanted, rk_error *error) {
    report->gpus.count = wanted->count ? wanted->count : query->count;
    for (int i = 0; i < report->gpus.count; i++) {
        int ordinal = wanted->count ? wanted->ordinals[i] : i;
        if (ordinal >= query->count)
            return rk_error_set(error, RK_SYSTEM,
                                "--gpus names GPU %d, but CUDA sees %s, numbered from 0", ordinal,
                                rk_count_label(query->count, "GPU").text);
        report->gpus.ordinals[i] = ordinal;
        report->has_exclusive_gpu = report->has_exclusive_gpu || query->is_exclusive[ordinal];
        rk_add_distinct(&report->models, query->models[ordinal].text);
    }
    return RK_OK;
}

rk_status rk_gpu_session_query(rk_gpu_session *session, const char *plugin_folder,
                               const rk_gpu_order *order, rk_error *error) {
    *session = (rk_gpu_session){0};
    if (order->use == RK_NO_GPUS)
        return RK_OK;
    rk_device_query query;
    session->cuda_plugin = rk_load_plugin(plugin_folder, RK_CUDA_PLUGIN, error);
    if (!session->cuda_plugin || session->cuda_plugin->query_devices(&query, error) != RK_OK)
        return rk_error_prefix(error, "the cuda device cannot be used");
    session->report =
        (rk_gpu_report){.driver = query.driver, .cuda = query.cuda, .stands_in = query.stands_in};
    if (order->use == RK_WITH_NCCL) {
        session->nccl_plugin = rk_load_plugin(plugin_folder, RK_NCCL_PLUGIN, error);
        if (!session->nccl_plugin)
            return rk_error_prefix(error, "the nccl backend cannot be used");
        session->report.nccl = session->nccl_plugin->version();
    }
    return choose_gpus(&session->report, &query, &order->gpus, error);
}

rk_status rk_gpu_session_open(rk_gpu_session *session, const char *plugin_folder,
                              const rk_gpu_order *order, int local_rank, rk_error *error) {
    rk_status status = rk_gpu_session_query(session, plugin_folder, order, error);
    if (status != RK_OK || !session->cuda_plugin)
        return status;
    session->report.local_rank = local_rank;
    session->cuda = session->cuda_plugin->open(&session->report.gpus, local_rank, error);
    if (!session->cuda)
        return error->status;
    if (!session->nccl_plugin)
        return RK_OK;
    session->nccl = session->nccl_plugin->open(session->cuda, error);
    if (!session->nccl)
        return error->status;
    session->transport = session->nccl_plugin->device_transport(session->nccl);
    return RK_OK;
}

void rk_gpu_session_close(rk_gpu_session *session) {
    if (session->nccl)
        session->nccl_plugin->close(session->nccl);
    if (session->cuda)
        session->cuda_plugin->close(session->cuda);
    *session = (rk_gpu_session){0};
}

bool rk_gpu_session_must_start(const rk_gpu_session *session, int devices) {
    return session->cuda && session->started_for != (devices ? devices : 1);
}

rk_status rk_gpu_session_start(rk_gpu_session *session, int devices, rk_error *error) {
    session->started_for = devices ? devices : 1;
    return session->cuda_plugin->start(session->cuda, session->started_for, error);
}

rk_driver rk_gpu_session_driver(const rk_gpu_session *session, int devices) {
    return session->cuda ? session->cuda_plugin->driver(session->cuda, devices) : rk_cpu_driver();
}

const rk_device_transport *rk_gpu_session_transport(const rk_gpu_session *session) {
    return session->nccl ? &session->transport : NULL;
}

rk_status rk_gpu_session_settle(const rk_gpu_session *session, rk_error *error) {
    return session->cuda ? session->cuda_plugin->settle(session->cuda, error) : RK_OK;
}

bool rk_gpu_session_is_crowded(const rk_gpu_session *session) {
    return session->nccl && session->nccl_plugin->is_crowded(session->nccl);
}
