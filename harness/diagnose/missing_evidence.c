#include "harness/diagnose/missing_evidence.h"

#include <inttypes.h>

#define NOTE(index, ...) rk_add_sentence(&(index)->diagnosis->unseen, __VA_ARGS__)

typedef bool rank_test(const rk_snapshot_rank *own, const rk_rank_facts *facts);

static bool has_no_dump(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    (void)facts;
    return own->source != RK_FROM_DUMP;
}

static bool has_only_open(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    (void)facts;
    return own->has_only_open;
}

static bool has_wrapped(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    return !has_no_dump(own, facts) && own->wrapped && !own->has_only_open;
}

static bool is_empty(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    return !has_no_dump(own, facts) && own->entries.count == 0 && !own->has_only_open;
}

static bool is_outdated(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    (void)own;
    return facts->state == RK_OUTDATED;
}

static bool is_untold(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    return !has_no_dump(own, facts) && facts->state == RK_UNTOLD;
}

static bool seems_stopped(const rk_snapshot_rank *own, const rk_rank_facts *facts) {
    return !has_no_dump(own, facts) && facts->suspicion == RK_FOR_STOPPED_GPU;
}

static void note_ranks(rk_snapshot_index *index) {
    static const struct {
        rank_test *applies;
        const char *before, *after;
    } notes[] = {
        {has_no_dump, "The operations of ", ": the dump is missing."},
        {has_only_open, "The finished operations of ",
         ": only the active entries were dumped, so a mismatch that one side has finished may be "
         "lost, and the sizes of messages are not compared."},
        {has_wrapped, "The earliest entries of ",
         ": the ring buffer has wrapped or was reset, so an earlier mismatch may be lost, and the "
         "sizes of messages are not compared."},
        {is_empty, "Any operation of ", ": there was none, or TORCH_FR_BUFFER_SIZE was 0."},
        {is_outdated, "What ",
         " did last: others finished operations with them after their dumps were taken, or failed "
         "in those and went on."},
        {is_untold, "Whether the last messages of ",
         " were answered: their ends are not recorded, and they cannot be paired."},
        {seems_stopped, "When the dumps were taken: if the job was still running, those of ",
         " may only have come before the others."},
    };
    for (int i = 0; i < RK_LENGTH(notes); i++) {
        rk_rank_list ranks = {0};
        for (int rank = 0; rank < index->snapshot->ranks.count; rank++)
            if (notes[i].applies(&index->snapshot->ranks.items[rank], &index->facts[rank]))
                rk_rank_list_add(&ranks, rank);
        if (ranks.count > 0)
            NOTE(index, "%s%s%s", notes[i].before, rk_rank_list_label(&ranks).text, notes[i].after);
    }
}

static void note_open_operations(rk_snapshot_index *index) {
    rk_rank_list ranks = {0};
    for (int rank = 0; rank < index->snapshot->ranks.count; rank++)
        if (index->facts[rank].state == RK_OPEN)
            rk_rank_list_add(&ranks, rank);
    if (ranks.count > 0 && index->diagnosis->finding.kind == RK_NO_FINDING)
        NOTE(index,
             "Whether the open operations of %s were moving. If the job hung there, suspect the "
             "network, a device, or roots that differ.",
             rk_rank_list_label(&ranks).text);
}

// Gloo retires a collective that timed out, so a hang that has ended looks like this.
static bool note_unanswered(rk_snapshot_index *index, int number) {
    const rk_snapshot_group *group = &index->snapshot->groups.items[number];
    const rk_snapshot_entry *latest = NULL;
    RK_EACH(member, group->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, number);
        if (channel && channel->last && (!latest || channel->last->sequence > latest->sequence))
            latest = channel->last;
    }
    if (group->is_ordered || !latest || latest->progress != RK_OVER)
        return false;
    int count = 0;
    RK_EACH(member, group->members) {
        const rk_rank_channel *channel = rk_collective_channel(index, *member, number);
        if (channel && channel->called < latest->sequence && count < index->snapshot->ranks.count)
            index->ranks[count++] = *member;
    }
    const char *line = rk_call_site_of(index->snapshot, latest)->line.text;
    if (count > 0)
        NOTE(index,
             "Whether collective %" PRId64 " of %s%s%s succeeded: it is over without %s, "
             "so either it timed out or the dumps were taken at different moments.",
             latest->sequence, rk_group_label(group).text, line[0] ? " at " : "", line,
             rk_ranks_label(index->ranks, count).text);
    return count > 0;
}

static void note_groups(rk_snapshot_index *index) {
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
            NOTE(index,
                 "Which collectives of %s belong together: batches of messages "
                 "took some of their numbers, so they are not compared.",
                 rk_group_label(group).text);
            doubts++;
        } else if (doubts < MOST_NAMED && index->diagnosis->finding.kind == RK_NO_FINDING) {
            doubts += note_unanswered(index, i);
        }
    }
    if (inferred_count > 0)
        NOTE(index, "The members of %s, which are inferred from who called them: %s%s.",
             rk_count_label(inferred_count, "group").text, inferred,
             inferred_count > MOST_NAMED ? "; and so on" : "");
    if (lacks_messages)
        NOTE(index, "Sends and receives, which gloo does not record.");
    if (has_streams && index->diagnosis->finding.kind != RK_COLLECTIVE_MISMATCH)
        NOTE(index, "A rank that waits to set up an NCCL communicator, in its first call "
                    "to a group or a peer: the call is recorded only afterwards.");
}

static void note_fields(rk_snapshot_index *index) {
    const rk_interned *sites = &index->snapshot->sites;
    bool has_lines = sites->count == 0;
    for (int i = 0; i < sites->count; i++)
        has_lines |=
            ((const rk_snapshot_call_site *)rk_interned_key(sites, i))->line.text[0] != '\0';
    if (!has_lines)
        NOTE(index, "Source lines, which only pickled dumps with stack traces have.");
    NOTE(index, "Roots, reduce operators and values, which no dump records.");
}

void rk_note_missing_evidence(rk_snapshot_index *index) {
    RK_EACH(sentence, index->snapshot->unseen)
        NOTE(index, "%s", sentence->text);
    if (!index->snapshot->has_dumps)
        return;
    note_ranks(index);
    note_open_operations(index);
    note_groups(index);
    note_fields(index);
}
