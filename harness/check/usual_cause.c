#include "harness/check/usual_cause.h"

// Each is a single sentence, which is how a report finds it when it has to shorten a message.
static const char *cause_of_kind(rk_finding_kind kind) {
    switch (kind) {
    case RK_NO_FINDING:
        break;
    case RK_CRASH:
        return "The usual cause is a fault in native code, or the system killing a process that "
               "has run out of memory.";
    case RK_RACE:
        return "The usual cause is an operation with async_op=True whose tensor is used before "
               "wait() is called.";
    case RK_COLLECTIVE_MISMATCH:
        return "The usual cause is a branch or a shape that depends on the rank or on its data, so "
               "that the ranks do not make the same calls in the same order.";
    case RK_ERROR:
        return "The usual cause, if the job works alone, is data, a file or a setting that differs "
               "between the ranks.";
    case RK_DEADLOCK:
        return "The usual cause is a call that only some ranks make, because of a branch on the "
               "rank or because their loops have different lengths.";
    case RK_TIMEOUT:
        return "The usual cause is a job that needs more time than it was given, or a rank that is "
               "stuck outside torch.distributed, as on a lock or a loader.";
    case RK_REPLICA_DIVERGENCE:
        return "The usual cause is that each rank changes its own copy, with a value that the "
               "ranks never agreed on.";
    case RK_REFERENCE_DIVERGENCE:
        return "The usual cause is a quantity that each rank takes from its own share of the "
               "batch, where it should come from the whole batch.";
    case RK_LEAK:
        return "The usual cause is a reference that keeps a tensor or its graph alive after its "
               "step.";
    case RK_SHARED_GROUP:
        return "The usual cause is a background thread, such as one that saves or logs, which has "
               "no process group of its own.";
    case RK_NCCL_ORDER:
        return "The usual cause is asynchronous calls that the ranks post in different orders, "
               "which gloo runs side by side and NCCL in turn.";
    case RK_REPEATED_SAMPLES:
        return "The usual cause is a DataLoader without a DistributedSampler, or a stream that is "
               "not split among the ranks and their workers.";
    case RK_REPEATED_ORDER:
        return "The usual cause is that the sampler's set_epoch() is not called before each epoch.";
    case RK_EVALUATION_PADDING:
        return "The usual cause is a DistributedSampler, which repeats samples to give each rank "
               "the same number, together with a metric that counts them all.";
    case RK_COPY_DIVERGENCE:
        return "The usual cause is a module or a buffer that is outside the data-parallel wrapper, "
               "so that each rank initializes or updates its own.";
    case RK_UNTRAINED_PARAMETERS:
        return "The usual cause is an optimizer that was built before the model was wrapped, moved "
               "or given a new layer.";
    case RK_ZERO_LEARNING_RATE:
        return "The usual cause is a schedule that is stepped too often, or whose length was "
               "worked out for another number of ranks.";
    case RK_NOT_FINITE:
        return "The usual cause is an overflow in half precision, or a division by a count that is "
               "zero on one rank.";
    case RK_LOSS_SCALE:
        return "The usual cause is a loss that is divided by the number of accumulation steps "
               "twice, or not at all.";
    case RK_DETACHED_GATHER:
        return "The usual cause is dist.all_gather where torch.distributed.nn's was needed; if no "
               "gradient is meant to flow, detach the rows before they are gathered.";
    }
    return NULL;
}

const char *rk_usual_cause_of(const rk_finding *finding) {
    return finding->usual_cause ? finding->usual_cause : cause_of_kind(finding->kind);
}
