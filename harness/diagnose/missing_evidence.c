#include "harness/diagnose/missing_evidence.h"

#include <inttypes.h>

void rk_note_missing_entries(rk_snapshot_index *index) {
    const rk_snapshot *snapshot = index->snapshot;
    const rk_diagnosis *diagnosis = index->diagnosis;
    if (diagnosis->missing.count > 0)
        rk_diagnosis_note(index->diagnosis, "Anything of %s: the dump is missing.",
                          rk_ranks_label(diagnosis->missing.items, diagnosis->missing.count).text);
    int count = 0;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (snapshot->ranks.items[rank].wrapped)
            index->ranks[count++] = rank;
    if (count > 0)
        rk_diagnosis_note(
            index->diagnosis,
            "The earliest entries of %s: the ring buffer has wrapped or was reset, so an earlier "
            "mismatch may be lost, and the sizes of messages are not compared.",
            rk_ranks_label(index->ranks, count).text);
    count = 0;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (snapshot->ranks.items[rank].present && snapshot->ranks.items[rank].entries.count == 0)
            index->ranks[count++] = rank;
    if (count > 0)
        rk_diagnosis_note(index->diagnosis,
                          "Any operation of %s: there was none, or TORCH_FR_BUFFER_SIZE was 0.",
                          rk_ranks_label(index->ranks, count).text);
}

// Gloo retires a collective that timed out, so a hang that has ended looks like this.
static bool note_unanswered(rk_snapshot_index *index, int number) {
    const rk_snapshot_group *group = &index->snapshot->groups.items[number];
    const rk_snapshot_entry *latest = NULL;
    RK_EACH(member, group->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, number);
        if (channel && (!latest || channel->last->sequence > latest->sequence))
            latest = channel->last;
    }
    if (!latest || latest->progress != RK_OVER)
        return false;
    int count = 0;
    RK_EACH(member, group->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, number);
        if (channel && channel->last->sequence < latest->sequence &&
            count < index->snapshot->ranks.count)
            index->ranks[count++] = *member;
    }
    const char *line = rk_call_site_of(index->snapshot, latest)->line.text;
    if (count > 0)
        rk_diagnosis_note(index->diagnosis,
                          "Whether collective %" PRId64
                          " of %s%s%s succeeded: it is over without %s, "
                          "so either it timed out or the dumps were taken at different moments.",
                          latest->sequence, rk_group_label(group).text, line[0] ? " at " : "", line,
                          rk_ranks_label(index->ranks, count).text);
    return count > 0;
}

void rk_note_missing_group_facts(rk_snapshot_index *index) {
    enum { MOST_NAMED = 4 };
    char inferred[RK_MESSAGE_SIZE] = "";
    int inferred_count = 0;
    int doubts = 0;
    bool lacks_messages = false;
    bool has_streams = false;
    for (int i = 0; i < index->snapshot->groups.count; i++) {
        const rk_snapshot_group *group = &index->snapshot->groups.items[i];
        lacks_messages |= !group->is_ordered;
        has_streams |= group->is_ordered;
        if (group->is_inferred && inferred_count++ < MOST_NAMED)
            rk_text_append(inferred, sizeof inferred, "%sgroup %s has %s", inferred[0] ? "; " : "",
                           group->name,
                           rk_ranks_label(group->members.items, group->members.count).text);
        if (doubts < MOST_NAMED && group->is_misnumbered) {
            rk_diagnosis_note(index->diagnosis,
                              "Which collectives of %s belong together: batches of messages "
                              "took some of their numbers, so they are not compared.",
                              rk_group_label(group).text);
            doubts++;
        } else if (doubts < MOST_NAMED && index->diagnosis->finding.kind == RK_NO_FINDING) {
            doubts += note_unanswered(index, i);
        }
    }
    if (inferred_count > 0)
        rk_diagnosis_note(index->diagnosis,
                          "The members of %s, which are inferred from who called them: %s%s.",
                          rk_count_label(inferred_count, "group").text, inferred,
                          inferred_count > MOST_NAMED ? "; and so on" : "");
    if (lacks_messages)
        rk_diagnosis_note(index->diagnosis, "Sends and receives, which gloo does not record.");
    if (has_streams && index->diagnosis->finding.kind != RK_COLLECTIVE_MISMATCH)
        rk_diagnosis_note(index->diagnosis,
                          "A rank that waits to set up an NCCL communicator, in its first call "
                          "to a group or a peer: the call is recorded only afterwards.");
}

void rk_note_missing_fields(rk_snapshot_index *index) {
    const rk_interned *sites = &index->snapshot->sites;
    bool has_lines = sites->count == 0;
    for (int i = 0; i < sites->count; i++)
        has_lines |=
            ((const rk_snapshot_call_site *)rk_interned_key(sites, i))->line.text[0] != '\0';
    if (!has_lines)
        rk_diagnosis_note(index->diagnosis,
                          "Source lines, which only pickled dumps with stack traces have.");
    rk_diagnosis_note(index->diagnosis,
                      "Roots, reduce operators and values, which no dump records.");
}
