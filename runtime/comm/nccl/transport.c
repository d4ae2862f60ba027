// A rank's communication stream, and the events that order it against its compute stream.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/comm/nccl/operations.h"
#include "runtime/comm/nccl/plugin.h"

// Each takes some hundreds of megabytes of its GPU.
enum { MOST_COMMUNICATORS = 16 };

enum { OLDEST_VERSION = 21700, FIRST_VERSION_THAT_SHARES = 23003 };

// NCCL connects two ranks when an algorithm or a direction first needs them, which may be in any
// operation. Otherwise a call is on its stream well within this time.
#define CONNECTING_SECONDS 0.02

struct rk_nccl {
    rk_cuda *cuda;
    rk_communicators communicators;

    // For one job, since the rank's GPU depends on the job's devices.
    rk_gpu *gpu;
    cudaStream_t stream;
    // The first `unawaited` belong to the entries from `oldest` on, and the rest are spare. An
    // entry's is recorded on the compute stream as it is posted, and on ours as it ends.
    RK_ARRAY(cudaEvent_t) events;
    int unawaited;
    rk_ticket oldest;
    double issued_at;   // when the NCCL group at hand was given to NCCL; 0 until then
    bool is_setting_up; // as the client was last told
    rk_term_buffer terms;
    rk_device_transport_client client;
};

static bool select_gpu(rk_nccl *nccl) {
    return nccl->gpu && rk_gpu_select(nccl->gpu);
}

static bool record(rk_nccl *nccl, cudaEvent_t event, cudaStream_t stream) {
    return select_gpu(nccl) && RK_CUDA(nccl->cuda, cudaEventRecord, event, stream);
}

static bool wait_for(rk_nccl *nccl, cudaEvent_t event, cudaStream_t stream) {
    return select_gpu(nccl) && RK_CUDA(nccl->cuda, cudaStreamWaitEvent, stream, event, 0);
}

static cudaEvent_t event_of(const rk_nccl *nccl, const rk_work *work) {
    return nccl->events.items[work->ticket - nccl->oldest];
}

static void watch(void *self) {
    rk_watch_communicators(&((rk_nccl *)self)->communicators);
}

static void while_waiting(void *self, bool is_over) {
    rk_nccl *nccl = self;
    watch(nccl);
    nccl->client.device_wait(nccl->client.self, is_over);
}

static void begin_job(void *self, rk_device_transport_client client) {
    rk_nccl *nccl = self;
    *nccl = (rk_nccl){.cuda = nccl->cuda,
                      .communicators = nccl->communicators,
                      .gpu = rk_gpu_for(nccl->cuda, 0, 0),
                      .oldest = 1,
                      .client = client};
    nccl->cuda->while_waiting = while_waiting;
    nccl->cuda->user = nccl;
    (void)(select_gpu(nccl) &&
           RK_CUDA(nccl->cuda, cudaStreamCreateWithFlags, &nccl->stream, cudaStreamNonBlocking));
}

static void fence(void *self) {
    rk_nccl *nccl = self;
    rk_gpu *gpu = nccl->gpu;
    (void)(gpu && record(nccl, gpu->mark, nccl->stream) && wait_for(nccl, gpu->mark, gpu->stream) &&
           record(nccl, gpu->mark, gpu->stream) && wait_for(nccl, gpu->mark, nccl->stream));
}

static void end_job(void *self) {
    rk_nccl *nccl = self;
    bool sound = nccl->gpu && record(nccl, nccl->gpu->mark, nccl->stream) &&
                 rk_await_event(nccl->cuda, nccl->gpu->mark) &&
                 RK_CUDA(nccl->cuda, cudaStreamDestroy, nccl->stream);
    RK_EACH(event, nccl->events)
        sound = sound && RK_CUDA(nccl->cuda, cudaEventDestroy, *event);
    free(nccl->events.items);
    rk_term_buffer_close(nccl->cuda, &nccl->terms);
    nccl->cuda->while_waiting = NULL;
}

static bool add_event(rk_nccl *nccl) {
    cudaEvent_t event = NULL;
    if (select_gpu(nccl) &&
        RK_CUDA(nccl->cuda, cudaEventCreateWithFlags, &event, cudaEventDisableTiming) &&
        !RK_PUSH(&nccl->events, event))
        rk_error_no_memory(&nccl->cuda->error);
    return rk_cuda_is_sound(nccl->cuda);
}

static void posted(void *self, const rk_work *work) {
    rk_nccl *nccl = self;
    if (!rk_cuda_is_sound(nccl->cuda) ||
        (nccl->unawaited == nccl->events.count && !add_event(nccl)))
        return;
    nccl->unawaited++;
    record(nccl, event_of(nccl, work), nccl->gpu->stream);
}

static void ended(void *self, const rk_work *work) {
    rk_nccl *nccl = self;
    if (rk_cuda_is_sound(nccl->cuda))
        record(nccl, event_of(nccl, work), nccl->stream);
}

