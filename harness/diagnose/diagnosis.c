// The order of a snapshot's checks, and what it could not show.
#include <inttypes.h>
#include <stdlib.h>

#include "harness/diagnose/index.h"

static void note_ranks(rk_survey *survey) {
    const rk_snapshot *snapshot = survey->snapshot;
    const rk_diagnosis *diagnosis = survey->diagnosis;
    if (diagnosis->missing.count > 0)
        rk_survey_note(survey, "Anything of %s: the dump is missing.",
                       rk_ranks_label(diagnosis->missing.items, diagnosis->missing.count).text);
    int count = 0;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (snapshot->ranks.items[rank].wrapped)
            survey->ranks[count++] = rank;
    if (count > 0)
        rk_survey_note(
            survey,
            "The earliest entries of %s: the ring buffer has wrapped or was reset, so an earlier "
            "mismatch may be lost, and the sizes of messages are not compared.",
            rk_ranks_label(survey->ranks, count).text);
    count = 0;
    for (int rank = 0; rank < snapshot->ranks.count; rank++)
        if (snapshot->ranks.items[rank].present && snapshot->ranks.items[rank].entries.count == 0)
            survey->ranks[count++] = rank;
    if (count > 0)
        rk_survey_note(survey,
                       "Any operation of %s: there was none, or TORCH_FR_BUFFER_SIZE was 0.",
                       rk_ranks_label(survey->ranks, count).text);
}

// Gloo retires a collective that timed out, so a hang that has ended looks like this.
static bool note_unanswered(rk_survey *survey, int number) {
    const rk_snapshot_group *group = &survey->snapshot->groups.items[number];
    const rk_snapshot_entry *latest = NULL;
    RK_EACH(member, group->members) {
        const rk_lane *lane = rk_collective_lane(survey, *member, number);
        if (lane && (!latest || lane->last->sequence > latest->sequence))
            latest = lane->last;
    }
    if (!latest || latest->progress != RK_OVER)
        return false;
    int count = 0;
    RK_EACH(member, group->members) {
        const rk_lane *lane = rk_collective_lane(survey, *member, number);
        if (lane && lane->last->sequence < latest->sequence &&
            count < survey->snapshot->ranks.count)
            survey->ranks[count++] = *member;
    }
    const char *line = rk_place_of(survey->snapshot, latest)->line.text;
    if (count > 0)
        rk_survey_note(survey,
                       "Whether collective %" PRId64 " of %s%s%s succeeded: it is over without %s, "
                       "so either it timed out or the dumps were taken at different moments.",
                       latest->sequence, rk_group_label(group).text, line[0] ? " at " : "", line,
                       rk_ranks_label(survey->ranks, count).text);
    return count > 0;
}

static void note_groups(rk_survey *survey) {
    enum { MOST_NAMED = 4 };
    char inferred[RK_MESSAGE_SIZE] = "";
    int inferred_count = 0;
    int doubts = 0;
    bool lacks_messages = false;
    bool has_streams = false;
    for (int i = 0; i < survey->snapshot->groups.count; i++) {
        const rk_snapshot_group *group = &survey->snapshot->groups.items[i];
        lacks_messages |= !group->is_ordered;
        has_streams |= group->is_ordered;
        if (group->is_inferred && inferred_count++ < MOST_NAMED)
            rk_text_append(inferred, sizeof inferred, "%sgroup %s has %s", inferred[0] ? "; " : "",
                           group->name,
                           rk_ranks_label(group->members.items, group->members.count).text);
        if (doubts < MOST_NAMED && group->is_misnumbered) {
            rk_survey_note(survey,
                           "Which collectives of %s belong together: batches of messages "
                           "took some of their numbers, so they are not compared.",
                           rk_group_label(group).text);
            doubts++;
        } else if (doubts < MOST_NAMED && survey->diagnosis->finding.kind == RK_NO_FINDING) {
            doubts += note_unanswered(survey, i);
        }
    }
    if (inferred_count > 0)
        rk_survey_note(survey, "The members of %s, which are inferred from who called them: %s%s.",
                       rk_count_label(inferred_count, "group").text, inferred,
                       inferred_count > MOST_NAMED ? "; and so on" : "");
    if (lacks_messages)
        rk_survey_note(survey, "Sends and receives, which gloo does not record.");
    if (has_streams && survey->diagnosis->finding.kind != RK_COLLECTIVE_MISMATCH)
        rk_survey_note(survey,
                       "A rank that waits to set up an NCCL communicator, in its first call "
                       "to a group or a peer: the call is recorded only afterwards.");
}

static void note_fields(rk_survey *survey) {
    const rk_interned *places = &survey->snapshot->places;
    bool has_lines = places->count == 0;
    for (int i = 0; i < places->count; i++)
        has_lines |= ((const rk_place *)rk_interned_key(places, i))->line.text[0] != '\0';
    if (!has_lines)
        rk_survey_note(survey, "Source lines, which only pickled dumps with stack traces have.");
    rk_survey_note(survey, "Roots, reduce operators and values, which no dump records.");
}

rk_status rk_diagnose(const rk_snapshot *snapshot, rk_diagnosis *diagnosis, rk_error *error) {
    *diagnosis = (rk_diagnosis){0};
    rk_survey survey;
    bool sound = rk_survey_open(&survey, snapshot, diagnosis);
    for (int rank = 0; sound && rank < snapshot->ranks.count; rank++)
        sound = snapshot->ranks.items[rank].present || RK_PUSH(&diagnosis->missing, rank);
    if (sound)
        note_ranks(&survey);
    sound = sound && rk_find_disagreement(&survey) &&
            (diagnosis->finding.kind != RK_NO_FINDING || rk_find_hang(&survey));
    if (sound) {
        note_groups(&survey);
        note_fields(&survey);
    }
    rk_survey_close(&survey);
    return sound ? RK_OK : rk_error_no_memory(error);
}

void rk_diagnosis_close(rk_diagnosis *diagnosis) {
    free(diagnosis->missing.items);
}
