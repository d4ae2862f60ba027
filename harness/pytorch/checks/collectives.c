// Buffers that are used too early, threads that share a group, and NCCL's ordering. Mismatches and
// deadlocks are found in the ledgers, by the checks that every job has.
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/checks/nccl_order.h"
#include "harness/pytorch/exec/job_log.h"

typedef struct {
    int step;
    json_t *message; // owned; NULL if the rank has sent none
} first_message;

typedef struct {
    first_message early_use, unordered;
} rank_evidence;

typedef struct {
    rank_evidence *ranks; // [world_size], or NULL before any message
    int world_size;
    rk_nccl_order order;
} evidence;

static bool receive(void *state, const rk_job_log *log, int rank, json_t *message) {
    evidence *self = state;
    bool is_use = strcmp(rk_text_in(message, "is"), "early_use") == 0;
    if (!is_use && json_array_size(json_object_get(message, "calls")) != 2)
        return false;
    if (!self->ranks)
        self->ranks = calloc(log->world_size, sizeof *self->ranks);
    if (!self->ranks)
        return false;
    self->world_size = log->world_size;
    first_message *first = is_use ? &self->ranks[rank].early_use : &self->ranks[rank].unordered;
    if (!first->message)
        *first = (first_message){log->ranks[rank].step, json_incref(message)};
    return true;
}

static bool after_post(void *state, const rk_job_log *log, int rank, const json_t *post) {
    return rk_nccl_order_add(&((evidence *)state)->order, log, rank, post);
}

static void describe_race(rk_finding *finding, int rank, const json_t *use) {
    const char *at = rk_text_in(use, "at");
    const char *posted_at = rk_text_in(use, "posted_at");
    rk_text_copy(finding->group, sizeof finding->group, rk_text_in(use, "group"));
    rk_finding_add_location(finding, at);
    rk_finding_add_location(finding, posted_at);
    rk_finding_say(finding,
                   "rank %d: a buffer was %s by %s at %s while in flight: its %s on group %s, "
                   "posted at %s, had not been waited for",
                   rank, rk_flag_in(use, "writes") ? "written" : "read", rk_text_in(use, "use"), at,
                   rk_text_in(use, "op"), finding->group, posted_at);
    finding->usual_cause =
        "A call with async_op=True, an isend or an irecv returns at once, so its "
        "buffer may be used only after wait() on the handle that it returned.";
}

static void describe_sharing(rk_finding *warning, int rank, const json_t *unordered) {
    rk_text_copy(warning->group, sizeof warning->group, rk_text_in(unordered, "group"));
    rk_finding_say(warning,
                   "rank %d: two threads use group %s, and nothing fixes which comes first", rank,
                   warning->group);
    for (size_t i = 0; i < 2; i++) {
        const json_t *call = json_array_get(json_object_get(unordered, "calls"), i);
        rk_finding_say(warning, "%s thread %s posted %s at %s", i ? ";" : ":",
                       rk_text_in(call, "thread"), rk_text_in(call, "op"), rk_text_in(call, "at"));
        rk_finding_add_location(warning, rk_text_in(call, "at"));
    }
    warning->usual_cause = "Ranks pair their calls by order, so a thread that communicates in the "
                           "background, as a checkpoint's does, needs a process group of its own.";
}

static void examine(const void *state, const rk_job_log *log, rk_alarms *alarms) {
    const evidence *self = state;
    rk_nccl_order_examine(&self->order, log, alarms);
    rk_finding *race = NULL;
    rk_finding *sharing = NULL;
    for (int rank = 0; rank < self->world_size; rank++) {
        const first_message *use = &self->ranks[rank].early_use;
        if (use->message && rk_find(alarms, RK_RACE, use->step)) {
            race = &alarms->finding;
            describe_race(race, rank, use->message);
        }
        if (use->message && race && race->step == use->step)
            rk_finding_add_rank(race, rank);

        const first_message *calls = &self->ranks[rank].unordered;
        rk_finding *fresh = calls->message ? rk_warn(alarms, RK_SHARED_GROUP, calls->step) : NULL;
        if (fresh) {
            sharing = fresh;
            describe_sharing(sharing, rank, calls->message);
        }
        if (calls->message && sharing && sharing->step == calls->step)
            rk_finding_add_rank(sharing, rank);
    }
}

static void close_evidence(void *state) {
    evidence *self = state;
    for (int rank = 0; rank < self->world_size; rank++) {
        json_decref(self->ranks[rank].early_use.message);
        json_decref(self->ranks[rank].unordered.message);
    }
    free(self->ranks);
    rk_nccl_order_close(&self->order);
}

static const char *lacks(const void *state, const rk_job_log *log) {
    (void)state;
    int joined = 0;
    int communicated = 0;
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++) {
        joined += rank->groups.count > 0;
        communicated += rank->has_communicated;
    }
    if (joined == 0)
        return "it made no process group";
    return log->world_size > 1 && communicated < 2 ? "no two ranks were seen to communicate" : NULL;
}

static void note_gaps(const void *state, rk_gaps *gaps) {
    const evidence *self = state;
    rk_nccl_order_note_gaps(&self->order, gaps);
}

const rk_job_check rk_collectives_check = {
    .messages = (const char *const[]){"early_use", "unordered", NULL},
    .state_size = sizeof(evidence),
    .receive = receive,
    .after_post = after_post,
    .examine = examine,
    .lacks = lacks,
    .note_gaps = note_gaps,
    .close = close_evidence,
};
