#include "harness/pytorch/checks/divergence_causes.h"

#include <math.h>
#include <string.h>

static const char SKIPPED_STEP[] =
    "Usually a rank decides from its own loss or gradients whether to call step(), so all-reduce "
    "that decision first.";

static void begin(const rk_copy *copy, const char *when, double distance, rk_finding *alarm) {
    rk_finding_add_rank(alarm, copy->partner->rank);
    rk_finding_add_rank(alarm, copy->rank);
    alarm->tensor = rk_label_of("%s%s", copy->name.text, when);
    alarm->error = distance;
    rk_finding_say(alarm, "%s differs ", alarm->tensor.text);
    if (distance > 0)
        rk_finding_say(alarm, "by %.2g in its norm ", distance);
    rk_finding_say(alarm, "between rank %d and rank %d", copy->partner->rank, copy->rank);
}

// The pair of this kind on the same two ranks that parted first, from step `earliest` up to the
// step in which `copy` did. NULL if there is none.
static const rk_copy *parted_before(const rk_copies *copies, const rk_copy *copy, rk_copy_kind kind,
                                    int earliest) {
    const rk_copy *first = NULL;
    RK_EACH_PAIR(other, copies) {
        int step = rk_parting_step(other);
        if (other->kind == kind && other->comparison.has_parted && other->rank == copy->rank &&
            other->partner->rank == copy->partner->rank && step >= earliest &&
            step <= rk_parting_step(copy) && (!first || step < rk_parting_step(first)))
            first = other;
    }
    return first;
}

static void blame_setting(const rk_copy *setting, rk_finding *alarm) {
    const rk_copy_comparison *pair = &setting->comparison;
    bool is_rate = strcmp(setting->name.text, "lr") == 0;
    if (is_rate)
        rk_finding_say(alarm, "the learning rates differ");
    else
        rk_finding_say(alarm, "the optimizers' %s differs", setting->name.text);
    rk_finding_say(alarm, " from step %d", rk_parting_step(setting));
    if (pair->theirs.number != pair->own.number)
        rk_finding_say(alarm, " (%g on rank %d, and %g on rank %d)", pair->theirs.number,
                       setting->partner->rank, pair->own.number, setting->rank);
    alarm->usual_cause =
        is_rate ? "Usually a scheduler is stepped on one rank only, or is given a rank's own loss "
                  "and not the mean over all ranks."
                : "Usually a setting is computed from a rank's own data, or is changed or loaded "
                  "on one rank only.";
}

static bool blame_ddp(const rk_copies *copies, const rk_copy *copy, rk_finding *alarm) {
    bool is_own = copy->comparison.own.note > copy->comparison.theirs.note;
    rk_copy_note note = is_own ? copy->comparison.own.note : copy->comparison.theirs.note;
    int rank = is_own ? copy->rank : copy->partner->rank;
    if (note == RK_NOTE_BYPASSED) {
        rk_finding_say(alarm, "its gradient was never reduced, because the forward pass bypassed "
                              "DDP");
        alarm->usual_cause = "Usually the program calls the inner module, or one of its methods, "
                             "where it must call the DDP wrapper.";
    } else if (note == RK_NOTE_NO_SYNC) {
        rk_finding_say(alarm, "its gradient was never reduced, because the step's last forward "
                              "pass ran under no_sync");
        alarm->usual_cause = "Usually no_sync covers every microbatch, or a short last group of "
                             "them. The last forward and backward of a step must be outside it.";
    } else if (note == RK_NOTE_UNUSED) {
        rk_finding_say(alarm,
                       "the unused parameter %s got no gradient on rank %d, which kept DDP from "
                       "reducing its bucket",
                       copies->ranks[rank].unused.text, rank);
        alarm->usual_cause = "Usually forward leaves a layer out. Remove or freeze the layer, or "
                             "give DDP find_unused_parameters=True.";
    } else if (note == RK_NOTE_UNFROZEN) {
        rk_finding_say(alarm, "its gradient was never reduced, because it was frozen when DDP was "
                              "built");
        alarm->usual_cause = "Usually a layer is unfrozen during training, and the model is not "
                             "wrapped in DDP again afterwards.";
    } else {
        return false;
    }
    return true;
}

static void blame_gradients(const rk_copy *copy, rk_finding *alarm) {
    bool was_reduced = copy->comparison.own.note == RK_NOTE_REDUCED;
    if (was_reduced || copy->basis == RK_BASIS_ALL_REDUCE ||
        copy->comparison.has_shared_gradients) {
        rk_finding_say(alarm, "its gradient was changed after the reduction%s",
                       was_reduced ? "" : ", or that was skipped in this step");
        alarm->usual_cause = "Usually each rank scales, clips or adds to its gradients by a value "
                             "of its own, or reads them before the reduction has ended.";
    } else if (copy->basis == RK_BASIS_PLACEMENT) {
        rk_finding_say(alarm, "its gradients differ");
        alarm->usual_cause = "Usually each rank clips by the norm of its own shards, or a gradient "
                             "that is a partial sum is not reduced.";
    } else {
        rk_finding_say(alarm, "its gradients differ, so they were not reduced over these ranks");
        alarm->usual_cause = "Usually the parameter is outside the DDP or FSDP wrapper, or a "
                             "hand-made all-reduce leaves it out.";
    }
}

