// Ranks of a snapshot that wait for each other, or for one that is doing nothing that is recorded.
#include <inttypes.h>
#include <stdlib.h>

#include "harness/diagnose/waits.h"

enum { NOBODY = -1 };

// Leaves in `survey->ranks` those of one standing that a waiting rank lacks, and counts them.
static int list_awaited(rk_survey *survey, const rk_rank_wait *waits, int rank,
                        rk_standing standing) {
    int absent = rk_list_absent(survey, waits, rank, waits[rank].in);
    int count = 0;
    for (int i = 0; i < absent; i++)
        if (waits[survey->ranks[i]].standing == standing)
            survey->ranks[count++] = survey->ranks[i];
    rk_sort_ranks(survey->ranks, count);
    return count;
}

static void say_wait(rk_survey *survey, const rk_snapshot_entry *entry) {
    rk_finding *finding = &survey->diagnosis->finding;
    rk_finding_say(finding, " in %s %" PRId64 " of %s, ",
                   rk_is_message(survey->snapshot, entry) ? "message" : "collective",
                   entry->sequence,
                   rk_group_label(&survey->snapshot->groups.items[entry->group]).text);
    rk_say_entry(survey, entry);
}

static void describe_cycle(rk_survey *survey, const rk_rank_wait *waits, const int *next,
                           int start) {
    enum { MOST_NAMED = 4 };
    rk_finding *finding = &survey->diagnosis->finding;
    rk_claim_at(survey, RK_DEADLOCK, waits[start].in);
    finding->is_cycle = true;
    int length = 0;
    for (int rank = start; length == 0 || rank != start; rank = next[rank], length++) {
        rk_finding_add_rank(finding, rank);
        if (length >= MOST_NAMED)
            continue;
        rk_finding_say(finding, "%srank %d waits for rank %d", length ? "; " : "", rank,
                       next[rank]);
        say_wait(survey, waits[rank].in);
    }
    if (length > MOST_NAMED)
        rk_finding_say(finding, "; and %d more close the circle", length - MOST_NAMED);
}

// `next` and `walk` have room for the world.
static bool report_cycle(rk_survey *survey, const rk_rank_wait *waits, int *next, int *walk) {
    int world = survey->snapshot->ranks.count;
    for (int rank = 0; rank < world; rank++) {
        bool leads_on =
            waits[rank].standing == RK_WAITING && list_awaited(survey, waits, rank, RK_WAITING);
        next[rank] = leads_on ? survey->ranks[0] : NOBODY;
        walk[rank] = NOBODY;
    }
    for (int start = 0; start < world; start++) {
        int rank = start;
        for (; rank != NOBODY && walk[rank] == NOBODY; rank = next[rank])
            walk[rank] = start;
        if (rank != NOBODY && walk[rank] == start) {
            describe_cycle(survey, waits, next, rank);
            return true;
        }
    }
    return false;
}

// Lists the ranks that wait in the same operation as this one, and counts them.
static int list_company(rk_survey *survey, const rk_rank_wait *waits, int rank) {
    const rk_snapshot *snapshot = survey->snapshot;
    const rk_snapshot_entry *entry = waits[rank].in;
    int count = 0;
    for (int other = 0; other < snapshot->ranks.count; other++) {
        const rk_snapshot_entry *in = waits[other].in;
        if (other == rank || (in && in->group == entry->group && in->sequence == entry->sequence &&
                              !rk_is_message(snapshot, in) && !rk_is_message(snapshot, entry)))
            survey->ranks[count++] = other;
    }
    return count;
}

// The finding's ranks are those that wait, and then the `awaited` ones in the survey's list.
static void describe_abandoned(rk_survey *survey, const rk_rank_wait *waits, int rank, int awaited,
                               rk_standing standing) {
    rk_finding *finding = &survey->diagnosis->finding;
    const rk_snapshot_entry *entry = waits[rank].in;
    rk_label whom = rk_ranks_label(survey->ranks, awaited);
    int first = survey->ranks[0];
    rk_claim_at(survey, RK_DEADLOCK, entry);
    int company = list_company(survey, waits, rank);
    for (int i = 0;
         i < company && (i < RK_MAX_FINDING_RANKS / 2 || i < RK_MAX_FINDING_RANKS - awaited); i++)
        rk_finding_add_rank(finding, survey->ranks[i]);
    rk_finding_say(finding, "%s wait%s for %s", rk_ranks_label(survey->ranks, company).text,
                   company == 1 ? "s" : "", awaited ? whom.text : "an unknown member");
    say_wait(survey, entry);
    list_awaited(survey, waits, rank, standing);
    for (int i = 0; i < awaited; i++)
        rk_finding_add_rank(finding, survey->ranks[i]);
    if (!awaited) {
        rk_finding_say(finding, "; that member never used the group, or left no dump");
    } else if (standing == RK_UNDUMPED) {
        rk_finding_say(finding, "; %s left no dump, and may have died or be in another call",
                       whom.text);
    } else {
        rk_finding_say(finding, "; %s never called it, and ended or stalled outside any %s",
                       whom.text,
                       survey->snapshot->groups.items[entry->group].is_ordered
                           ? "communication"
                           : "collective, perhaps in a send or recv");
        const rk_snapshot_rank *dump = &survey->snapshot->ranks.items[first];
        if (dump->entries.count > 0) {
            rk_finding_say(finding, "; rank %d last posted ", first);
            rk_say_entry(survey, &dump->entries.items[dump->entries.count - 1]);
        }
    }
}

