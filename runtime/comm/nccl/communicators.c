#include "runtime/comm/nccl/communicators.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"

enum { CLOSING_SECONDS = 5 };

_Static_assert(sizeof(ncclUniqueId) == sizeof(rk_communicator_id), "a key is a unique id");

bool rk_nccl_succeeded(rk_cuda *cuda, ncclResult_t result, const char *function) {
    if (result == ncclSuccess || result == ncclInProgress)
        return true;
    const char *detail = ncclGetLastError(NULL);
    rk_error_set(&cuda->error, result == ncclRemoteError ? RK_ABORTED : RK_SYSTEM,
                 "%s failed: %s%s%s", function, ncclGetErrorString(result),
                 detail && *detail ? ": " : "", detail ? detail : "");
    return false;
}

rk_communicator *rk_find_communicator(const rk_communicators *set,
                                      const rk_nccl_group *nccl_group) {
    RK_EACH(known, set->all)
        if ((*known)->devices == set->cuda->devices && (*known)->size == nccl_group->size &&
            memcmp((*known)->members, nccl_group->members, nccl_group->size * sizeof(int)) == 0)
            return *known;
    return NULL;
}

rk_communicator *rk_add_communicator(rk_communicators *set, const rk_nccl_group *nccl_group) {
    rk_communicator *made = calloc(1, sizeof *made + nccl_group->size * sizeof(int));
    if (!made || !RK_PUSH(&set->all, made)) {
        free(made);
        rk_error_no_memory(&set->cuda->error);
        return NULL;
    }
    made->devices = set->cuda->devices;
    made->size = nccl_group->size;
    memcpy(made->members, nccl_group->members, nccl_group->size * sizeof(int));

    ncclUniqueId id;
    memcpy(&id, &nccl_group->key, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return RK_NCCL(set->cuda, ncclCommInitRankConfig, &made->handle, nccl_group->size, id,
                   nccl_group->index, &config)
               ? made
               : NULL;
}

static bool is_idle(rk_cuda *cuda, const rk_communicator *communicator) {
    ncclResult_t state = ncclSuccess;
    return RK_NCCL(cuda, ncclCommGetAsyncError, communicator->handle, &state) &&
           rk_nccl_succeeded(cuda, state, "NCCL") && state == ncclSuccess;
}

// Older versions of NCCL keep the finished call on the thread until its communicator is next used
// for more than polling, and crash if another is used first. Asking for its size is such a use.
bool rk_has_settled(rk_cuda *cuda, const rk_communicator *communicator) {
    int size = 0;
    return is_idle(cuda, communicator) && RK_NCCL(cuda, ncclCommCount, communicator->handle, &size);
}

void rk_watch_communicators(rk_communicators *set) {
    RK_EACH(communicator, set->all)
        is_idle(set->cuda, *communicator);
}

// As one group, or each could wait for another's kernel. Whatever these return, there is nothing
// further to try, and the first failure is the cause.
static void abort_the_rest(rk_communicators *set) {
    (void)ncclGroupStart();
    RK_EACH(communicator, set->all)
        if ((*communicator)->handle)
            (void)ncclCommAbort((*communicator)->handle);
    (void)ncclGroupEnd();
}

// In the order of their making, which is the same on every rank. A peer may have gone, so there is
// a deadline.
void rk_close_communicators(rk_communicators *set) {
    rk_cuda *cuda = set->cuda;
    double deadline = rk_now() + CLOSING_SECONDS;
    RK_EACH(each, set->all) {
        rk_communicator *communicator = *each;
        bool finalized = false;
        if (rk_now() < deadline && RK_NCCL(cuda, ncclCommFinalize, communicator->handle))
            while (!(finalized = is_idle(cuda, communicator)) && rk_cuda_is_sound(cuda) &&
                   rk_now() < deadline)
                sched_yield();
        if (finalized) {
            rk_nccl_succeeded(cuda, ncclCommDestroy(communicator->handle), "ncclCommDestroy");
            communicator->handle = NULL;
        }
    }
    abort_the_rest(set);
    RK_EACH(communicator, set->all)
        free(*communicator);
    free(set->all.items);
}