static void blame_for_weight(const rk_copies *copies, const rk_copy *copy, rk_finding *alarm) {
    const rk_copy_comparison *pair = &copy->comparison;
    bool knows_gradients = pair->own.gradient && pair->theirs.gradient;
    bool has_equal_gradients = knows_gradients && pair->own.gradient == pair->theirs.gradient;
    const rk_copy *passes = parted_before(copies, copy, RK_COPY_PASSES, pair->last_equal + 1);
    const rk_copy *setting = parted_before(copies, copy, RK_COPY_SETTING, 0);
    if (rk_started_apart(copy) && pair->last_equal < 0) {
        rk_finding_say(alarm, "the copies started apart");
        alarm->usual_cause = "Usually the ranks have different seeds, or only one loads a "
                             "checkpoint, and nothing broadcasts these weights afterwards.";
    } else if (!has_equal_gradients && blame_ddp(copies, copy, alarm)) {
        return;
    } else if (!has_equal_gradients && parted_before(copies, copy, RK_COPY_INPUTS, 0)) {
        rk_finding_say(alarm, "the ranks of a tensor-parallel group were given different rows");
        alarm->usual_cause = "Usually the sampler splits the data over all ranks, where it must "
                             "split it only over the data-parallel dimension.";
    } else if (passes && !has_equal_gradients) {
        bool is_own = passes->comparison.own.number > passes->comparison.theirs.number;
        rk_finding_say(alarm, "rank %d skipped a step, or ran more forward passes for it",
                       is_own ? copy->rank : copy->partner->rank);
        alarm->usual_cause = SKIPPED_STEP;
    } else if (setting) {
        blame_setting(setting, alarm);
    } else if (knows_gradients && !has_equal_gradients) {
        blame_gradients(copy, alarm);
    } else {
        rk_finding_say(alarm, has_equal_gradients ? "the gradients and settings are equal, so the "
                                                    "weight or the optimizer's state was changed"
                                                  : "the ranks changed it in different ways");
        alarm->usual_cause = "Usually one rank loads or edits weights or optimizer state, or each "
                             "rank updates them from its own data.";
    }
}

static void blame_loading(const rk_copy *copy, rk_finding *alarm) {
    bool is_own = copy->comparison.own.number == RK_LOADED;
    rk_finding_say(alarm, "only rank %d has loaded its weights, and it has sent them to nobody",
                   is_own ? copy->rank : copy->partner->rank);
    alarm->usual_cause = "Usually one rank loads a checkpoint before the model is sharded, so the "
                         "other ranks' shards keep their initial values; load it on every rank, or "
                         "broadcast it.";
}

void rk_explain_unequal_copies(const rk_copies *copies, const rk_copy *copy, rk_finding *alarm) {
    const rk_copy_comparison *pair = &copy->comparison;
    double distance = fabs(pair->own.number - pair->theirs.number);
    if (copy->kind == RK_COPY_SETTING || copy->kind == RK_COPY_LOADING) {
        rk_finding_add_rank(alarm, copy->partner->rank);
        rk_finding_add_rank(alarm, copy->rank);
        rk_finding_say(alarm, "rank %d and rank %d update one model, but ", copy->partner->rank,
                       copy->rank);
        (copy->kind == RK_COPY_SETTING ? blame_setting : blame_loading)(copy, alarm);
        return;
    }
    begin(copy, "", distance, alarm);
    if (copy->kind == RK_COPY_TIED) {
        rk_finding_say(alarm,
                       ": it started equal to %s on rank %d, as an embedding and an output layer "
                       "with a tied weight do",
                       copy->partner->name.text, copy->partner->rank);
        alarm->usual_cause = "Usually the gradient of a tied weight is not summed between the "
                             "first and the last stage of the pipeline.";
    } else if (copy->kind == RK_COPY_BUFFER) {
        rk_finding_say(alarm, ": forward computes with this buffer, and nothing keeps it equal");
        alarm->usual_cause = "Usually a buffer is updated from a rank's own rows with no "
                             "all-reduce, or is drawn from a rank's own seed.";
    } else {
        if (alarm->kind == RK_REPLICA_DIVERGENCE)
            rk_finding_say(alarm, ", whose copies must be equal");
        rk_finding_say(alarm, copy->is_trained ? ": " : ": it is frozen, and ");
        blame_for_weight(copies, copy, alarm);
    }
}

void rk_explain_unequal_steps(const rk_copy *copy, const rk_copy *passes, rk_finding *alarm) {
    const rk_copy *theirs = copy->partner;
    begin(copy, ", after its last step,",
          fabs(copy->values.items[copy->values.count - 1].number -
               theirs->values.items[theirs->values.count - 1].number),
          alarm);
    theirs = passes->partner;
    rk_finding_say(
        alarm, ": rank %d took %s, and rank %d took %s", theirs->rank,
        rk_count_label(theirs->values.items[theirs->values.count - 1].moment + 1, "step").text,
        passes->rank,
        rk_count_label(passes->values.items[passes->values.count - 1].moment + 1, "step").text);
    alarm->usual_cause = SKIPPED_STEP;
}
