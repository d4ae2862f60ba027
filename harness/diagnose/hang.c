// The finding for a job that hangs without a failure, a mismatch or a cycle.
#include "harness/diagnose/findings.h"

typedef enum { LACKS_SUSPECTS, LACKS_ONLY_UNSEEN, LACKS_ANY } wait_kind;

static bool is_awaited(const rk_snapshot_index *index, const rk_party *party, wait_kind kind) {
    const rk_rank_facts *facts = &index->facts[party->rank];
    if (kind == LACKS_ANY)
        return party->is_certain;
    return kind == LACKS_SUSPECTS ? facts->suspicion != RK_NOT_SUSPECTED
                                  : facts->state == RK_UNSEEN;
}

static bool is_of_kind(const rk_snapshot_index *index, const rk_blocked_call *wait,
                       wait_kind kind) {
    int awaited = 0;
    RK_EACH(party, wait->absent)
        awaited += is_awaited(index, party, kind);
    if (kind == LACKS_ONLY_UNSEEN)
        return awaited == wait->absent.count;
    return awaited > 0 || index->facts[wait->waiting.items[0].rank].suspicion;
}

// Whether it is what a suspect was first absent from.
static bool is_evidence(const rk_snapshot_index *index, const rk_blocked_call *wait) {
    RK_EACH(party, wait->absent)
        if (index->facts[party->rank].evidence == wait->waiting.items[0].entry)
            return true;
    return false;
}

// The one that most ranks are in, among those that are evidence if there are any; or NULL.
static const rk_blocked_call *largest_wait(const rk_waits *waits, wait_kind kind) {
    const rk_blocked_call *largest = NULL;
    int best = 0;
    RK_EACH(wait, waits->all) {
        int weight = wait->waiting.count + RK_MAX_SNAPSHOT_RANKS * is_evidence(waits->index, wait);
        if (weight > best && is_of_kind(waits->index, wait, kind)) {
            largest = wait;
            best = weight;
        }
    }
    return largest;
}

static void say_wait(rk_finding *finding, const rk_snapshot *snapshot, const rk_blocked_call *wait,
                     const char *whom) {
    const rk_snapshot_entry *entry = wait->waiting.items[0].entry;
    rk_finding_say(finding, "%s wait%s%s in %s, ", rk_parties_label(&wait->waiting).text,
                   wait->waiting.count == 1 ? "s" : "", whom,
                   rk_numbered_label(snapshot, entry).text);
    rk_say_entry(finding, snapshot, entry);
}

// The finding's ranks are those that wait, and then those that they wait for.
static void describe_wait(rk_snapshot_index *index, const rk_blocked_call *wait, wait_kind kind) {
    rk_finding *finding = &index->diagnosis->finding;
    rk_claim_at(finding, index->snapshot, RK_DEADLOCK, wait->waiting.items[0].entry);
    bool is_extra = index->facts[wait->waiting.items[0].rank].suspicion == RK_FOR_EXTRA_CALL;
    int awaited = 0;
    RK_EACH(party, wait->absent)
        if (is_extra || is_awaited(index, party, kind))
            index->ranks[awaited++] = party->rank;
    RK_EACH(party, wait->waiting)
        if (finding->rank_count < RK_MAX_FINDING_RANKS / 2 ||
            finding->rank_count < RK_MAX_FINDING_RANKS - awaited)
            rk_finding_add_rank(finding, party->rank);
    for (int i = 0; i < awaited; i++)
        rk_finding_add_rank(finding, index->ranks[i]);
    rk_label whom =
        awaited ? rk_ranks_label(index->ranks, awaited) : (rk_label){"an unknown member"};
    say_wait(finding, index->snapshot, wait, rk_label_of(" for %s", whom.text).text);
    const rk_snapshot_rank *absent =
        awaited ? &index->snapshot->ranks.items[index->ranks[0]] : NULL;
    if (absent && absent->entries.count > 0 && index->facts[index->ranks[0]].state == RK_IDLE)
        rk_finding_add_location(
            finding,
            rk_call_site_of(index->snapshot, &absent->entries.items[absent->entries.count - 1])
                ->line.text);
    if (kind == LACKS_ONLY_UNSEEN && awaited)
        rk_finding_say(finding, "; %s left no dump, and may have died or be in another call",
                       whom.text);
    else if (kind == LACKS_ONLY_UNSEEN)
        rk_finding_say(finding, "; that member never used the group, or left no dump");
}

// A watchdog names one operation per rank, so where their numbers differ the lowest is where to
// look.
static void point_to_lowest(rk_snapshot_index *index, const rk_blocked_call *wait) {
    const rk_snapshot_entry *lowest = NULL;
    RK_EACH(party, wait->absent) {
        const rk_rank_facts *facts = &index->facts[party->rank];
        if (!lowest && facts->suspicion == RK_FOR_STOPPED_GPU)
            lowest = facts->evidence;
    }
    if (!lowest || index->snapshot->has_dumps)
        return;
    rk_finding *finding = &index->diagnosis->finding;
    finding->sequence = lowest->sequence;
    rk_text_copy(finding->group, sizeof finding->group, rk_entry_group(index, lowest)->name);
    rk_finding_say(finding, "; the earlier %s is where to look",
                   rk_numbered_label(index->snapshot, lowest).text);
}

