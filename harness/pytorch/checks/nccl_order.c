#include "harness/pytorch/checks/nccl_order.h"

#include <stdlib.h>
#include <string.h>

#include "harness/check/wait_graph.h"
#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/exec/job_log.h"

// NCCL buffers 4 MiB for each channel, and connects two GPUs by up to several channels.
enum { BYTES_OF_ONE_CHANNEL = 4 << 20, BYTES_OF_ALL_CHANNELS = 32 << 20 };

void rk_nccl_order_close(rk_nccl_order *order) {
    rk_replay_close(order->loosest);
    rk_replay_close(order->strictest);
}

// Reading a post

// Some ranks of a collective with a root only send, and an uneven one may skip a peer.
static rk_buffering buffering_of(const rk_signature *signature, int64_t bytes) {
    if (rk_is_collective(signature->op))
        return signature->peer >= 0 || signature->foreign.any_size ? RK_BUFFERED : RK_NOT_BUFFERED;
    if (signature->op == RK_RECEIVE || bytes > BYTES_OF_ALL_CHANNELS)
        return RK_NOT_BUFFERED;
    return bytes > BYTES_OF_ONE_CHANNEL ? RK_BUFFERED_ONCE_CONNECTED : RK_BUFFERED;
}

// NULL if the rank has not told of it, or if it has a member that is no rank.
static const rk_logged_group *group_of(const rk_job_log *log, int rank, uint64_t id) {
    const rk_rank_log *own = &log->ranks[rank];
    for (int i = own->groups.count - 1; i >= 0; i--) {
        const rk_logged_group *group = &own->groups.items[i];
        if (group->about.id != id)
            continue;
        for (int member = 0; member < group->size; member++)
            if (group->members[member] < 0 || group->members[member] >= log->world_size)
                return NULL;
        return group;
    }
    return NULL;
}

static rk_replayed_call call_of(const rk_rank_log *own, int rank, const rk_logged_group *group,
                                const json_t *facts) {
    const rk_logged_entry *logged = &own->ledger.items[own->ledger.count - 1];
    const rk_signature *signature = &logged->entry.signature;
    rk_replayed_call call = {.rank = rank,
                             .ticket = logged->entry.batch,
                             .group = logged->entry.group,
                             .op = signature->op,
                             .peer = signature->peer,
                             .batch = rk_integer_in(facts, "batch"),
                             .step = logged->step,
                             .tag = rk_integer_in(facts, "tag"),
                             .is_on_nccl = strcmp(rk_text_in(facts, "backend"), "nccl") == 0,
                             .purpose = logged->notes.purpose};
    if (call.tag)
        call.group = rk_rank_log_group_id(own, rk_text_in(facts, "untagged_group"));
    call.is_on_pair = !rk_is_collective(call.op) && !call.batch && !rk_flag_in(facts, "is_eager");
    rk_text_copy(call.op_name, sizeof call.op_name, rk_signature_op(signature));
    rk_text_copy(call.group_name, sizeof call.group_name, group->about.name);
    rk_text_copy(call.location, sizeof call.location, logged->entry.location);
    return call;
}

static bool replay_call(rk_replay *replay, const rk_replayed_call *call, const rk_rank_log *own,
                        const rk_logged_group *group, const json_t *facts) {
    if (!rk_replay_has_group(replay, call->group) &&
        !rk_replay_add_group(replay, call->group, group->members, group->size))
        return false;
    const json_t *waited = json_object_get(facts, "waited");
    for (size_t i = 0; i < json_array_size(waited); i++)
        rk_replay_wait(replay, call->rank, rk_rank_log_ticket(own, json_array_get(waited, i)));
    if (rk_flag_in(facts, "is_unordered"))
        rk_replay_leave_out(replay, call->group);
    bool is_to_itself = !rk_is_collective(call->op) && call->peer == call->rank;
    return is_to_itself || rk_replay_add(replay, call);
}

static void compare_sides(rk_nccl_order *order, const rk_replayed_call *call, bool is_virtual) {
    const rk_replayed_call *other = rk_replay_other_side(order->strictest, call);
    if (!other || call->is_on_nccl)
        return;
    rk_message_sides *first = is_virtual ? &order->batched_on_one_side : &order->paired_by_tags;
    bool differs = is_virtual ? call->is_on_pair != other->is_on_pair : call->tag != other->tag;
    if (differs && !first->is_known)
        *first = call->op == RK_SEND ? (rk_message_sides){true, *call, *other}
                                     : (rk_message_sides){true, *other, *call};
}

