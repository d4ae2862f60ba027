#include "harness/diagnose/index.h"

#include <stdio.h>
#include <stdlib.h>

typedef enum { COLLECTIVES, SENDS, RECEIVES } traffic;

typedef struct {
    int rank, group, peer;
    traffic kind;
} lane_key;

static lane_key key_of(const rk_survey *survey, int rank, const rk_snapshot_entry *entry) {
    rk_comm_op op = rk_call_of(survey->snapshot, entry)->signature.op;
    traffic kind = op == RK_SEND ? SENDS : op == RK_RECEIVE ? RECEIVES : COLLECTIVES;
    return (lane_key){rank, entry->group, entry->peer, kind};
}

static rk_lane *lane_at(const rk_survey *survey, lane_key key) {
    int number = rk_interned_find(&survey->lane_keys, &key);
    return number < 0 ? NULL : &survey->lanes.items[number];
}

rk_lane *rk_own_lane(const rk_survey *survey, int rank, const rk_snapshot_entry *entry) {
    return lane_at(survey, key_of(survey, rank, entry));
}

const rk_lane *rk_collective_lane(const rk_survey *survey, int rank, int group) {
    return lane_at(survey, (lane_key){rank, group, -1, COLLECTIVES});
}

const rk_lane *rk_facing_lane(const rk_survey *survey, int rank, const rk_snapshot_entry *entry,
                              int other) {
    traffic kind = key_of(survey, rank, entry).kind;
    if (kind == COLLECTIVES)
        return rk_collective_lane(survey, other, entry->group);
    return lane_at(survey, (lane_key){other, entry->group, rank, kind == SENDS ? RECEIVES : SENDS});
}

static bool add_entry(rk_survey *survey, int rank, const rk_snapshot_entry *entry, bool is_last) {
    lane_key key = key_of(survey, rank, entry);
    int number = rk_intern(&survey->lane_keys, &key);
    if (number < 0 || (number == survey->lanes.count && !RK_PUSH(&survey->lanes, (rk_lane){0})))
        return false;
    rk_lane *lane = &survey->lanes.items[number];
    if (entry->progress == RK_FINISHED) { // and so has all before it on its stream
        lane->open = NULL;
    } else if (entry->progress < RK_OVER && !lane->open) {
        lane->open = entry;
        lane->open_index = lane->count;
    }
    lane->last = entry;
    lane->count++;
    // A rank that goes on after an operation is taken not to have failed in it.
    bool succeeded = entry->progress == RK_FINISHED || (entry->progress == RK_OVER && !is_last);
    if (succeeded && rk_call_of(survey->snapshot, entry)->needs_all &&
        entry->sequence > survey->reached[entry->group])
        survey->reached[entry->group] = entry->sequence;
    return true;
}

bool rk_survey_open(rk_survey *survey, const rk_snapshot *snapshot, rk_diagnosis *diagnosis) {
    *survey = (rk_survey){
        .snapshot = snapshot,
        .diagnosis = diagnosis,
        .lane_keys.key_size = sizeof(lane_key),
        .reached = calloc(snapshot->groups.count + 1, sizeof(int64_t)),
        .ranks = calloc(snapshot->ranks.count + 1, sizeof(int)),
    };
    bool sound = survey->reached && survey->ranks;
    for (int rank = 0; rank < snapshot->ranks.count; rank++) {
        const rk_snapshot_rank *dump = &snapshot->ranks.items[rank];
        for (int i = 0; sound && i < dump->entries.count; i++)
            sound = add_entry(survey, rank, &dump->entries.items[i], i == dump->entries.count - 1);
    }
    return sound;
}

void rk_survey_close(rk_survey *survey) {
    rk_interned_close(&survey->lane_keys);
    free(survey->lanes.items);
    free(survey->reached);
    free(survey->ranks);
}

void rk_survey_note(rk_survey *survey, const char *format, ...) {
    rk_diagnosis *diagnosis = survey->diagnosis;
    if (diagnosis->unseen_count == RK_MAX_NOTES)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(diagnosis->unseen[diagnosis->unseen_count++], RK_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
}

rk_label rk_group_label(const rk_snapshot_group *group) {
    return group->purpose[0] ? rk_label_of("group %s (%s)", group->name, group->purpose)
                             : rk_label_of("group %s", group->name);
}

void rk_say_entry(rk_survey *survey, const rk_snapshot_entry *entry) {
    rk_finding *finding = &survey->diagnosis->finding;
    const rk_place *place = rk_place_of(survey->snapshot, entry);
    rk_signature signature = rk_call_of(survey->snapshot, entry)->signature;
    signature.peer = entry->peer;
    if (place->through[0])
        rk_finding_say(finding, "%s's ", place->through);
    rk_finding_say(finding, "%s",
                   signature.foreign.dtype[0] ? rk_signature_label(&signature).text
                                              : rk_signature_op(&signature));
    if (place->line.text[0])
        rk_finding_say(finding, " at %s", place->line.text);
    if (place->caller.text[0])
        rk_finding_say(finding, " (called from %s)", place->caller.text);
    rk_finding_add_location(finding, place->line.text);
}

void rk_claim_at(rk_survey *survey, rk_finding_kind kind, const rk_snapshot_entry *entry) {
    rk_finding *finding = &survey->diagnosis->finding;
    *finding = (rk_finding){.kind = kind, .sequence = entry->sequence};
    rk_text_copy(finding->group, sizeof finding->group,
                 survey->snapshot->groups.items[entry->group].name);
}

static int ascending(const void *left, const void *right) {
    return RK_COMPARE(*(const int *)left, *(const int *)right);
}

void rk_sort_ranks(int *ranks, int count) {
    qsort(ranks, count, sizeof *ranks, ascending);
}
