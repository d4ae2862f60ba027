// Decides which tensors that differ between ranks should have been copies.
#include <string.h>

#include "harness/pytorch/checks/divergence_causes.h"
#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/exec/job_log.h"

// What all the pairs of one rank say of it and the lower ranks.
typedef struct {
    bool has_replicas;      // some weight is known to be a copy
    bool has_started_apart; // some trained weight has
    int part;               // how many lower ranks hold other parts of its model
} rank_summary;

typedef struct {
    const rk_copies *copies;
    const rk_job_log *log;
    rank_summary *ranks; // [world_size]
} evidence;

static bool receive(void *state, const rk_job_log *log, int rank, json_t *message) {
    const rk_rank_log *own = &log->ranks[rank];
    rk_copy_sender sender = {rank, log->world_size, own->earlier_trainings, own->step};
    return rk_copies_receive(state, sender, message);
}

static bool is_weight(const rk_copy *copy) {
    return copy->kind == RK_COPY_STEPPED || copy->kind == RK_COPY_FORWARD;
}

static bool is_declared(const rk_copy *copy) {
    return is_weight(copy) && copy->basis >= RK_BASIS_DDP;
}

// Weight decay alone moves unrelated weights alike, so gradients count where they are known.
// Otherwise it takes two steps, since Adam's first depends only on the gradient's signs.
static bool was_trained_alike(const rk_copy *copy) {
    return copy->kind == RK_COPY_STEPPED ? copy->comparison.has_shared_gradients
                                         : copy->is_trained && copy->comparison.moves_together == 2;
}

// The two ranks exchange activations, so one name may well stand for two shards, experts or stages.
static bool is_copy_within_a_model(const evidence *self, const rk_copy *copy) {
    unsigned exchanges = self->copies->ranks[copy->rank].exchanges;
    if (copy->kind != RK_COPY_STEPPED || !rk_started_equal(copy))
        return false;
    if (was_trained_alike(copy))
        return copy->is_varied || copy->is_norm;
    // If the shards have seeds of their own, then what starts equal was meant to. Sequence
    // parallelism, which both gathers and sums, replicates its norms.
    bool is_sequence_parallel = exchanges == (RK_EXCHANGES_GATHERS | RK_EXCHANGES_SUMS);
    return !(exchanges & RK_EXCHANGES_MESSAGES) && self->ranks[copy->rank].has_started_apart &&
           !copy->may_be_shard && (copy->is_varied || (copy->is_norm && is_sequence_parallel));
}

// The two ranks compute the same part of a model, each on its own.
static bool is_copy_between_models(const evidence *self, const rk_copy *copy) {
    const rank_summary *rank = &self->ranks[copy->rank];
    if (!copy->is_trained || rank->has_replicas || copy->has_split_data)
        return true;
    return rk_started_equal(copy) && (copy->is_varied || !rank->has_started_apart);
}

static bool were_exchanges_seen(const rk_job_log *log) {
    return !((log->checks_off | log->lost_checks) & RK_CHECK_COLLECTIVES);
}

static rk_finding_kind judge_inferred(const evidence *self, const rk_copy *copy) {
    const rk_job_log *log = self->log;
    const rk_copy_holder *holders = self->copies->ranks;
    int partner = copy->partner->rank;
    if (!were_exchanges_seen(log))
        return copy->kind == RK_COPY_STEPPED && was_trained_alike(copy) ? RK_COPY_DIVERGENCE
                                                                        : RK_NO_FINDING;
    if (log->ranks[copy->rank].worlds == 0)
        return RK_NO_FINDING;
    if (holders[copy->rank].model == holders[partner].model)
        return is_copy_within_a_model(self, copy) ? RK_COPY_DIVERGENCE : RK_NO_FINDING;
    if (was_trained_alike(copy))
        return RK_REPLICA_DIVERGENCE;
    if (copy->may_be_shard || self->ranks[copy->rank].part != self->ranks[partner].part)
        return RK_NO_FINDING;
    return is_copy_between_models(self, copy) ? RK_COPY_DIVERGENCE : RK_NO_FINDING;
}

// Gathered weights are equal whatever each rank did to its shard, so only the optimizer shows it.
static bool updates_shards_of_one_model(const evidence *self, const rk_copy *copy) {
    if (!copy->may_be_shard || copy->basis != RK_BASIS_INFERRED)
        return copy->may_be_shard;
    RK_EACH_PAIR(weight, self->copies)
    if (weight->rank == copy->rank && weight->partner->rank == copy->partner->rank &&
        weight->kind == RK_COPY_FORWARD && was_trained_alike(weight))
        return true;
    return false;
}

static bool is_loaded_in_part(const evidence *self, const rk_copy *copy) {
    double own = copy->comparison.own.number;
    double theirs = copy->comparison.theirs.number;
    return own != RK_LOADED_AND_PASSED_ON && theirs != RK_LOADED_AND_PASSED_ON &&
           were_exchanges_seen(self->log) && updates_shards_of_one_model(self, copy);
}

static rk_finding_kind judge(const evidence *self, const rk_copy *copy) {
    const rk_copy_comparison *pair = &copy->comparison;
    if (!pair->has_parted || copy->kind == RK_COPY_PASSES || copy->kind == RK_COPY_INPUTS)
        return RK_NO_FINDING;
    if (copy->kind == RK_COPY_LOADING)
        return is_loaded_in_part(self, copy) ? RK_COPY_DIVERGENCE : RK_NO_FINDING;
    if (copy->kind == RK_COPY_SETTING)
        return updates_shards_of_one_model(self, copy) ? RK_REPLICA_DIVERGENCE : RK_NO_FINDING;
    if (is_declared(copy))
        return RK_REPLICA_DIVERGENCE;
    if (pair->has_rejoined) // the program aligns them from time to time
        return RK_NO_FINDING;
    if (copy->kind == RK_COPY_TIED)
        return copy->is_lookup != copy->partner->is_lookup ? RK_COPY_DIVERGENCE : RK_NO_FINDING;
    if (copy->kind == RK_COPY_BUFFER && !copy->is_read)
        return RK_NO_FINDING;
    // One rank may call an average of the weights just before its update, and another just after.
    if (!copy->is_trained && copy->has_moved && pair->times_apart < 2)
        return RK_NO_FINDING;
    if (copy->basis == RK_BASIS_INFERRED)
        return judge_inferred(self, copy);
    return copy->may_be_shard ? RK_NO_FINDING : RK_COPY_DIVERGENCE;
}