bool rk_nccl_order_add(rk_nccl_order *order, const rk_job_log *log, int rank, const json_t *post) {
    const json_t *facts = json_object_get(post, "order");
    if (!facts)
        return true;
    const rk_rank_log *own = &log->ranks[rank];
    const rk_ledger_entry *entry = &own->ledger.items[own->ledger.count - 1].entry;
    const rk_logged_group *group = group_of(log, rank, entry->group);
    bool is_message = !rk_is_collective(entry->signature.op);
    int peer = entry->signature.peer;
    if (!group || (is_message && (peer < 0 || peer >= log->world_size)))
        return false;
    if (!order->strictest)
        order->strictest = rk_replay_open(log->world_size);
    if (!order->loosest)
        order->loosest = rk_replay_open(log->world_size);
    if (!order->strictest || !order->loosest)
        return false;

    // A job on gloo does not show whether its groups would get their communicators at once, and one
    // that gets through on NCCL has made them.
    bool is_virtual = strcmp(rk_text_in(facts, "backend"), "virtual") == 0;
    rk_replayed_call strict = call_of(own, rank, group, facts);
    rk_replayed_call loose = strict;
    strict.is_serialized = !is_message;
    strict.makes_communicator =
        strict.is_on_pair ? !strict.is_on_nccl : is_virtual && !rk_flag_in(facts, "is_eager");
    loose.makes_communicator = loose.is_on_pair;
    loose.buffering = buffering_of(&entry->signature, rk_integer_in(facts, "bytes"));
    if (!replay_call(order->strictest, &strict, own, group, facts))
        return false;
    if (is_message)
        compare_sides(order, &strict, is_virtual);
    if (!is_virtual)
        return true;
    if (rk_flag_in(facts, "is_unordered") && !order->left_out.text[0])
        order->left_out = rk_label_of("%s", group->about.name);
    return replay_call(order->loosest, &loose, own, group, facts);
}

void rk_nccl_order_note_gaps(const rk_nccl_order *order, rk_gaps *gaps) {
    if (order->left_out.text[0])
        rk_leave_out(gaps, RK_CHECK_COLLECTIVES,
                     "NCCL's ordering was not replayed on group %s, which a second thread uses or "
                     "on which a rank receives from any source",
                     order->left_out.text);
    if (order->loosest && rk_replay_is_full(order->loosest))
        rk_leave_out(gaps, RK_CHECK_COLLECTIVES,
                     "NCCL's ordering was replayed only until %d calls of a rank were unfinished",
                     RK_MOST_UNFINISHED_CALLS);
}

// Wording

static void say_call(rk_finding *finding, const rk_replayed_call *call) {
    rk_finding_say(finding, "%s on group %s", call->op_name, call->group_name);
    if (call->purpose.text[0])
        rk_finding_say(finding, " (%s)", call->purpose.text);
    rk_finding_say(finding, " at %s", call->location);
    rk_finding_add_location(finding, call->location);
}

static void say_link(rk_finding *finding, const rk_replay_link *link) {
    rk_finding_say(finding,
                   link->is_making_communicator ? " to make the communicator for its " : " in ");
    say_call(finding, link->waits_in);
    rk_finding_say(finding, ", ahead of its ");
    say_call(finding, link->held_up);
}

static const char *cause_of(const rk_replay_cycle *cycle) {
    bool has_message = false;
    bool has_collective = false;
    bool makes_pair = false;
    RK_EACH(link, *cycle) {
        bool is_collective = rk_is_collective(link->waits_in->op);
        has_collective |= is_collective;
        has_message |= !is_collective;
        makes_pair |= link->is_making_communicator && link->waits_in->is_on_pair;
    }
    if (makes_pair)
        return "The first message between two ranks blocks until both have come to make their "
               "communicator, so post such messages together with batch_isend_irecv, or in an "
               "order that the ranks agree on.";
    if (!has_collective)
        return "NCCL runs the messages of a communicator in turn and buffers only small ones, so "
               "post both directions together with batch_isend_irecv, or let one side send first "
               "and the other receive first.";
    return has_message ? "NCCL runs the calls of a communicator in turn, even asynchronous ones, "
                         "so all ranks must post their messages and collectives in one order."
                       : "NCCL needs all ranks to post their collectives in one order, even "
                         "asynchronous ones on different groups.";
}

static int first_step_of(const rk_replay_cycle *cycle) {
    int step = INT32_MAX;
    RK_EACH(link, *cycle)
        step = link->waits_in->step < step ? link->waits_in->step : step;
    return step;
}

