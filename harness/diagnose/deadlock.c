// Ranks of a snapshot that wait for each other, or for one that is doing nothing that is recorded.
#include <inttypes.h>
#include <stdlib.h>

#include "harness/check/wait_graph.h"
#include "harness/diagnose/rank_states.h"

// Leaves in `index->ranks` those of one state that a waiting rank lacks, and counts them.
static int list_awaited(rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                        rk_rank_state state) {
    int absent = rk_list_absent(index, waits, rank, waits[rank].in);
    int count = 0;
    for (int i = 0; i < absent; i++)
        if (waits[index->ranks[i]].state == state)
            index->ranks[count++] = index->ranks[i];
    rk_sort_ranks(index->ranks, count);
    return count;
}

static void say_wait(rk_finding *finding, const rk_snapshot *snapshot,
                     const rk_snapshot_entry *entry) {
    rk_finding_say(finding, " in %s %" PRId64 " of %s, ",
                   rk_is_message(snapshot, entry) ? "message" : "collective", entry->sequence,
                   rk_group_label(&snapshot->groups.items[entry->group]).text);
    rk_say_entry(finding, snapshot, entry);
}

typedef struct {
    const rk_snapshot_index *index;
    const rk_rank_wait *waits;
} cycle_evidence;

static void say_wait_in_cycle(rk_finding *finding, const void *user, int rank) {
    const cycle_evidence *evidence = user;
    say_wait(finding, evidence->index->snapshot, evidence->waits[rank].in);
}

// `graph` has room for the world.
static bool report_cycle(rk_snapshot_index *index, const rk_rank_wait *waits, rk_wait_node *graph) {
    int world = index->snapshot->ranks.count;
    for (int rank = 0; rank < world; rank++) {
        bool leads_on =
            waits[rank].state == RK_WAITING && list_awaited(index, waits, rank, RK_WAITING);
        graph[rank] = (rk_wait_node){.waits_for = leads_on ? index->ranks[0] : RK_NOBODY};
    }
    int member = RK_NOBODY;
    for (int start = 0; start < world && member == RK_NOBODY; start++)
        member = rk_walk_to_cycle(graph, start);
    if (member == RK_NOBODY)
        return false;
    rk_finding *finding = &index->diagnosis->finding;
    rk_claim_at(finding, index->snapshot, RK_DEADLOCK, waits[member].in);
    rk_describe_cycle(finding, graph, member, say_wait_in_cycle, &(cycle_evidence){index, waits});
    return true;
}

// Lists the ranks that wait in the same operation as this one, and counts them.
static int list_waiting_with(rk_snapshot_index *index, const rk_rank_wait *waits, int rank) {
    const rk_snapshot *snapshot = index->snapshot;
    const rk_snapshot_entry *entry = waits[rank].in;
    int count = 0;
    for (int other = 0; other < snapshot->ranks.count; other++) {
        const rk_snapshot_entry *in = waits[other].in;
        if (other == rank || (in && in->group == entry->group && in->sequence == entry->sequence &&
                              !rk_is_message(snapshot, in) && !rk_is_message(snapshot, entry)))
            index->ranks[count++] = other;
    }
    return count;
}

// The finding's ranks are those that wait, and then the `awaited` ones in the index's list.
static void describe_absent_ranks(rk_snapshot_index *index, const rk_rank_wait *waits, int rank,
                                  int awaited, rk_rank_state state) {
    rk_finding *finding = &index->diagnosis->finding;
    const rk_snapshot_entry *entry = waits[rank].in;
    rk_label whom = rk_ranks_label(index->ranks, awaited);
    int first = index->ranks[0];
    rk_claim_at(finding, index->snapshot, RK_DEADLOCK, entry);
    int waiting = list_waiting_with(index, waits, rank);
    for (int i = 0;
         i < waiting && (i < RK_MAX_FINDING_RANKS / 2 || i < RK_MAX_FINDING_RANKS - awaited); i++)
        rk_finding_add_rank(finding, index->ranks[i]);
    rk_finding_say(finding, "%s wait%s for %s", rk_ranks_label(index->ranks, waiting).text,
                   waiting == 1 ? "s" : "", awaited ? whom.text : "an unknown member");
    say_wait(finding, index->snapshot, entry);
    list_awaited(index, waits, rank, state);
    for (int i = 0; i < awaited; i++)
        rk_finding_add_rank(finding, index->ranks[i]);
    if (!awaited) {
        rk_finding_say(finding, "; that member never used the group, or left no dump");
    } else if (state == RK_UNDUMPED) {
        rk_finding_say(finding, "; %s left no dump, and may have died or be in another call",
                       whom.text);
    } else {
        rk_finding_say(finding, "; %s never called it, and ended or stalled outside any %s",
                       whom.text,
                       index->snapshot->groups.items[entry->group].is_ordered
                           ? "communication"
                           : "collective, perhaps in a send or recv");
        const rk_snapshot_rank *dump = &index->snapshot->ranks.items[first];
        if (dump->entries.count > 0) {
            rk_finding_say(finding, "; rank %d last posted ", first);
            rk_say_entry(finding, index->snapshot, &dump->entries.items[dump->entries.count - 1]);
        }
    }
}