// The earlier step; then a tensor before a setting, which its message names too; then by name.
static bool comes_before(const rk_copy *copy, const rk_copy *other) {
    if (rk_parting_step(copy) != rk_parting_step(other))
        return rk_parting_step(copy) < rk_parting_step(other);
    if (copy->kind != other->kind)
        return copy->kind < other->kind;
    return strcmp(copy->name.text, other->name.text) < 0;
}

static const rk_copy *first_with(const evidence *self, rk_finding_kind kind) {
    const rk_copy *first = NULL;
    RK_EACH_PAIR(copy, self->copies)
    if ((!first || comes_before(copy, first)) && judge(self, copy) == kind)
        first = copy;
    return first;
}

static const rk_copy_value *last_of(const rk_copy *copy) {
    return &copy->values.items[copy->values.count - 1];
}

static bool ends_apart(const rk_copy *copy) {
    return copy->comparison.compared > 0 && last_of(copy)->moment != last_of(copy->partner)->moment;
}

static bool has_ended_well(const rk_rank_log *rank) {
    return rank->has_exited && rank->exit.status == RK_OK;
}

// A rank that has stopped stepping sends nothing that could differ.
static void check_last_values(const evidence *self, const rk_copy *passes, rk_alarms *alarms) {
    const rk_copy *first = NULL;
    RK_EACH_PAIR(copy, self->copies)
    if (copy->rank == passes->rank && copy->partner->rank == passes->partner->rank &&
        (is_declared(copy) || was_trained_alike(copy)) && ends_apart(copy) &&
        last_of(copy)->fingerprint != last_of(copy->partner)->fingerprint &&
        (!first || strcmp(copy->name.text, first->name.text) < 0))
        first = copy;
    int own = last_of(passes)->step;
    int theirs = last_of(passes->partner)->step;
    int step = (own < theirs ? own : theirs) + 1;
    rk_finding *finding = first ? rk_find(alarms, RK_REPLICA_DIVERGENCE, step) : NULL;
    if (finding)
        rk_explain_unequal_steps(first, passes, finding);
}

static void summarise(const evidence *self) {
    const rk_copies *copies = self->copies;
    RK_EACH_PAIR(copy, copies) {
        rank_summary *rank = &self->ranks[copy->rank];
        rank->has_replicas |= is_declared(copy) || was_trained_alike(copy);
        rank->has_started_apart |=
            is_weight(copy) && copy->is_trained && !copy->may_be_shard && rk_started_apart(copy);
    }
    for (int rank = 0; rank < copies->world_size; rank++)
        for (int lower = copies->ranks[rank].model; lower < rank; lower++)
            self->ranks[rank].part += copies->ranks[lower].model == copies->ranks[rank].model;
}

static void examine(const void *state, const rk_job_log *log, rk_alarms *alarms) {
    rank_summary ranks[RK_MAX_FINDING_RANKS] = {0}; // no larger world is watched
    evidence self = {state, log, ranks};
    if (log->world_size > RK_LENGTH(ranks))
        return;
    summarise(&self);
    const rk_copy *found = first_with(&self, RK_REPLICA_DIVERGENCE);
    // Beside a finding, a warning would be its echo.
    const rk_copy *copy = found ? found : first_with(&self, RK_COPY_DIVERGENCE);
    rk_finding *alarm = found  ? rk_find(alarms, RK_REPLICA_DIVERGENCE, rk_parting_step(copy))
                        : copy ? rk_warn(alarms, RK_COPY_DIVERGENCE, rk_parting_step(copy))
                               : NULL;
    if (alarm)
        rk_explain_unequal_copies(self.copies, copy, alarm);
    for (int rank = 0; rank < log->world_size; rank++)
        if (!has_ended_well(&log->ranks[rank]))
            return;
    RK_EACH_PAIR(passes, self.copies)
    if (passes->kind == RK_COPY_PASSES && ends_apart(passes))
        check_last_values(&self, passes, alarms);
}

static const char *lacks(const void *state, const rk_job_log *log) {
    const rk_copies *copies = state;
    if (rk_ranks_that_stepped(log) == 0)
        return "no optimizer took a step";
    if (log->world_size == 1 || log->alarms->finding.kind == RK_REPLICA_DIVERGENCE ||
        log->alarms->warnings[RK_COPY_DIVERGENCE - RK_FIRST_WARNING].kind != RK_NO_FINDING)
        return NULL;
    RK_EACH_PAIR(copy, copies)
    if ((is_weight(copy) || copy->kind == RK_COPY_TIED) && copy->comparison.compared > 0 &&
        (is_declared(copy) || (copy->is_trained && !copy->comparison.has_parted)))
        return NULL;
    return "no two ranks were seen to update one parameter";
}

static void close_copies(void *state) {
    rk_copies_close(state);
}

const rk_job_check rk_replicas_check = {.messages = (const char *const[]){"replicas", NULL},
                                        .state_size = sizeof(rk_copies),
                                        .receive = receive,
                                        .examine = examine,
                                        .lacks = lacks,
                                        .close = close_copies};