static void describe_cycle(rk_finding *finding, const rk_replay_cycle *cycle, const char *opening) {
    if (!finding)
        return;
    rk_finding_say(finding, "%s: ", opening);
    rk_text_copy(finding->group, sizeof finding->group, cycle->items[0].waits_in->group_name);
    for (int i = 0; i < cycle->count; i++)
        if (rk_describe_wait(finding, i, cycle->items[i].waits_in->rank,
                             cycle->items[(i + 1) % cycle->count].waits_in->rank))
            say_link(finding, &cycle->items[i]);
    rk_close_cycle(finding, cycle->count);
    finding->usual_cause = cause_of(cycle);
}

static void describe_sides(rk_finding *finding, const rk_message_sides *sides) {
    const rk_replayed_call *calls[] = {&sides->send, &sides->receive};
    for (int i = 0; i < RK_LENGTH(calls); i++) {
        rk_finding_say(finding, "%s rank %d posted %s", i ? ";" : ":", calls[i]->rank,
                       calls[i]->batch ? "a batched " : "");
        say_call(finding, calls[i]);
        rk_finding_add_rank(finding, calls[i]->rank);
    }
    rk_text_copy(finding->group, sizeof finding->group, sides->send.group_name);
}

// Judging

#define WOULD_HANG "gloo got through, but NCCL would deadlock"

static bool has_ended(const rk_job_log *log, const rk_replayed_call *call) {
    const rk_logged_entry *logged = rk_rank_log_entry(&log->ranks[call->rank], call->ticket);
    return !logged || logged->end > 0;
}

static bool find_certain_hang(const rk_nccl_order *order, rk_alarms *alarms) {
    const rk_message_sides *sides = &order->batched_on_one_side;
    rk_finding *finding = sides->is_known ? rk_find(alarms, RK_DEADLOCK, sides->send.step) : NULL;
    if (finding) {
        rk_finding_say(finding, WOULD_HANG " on a message that is batched on one side only");
        describe_sides(finding, sides);
        finding->is_cycle = true;
        finding->usual_cause =
            "A batch uses its group's communicator and a lone message that of "
            "its two ranks, so both sides must use batch_isend_irecv or neither.";
    }
    rk_replay_cycle cycle = rk_replay_find_cycle(order->loosest);
    if (cycle.count > 0)
        describe_cycle(rk_find(alarms, RK_DEADLOCK, first_step_of(&cycle)), &cycle, WOULD_HANG);
    free(cycle.items);
    return sides->is_known || cycle.count > 0;
}

// A receive that never ends has a wrong tag, which is a deadlock on gloo too.
static void warn_of_tags(const rk_message_sides *sides, const rk_job_log *log, rk_alarms *alarms) {
    if (!sides->is_known || !has_ended(log, &sides->receive))
        return;
    rk_finding *warning = rk_warn(alarms, RK_NCCL_ORDER, sides->send.step);
    if (!warning)
        return;
    rk_finding_say(warning, "gloo kept two messages apart by their tags, but NCCL would pair them "
                            "by their order");
    describe_sides(warning, sides);
    rk_sort_ranks(warning->ranks, warning->rank_count);
    warning->usual_cause = "NCCL ignores tags, so a rank must receive its peer's messages in the "
                           "order in which they are sent.";
}

// Gloo finishes any call that all its sides have posted. NCCL has to be seen to.
static void warn_of_cycle(rk_replay *replay, const rk_job_log *log, rk_alarms *alarms) {
    rk_replay_cycle cycle = rk_replay_find_cycle(replay);
    bool is_on_nccl = false;
    bool have_ended = true;
    RK_EACH(link, cycle) {
        is_on_nccl |= link->waits_in->is_on_nccl;
        have_ended &= has_ended(log, link->waits_in);
    }
    if (cycle.count > 0 && (have_ended || !is_on_nccl))
        describe_cycle(rk_warn(alarms, RK_NCCL_ORDER, first_step_of(&cycle)), &cycle,
                       is_on_nccl ? "NCCL got through, but may deadlock on this order"
                                  : "gloo got through, but NCCL may deadlock on this order");
    free(cycle.items);
}

void rk_nccl_order_examine(const rk_nccl_order *order, const rk_job_log *log, rk_alarms *alarms) {
    if (!order->strictest || !order->loosest || find_certain_hang(order, alarms))
        return;
    warn_of_tags(&order->paired_by_tags, log, alarms);
    warn_of_cycle(order->strictest, log, alarms);
}