// Where ranks wait for an unknown member, it is most likely one that waits in another group.
static void say_who_waits_elsewhere(rk_snapshot_index *index, const rk_rank_wait *waits, int rank) {
    for (int other = 0; other < index->snapshot->ranks.count; other++)
        if (waits[other].in && waits[other].in->group != waits[rank].in->group) {
            rk_finding *finding = &index->diagnosis->finding;
            int waiting = list_waiting_with(index, waits, other);
            rk_finding_say(finding, "; meanwhile %s wait%s",
                           rk_ranks_label(index->ranks, waiting).text, waiting == 1 ? "s" : "");
            say_wait(finding, index->snapshot, waits[other].in);
            return;
        }
}

// A wait for a rank that itself waits is only a consequence, so this looks for the end of the
// chain.
static bool report_absent_ranks(rk_snapshot_index *index, const rk_rank_wait *waits,
                                rk_rank_state state) {
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++) {
        if (waits[rank].state != RK_WAITING)
            continue;
        int absent = rk_list_absent(index, waits, rank, waits[rank].in);
        int awaited = list_awaited(index, waits, rank, state);
        if (state == RK_IDLE ? awaited == 0 : awaited < absent)
            continue;
        describe_absent_ranks(index, waits, rank, awaited, state);
        if (absent == 0)
            say_who_waits_elsewhere(index, waits, rank);
        return true;
    }
    return false;
}

static int list_in_state(rk_snapshot_index *index, const rk_rank_wait *waits, rk_rank_state state) {
    int count = 0;
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++)
        if (waits[rank].state == state)
            index->ranks[count++] = rank;
    return count;
}

static void note_uncertain_states(rk_snapshot_index *index, const rk_rank_wait *waits) {
    int count = list_in_state(index, waits, RK_OUTDATED);
    if (count > 0)
        rk_diagnosis_note(index->diagnosis,
                          "What %s did last: others finished operations with them after their "
                          "dumps were taken, or failed in those and went on.",
                          rk_ranks_label(index->ranks, count).text);
    count = list_in_state(index, waits, RK_MOVING);
    if (count == 0 || index->diagnosis->finding.kind != RK_NO_FINDING)
        return;
    const rk_snapshot_entry *entry = waits[index->ranks[0]].head;
    const char *line = rk_call_site_of(index->snapshot, entry)->line.text;
    rk_diagnosis_note(
        index->diagnosis,
        "Whether the open operations of %s, such as %s %" PRId64 " of %s%s%s, were moving: "
        "nobody is seen to be absent from them. If the job hung there, suspect the "
        "network, a device, or roots that differ.",
        rk_ranks_label(index->ranks, count).text,
        rk_signature_op(&rk_call_of(index->snapshot, entry)->signature), entry->sequence,
        rk_group_label(&index->snapshot->groups.items[entry->group]).text, line[0] ? " at " : "",
        line);
}

bool rk_find_deadlock(rk_snapshot_index *index) {
    size_t world = index->snapshot->ranks.count;
    rk_rank_wait *waits = calloc(world + 1, sizeof *waits);
    rk_wait_node *graph = calloc(world + 1, sizeof *graph);
    bool sound = waits && graph;
    if (sound) {
        rk_find_waits(index, waits);
        if (!report_cycle(index, waits, graph) && !report_absent_ranks(index, waits, RK_IDLE))
            report_absent_ranks(index, waits, RK_UNDUMPED);
        note_uncertain_states(index, waits);
    }
    free(waits);
    free(graph);
    return sound;
}