// A wait keeps what its event stood for at the call, so the event is spare at once.
static void awaited(void *self, const rk_work *work) {
    rk_nccl *nccl = self;
    if (!rk_cuda_is_sound(nccl->cuda))
        return;
    cudaEvent_t *events = nccl->events.items;
    cudaEvent_t event = event_of(nccl, work);
    wait_for(nccl, event, nccl->gpu->stream);
    nccl->oldest++;
    memmove(events, events + 1, --nccl->unawaited * sizeof *events);
    events[nccl->unawaited] = event;
}

static void prepare(void *self, rk_nccl_group *nccl_group) {
    rk_nccl *nccl = self;
    ncclUniqueId id;
    if (rk_has_data(nccl_group) && !rk_find_communicator(&nccl->communicators, nccl_group) &&
        RK_NCCL(nccl->cuda, ncclGetUniqueId, &id))
        memcpy(&nccl_group->key, &id, sizeof id);
}

static void note_set_up(rk_nccl *nccl, bool is_setting_up) {
    if (is_setting_up != nccl->is_setting_up)
        nccl->client.set_up(nccl->client.self, is_setting_up);
    nccl->is_setting_up = is_setting_up;
}

static bool launch(void *self, const rk_nccl_group *nccl_group) {
    rk_nccl *nccl = self;
    if (!select_gpu(nccl) || !rk_has_data(nccl_group))
        return rk_cuda_is_sound(nccl->cuda);
    rk_communicator *communicator = rk_find_communicator(&nccl->communicators, nccl_group);
    if (!communicator) {
        note_set_up(nccl, true);
        communicator = rk_add_communicator(&nccl->communicators, nccl_group);
    }
    if (!communicator)
        return false;
    if (!nccl->issued_at && rk_has_settled(nccl->cuda, communicator) &&
        wait_for(nccl, event_of(nccl, nccl_group->work), nccl->stream) &&
        rk_issue(nccl->cuda, nccl_group, communicator->handle, &nccl->terms, nccl->stream))
        nccl->issued_at = rk_now();
    if (!nccl->issued_at)
        return false;
    if (!rk_has_settled(nccl->cuda, communicator)) {
        if (rk_now() - nccl->issued_at > CONNECTING_SECONDS)
            note_set_up(nccl, true);
        return false;
    }
    note_set_up(nccl, false);
    nccl->issued_at = 0;
    return rk_finish_issue(nccl->cuda, nccl_group, &nccl->terms, nccl->stream);
}

static rk_device_transport device_transport(rk_nccl *nccl) {
    return (rk_device_transport){
        .self = nccl,
        .error = &nccl->cuda->error,
        .begin_job = begin_job,
        .end_job = end_job,
        .posted = posted,
        .ended = ended,
        .awaited = awaited,
        .prepare = prepare,
        .launch = launch,
        .fence = fence,
        .watch = watch,
    };
}

static int version_code(void) {
    int code = 0;
    return ncclGetVersion(&code) == ncclSuccess ? code : 0;
}

static rk_label version(void) {
    int code = version_code();
    return rk_label_of("%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
}

static bool can_nccl_share_gpus(void) {
    const char *setting = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return version_code() >= FIRST_VERSION_THAT_SHARES && setting && strcmp(setting, "1") == 0;
}

// NCCL refuses two ranks of one host on one GPU. So once every GPU has a rank, the next ranks claim
// to be on another host, and reach the first ones through sockets. It must precede all use of NCCL.
static void name_own_host(const rk_cuda *cuda) {
    int round = cuda->local_rank / cuda->gpu_count;
    rk_label host = {""};
    if (round == 0 || can_nccl_share_gpus())
        return;
    gethostname(host.text, sizeof host.text - 1);
    setenv("NCCL_HOSTID", rk_label_of("rankle-%d-%s", round, host.text).text, 1);
}

static rk_nccl *open_nccl(rk_cuda *cuda, rk_error *error) {
    if (version_code() < OLDEST_VERSION) {
        rk_error_set(error, RK_SYSTEM, "the nccl backend needs NCCL 2.%d or later, not %s",
                     OLDEST_VERSION / 100 % 100, version().text);
        return NULL;
    }
    unsetenv("NCCL_COMM_BLOCKING"); // it overrides the config, and a blocked rank cannot be heard
    name_own_host(cuda);
    rk_nccl *nccl = malloc(sizeof *nccl);
    if (nccl)
        *nccl = (rk_nccl){.cuda = cuda, .communicators = {.cuda = cuda}};
    else
        rk_error_no_memory(error);
    return nccl;
}

static bool is_crowded(const rk_nccl *nccl) {
    return nccl->communicators.all.count > MOST_COMMUNICATORS;
}

static void close_nccl(rk_nccl *nccl) {
    rk_close_communicators(&nccl->communicators);
    free(nccl);
}

const rk_nccl_plugin rk_nccl_entry = {
    .version = version,
    .open = open_nccl,
    .device_transport = device_transport,
    .is_crowded = is_crowded,
    .close = close_nccl,
};