// Where ranks wait for an unknown member, it is most likely one that waits in another group.
static void say_who_waits_elsewhere(const rk_waits *waits, const rk_blocked_call *own) {
    RK_EACH(wait, waits->all)
        if (wait->waiting.items[0].entry->group != own->waiting.items[0].entry->group) {
            rk_finding_say(&waits->index->diagnosis->finding, "; meanwhile ");
            say_wait(&waits->index->diagnosis->finding, waits->index->snapshot, wait, "");
            return;
        }
}

// Of the operations that wait for no other, the first that was called. NULL if none is open.
static const rk_snapshot_entry *first_open(const rk_snapshot_index *index) {
    const rk_rank_facts *first = NULL;
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++) {
        const rk_rank_facts *facts = &index->facts[rank];
        if (!facts->head)
            continue;
        bool is_earlier = !first || (facts->head->group == first->head->group
                                         ? facts->head->sequence < first->head->sequence
                                         : (facts->distance != first->distance
                                                ? facts->distance < first->distance
                                                : facts->head->created < first->head->created));
        first = is_earlier ? facts : first;
    }
    return first ? first->head : NULL;
}

static void say_secondary_error(rk_finding *finding, const rk_snapshot_failure *error) {
    rk_finding_say(finding, "%s %s", rk_failed_process(error).text, rk_failure_text(error).text);
    rk_finding_add_location(finding, error->location.text);
    if (error->rank >= 0)
        rk_finding_add_rank(finding, error->rank);
}

static void say_if_others_are_later(const rk_snapshot_index *index,
                                    const rk_snapshot_entry *entry) {
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++) {
        const rk_snapshot_entry *head = index->facts[rank].head;
        if (head && head->group == entry->group && head->sequence > entry->sequence &&
            !rk_is_message(index->snapshot, head) && !rk_is_message(index->snapshot, entry)) {
            rk_finding_say(&index->diagnosis->finding,
                           "; other ranks are in later collectives, so this one is where to look");
            return;
        }
    }
}

// They are no suspects, since they may have been cut from the log, or killed before their timeouts.
static void say_who_is_silent(const rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    if (snapshot->has_stuck_watchdog && !first_open(index))
        return;
    rk_rank_list silent = {0};
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        const rk_snapshot_rank *own = &snapshot->ranks.items[rank];
        if (own->stands_for_others) // so the log is known not to be whole
            return;
        if (!index->facts[rank].head && own->source != RK_FROM_DUMP && !own->has_secondary_error)
            rk_rank_list_add(&silent, rank);
    }
    if (silent.count > 0 && silent.count < snapshot->ranks.count && !snapshot->has_group_ranks)
        rk_finding_say(&index->diagnosis->finding,
                       "; %s reported no timeout, and %s where to look if the log is whole",
                       rk_rank_list_label(&silent).text, silent.count == 1 ? "is" : "are");
}

static void describe_timeouts(rk_snapshot_index *index) {
    rk_finding *finding = &index->diagnosis->finding;
    const rk_snapshot_entry *entry = first_open(index);
    if (!entry) {
        *finding = (rk_finding){.kind = RK_TIMEOUT};
        rk_finding_say(finding, "the job timed out, and no unfinished operation is named");
        if (index->snapshot->secondary_error.what[0]) {
            rk_finding_say(finding, "; ");
            say_secondary_error(finding, &index->snapshot->secondary_error);
        }
        return;
    }
    rk_claim_at(finding, index->snapshot, RK_TIMEOUT, entry);
    rk_rank_list ranks = {0};
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++) {
        const rk_snapshot_entry *head = index->facts[rank].head;
        if (head && head->group == entry->group && head->sequence == entry->sequence &&
            rk_is_message(index->snapshot, head) == rk_is_message(index->snapshot, entry)) {
            rk_rank_list_add(&ranks, rank);
            rk_finding_add_rank(finding, rank);
        }
    }
    rk_finding_say(finding, "%s never finished %s, ", rk_rank_list_label(&ranks).text,
                   rk_numbered_label(index->snapshot, entry).text);
    rk_say_entry(finding, index->snapshot, entry);
    rk_finding_say(finding, "; the evidence shows no culprit");
    say_if_others_are_later(index, entry);
}

void rk_describe_hang(const rk_waits *waits) {
    rk_snapshot_index *index = waits->index;
    if (index->diagnosis->finding.kind != RK_NO_FINDING)
        return;
    const rk_blocked_call *wait = largest_wait(waits, LACKS_SUSPECTS);
    if (wait) {
        describe_wait(index, wait, LACKS_SUSPECTS);
        point_to_lowest(index, wait);
    } else if (index->snapshot->has_dumps && (wait = largest_wait(waits, LACKS_ONLY_UNSEEN))) {
        describe_wait(index, wait, LACKS_ONLY_UNSEEN);
        if (wait->absent.count == 0)
            say_who_waits_elsewhere(waits, wait);
    } else if (index->snapshot->has_timed_out) {
        describe_timeouts(index);
        say_who_is_silent(index);
    } else if (index->snapshot->has_stopped && (wait = largest_wait(waits, LACKS_ANY))) {
        describe_wait(index, wait, LACKS_ANY);
        rk_finding_say(&index->diagnosis->finding, "; the counts do not say which side is wrong");
    } else if (index->snapshot->secondary_error.what[0]) {
        rk_finding *finding = &index->diagnosis->finding;
        *finding = (rk_finding){.kind = RK_ERROR};
        rk_finding_say(finding, "the job failed, and the logs show only the effects of that; ");
        say_secondary_error(finding, &index->snapshot->secondary_error);
    }
}