// Where ranks wait on a stranger, those that wait for them elsewhere are the likeliest strangers.
static void say_who_waits_elsewhere(rk_survey *survey, const rk_rank_wait *waits, int rank) {
    for (int other = 0; other < survey->snapshot->ranks.count; other++)
        if (waits[other].in && waits[other].in->group != waits[rank].in->group) {
            rk_finding *finding = &survey->diagnosis->finding;
            int company = list_company(survey, waits, other);
            rk_finding_say(finding, "; meanwhile %s wait%s",
                           rk_ranks_label(survey->ranks, company).text, company == 1 ? "s" : "");
            say_wait(survey, waits[other].in);
            return;
        }
}

// A wait for a rank that itself waits is only an echo, so this looks for the end of the chain.
static bool report_abandoned(rk_survey *survey, const rk_rank_wait *waits, rk_standing standing) {
    for (int rank = 0; rank < survey->snapshot->ranks.count; rank++) {
        if (waits[rank].standing != RK_WAITING)
            continue;
        int absent = rk_list_absent(survey, waits, rank, waits[rank].in);
        int awaited = list_awaited(survey, waits, rank, standing);
        if (standing == RK_IDLE ? awaited == 0 : awaited < absent)
            continue;
        describe_abandoned(survey, waits, rank, awaited, standing);
        if (absent == 0)
            say_who_waits_elsewhere(survey, waits, rank);
        return true;
    }
    return false;
}

static int list_standing(rk_survey *survey, const rk_rank_wait *waits, rk_standing standing) {
    int count = 0;
    for (int rank = 0; rank < survey->snapshot->ranks.count; rank++)
        if (waits[rank].standing == standing)
            survey->ranks[count++] = rank;
    return count;
}

static void note_doubts(rk_survey *survey, const rk_rank_wait *waits) {
    int count = list_standing(survey, waits, RK_OUTDATED);
    if (count > 0)
        rk_survey_note(survey,
                       "What %s did last: others finished operations with them after their "
                       "dumps were taken, or failed in those and went on.",
                       rk_ranks_label(survey->ranks, count).text);
    count = list_standing(survey, waits, RK_MOVING);
    if (count == 0 || survey->diagnosis->finding.kind != RK_NO_FINDING)
        return;
    const rk_snapshot_entry *entry = waits[survey->ranks[0]].head;
    const char *line = rk_place_of(survey->snapshot, entry)->line.text;
    rk_survey_note(
        survey,
        "Whether the open operations of %s, such as %s %" PRId64 " of %s%s%s, were moving: "
        "nobody is seen to be absent from them. If the job hung there, suspect the "
        "network, a device, or roots that differ.",
        rk_ranks_label(survey->ranks, count).text,
        rk_signature_op(&rk_call_of(survey->snapshot, entry)->signature), entry->sequence,
        rk_group_label(&survey->snapshot->groups.items[entry->group]).text, line[0] ? " at " : "",
        line);
}

bool rk_find_hang(rk_survey *survey) {
    size_t world = survey->snapshot->ranks.count;
    rk_rank_wait *waits = calloc(world + 1, sizeof *waits);
    int *scratch = calloc(2 * world + 1, sizeof *scratch);
    bool sound = waits && scratch;
    if (sound) {
        rk_find_waits(survey, waits);
        if (!report_cycle(survey, waits, scratch, scratch + world) &&
            !report_abandoned(survey, waits, RK_IDLE))
            report_abandoned(survey, waits, RK_UNDUMPED);
        note_doubts(survey, waits);
    }
    free(waits);
    free(scratch);
    return sound;
}
