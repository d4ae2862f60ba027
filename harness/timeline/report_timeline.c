#include "harness/timeline/report_timeline.h"

#include "reports/result.h"

enum { MOST_RANKS = 16, MOST_OPERATIONS = 12, MOST_AFTER_THE_BLAMED = 2 };

typedef struct {
    const rk_job_record *job;
    const rk_finding *finding;
    int shown[MOST_RANKS];
    int shown_count;
    uint64_t match_ids[MOST_RANKS * MOST_OPERATIONS];
    int match_count;
} drawing;

static bool is_among(int rank, const int *ranks, int count) {
    for (int i = 0; i < count; i++)
        if (ranks[i] == rank)
            return true;
    return false;
}

static bool is_named(const drawing *self, int rank) {
    return is_among(rank, self->finding->ranks, self->finding->rank_count);
}

// The rank's side of the mismatch, or what it waits in; otherwise NULL.
static const rk_posted *blamed_on(const drawing *self, int rank) {
    if (!is_named(self, rank))
        return NULL;
    if (self->finding->kind == RK_DEADLOCK)
        return rk_record_pending(self->job, rank);
    RK_EACH(posted, self->job->ranks[rank].ledger)
        if (self->finding->kind == RK_COLLECTIVE_MISMATCH &&
            rk_match_id_of(posted) == self->finding->meeting)
            return posted;
    return NULL;
}

static void show(drawing *self, int rank, int limit) {
    if (self->shown_count < limit && !is_among(rank, self->shown, self->shown_count))
        self->shown[self->shown_count++] = rank;
}

// In a large world: both sides of a mismatch, then the others that the finding names, then any.
static void choose_ranks(drawing *self) {
    const rk_finding *finding = self->finding;
    const rk_posted *first =
        finding->kind == RK_COLLECTIVE_MISMATCH ? blamed_on(self, finding->ranks[0]) : NULL;
    for (int i = 0; first && i < finding->rank_count; i++) {
        const rk_posted *side = blamed_on(self, finding->ranks[i]);
        if (side && rk_signature_conflict(&first->entry->signature, &side->entry->signature))
            show(self, side->rank, MOST_RANKS / 2);
    }
    for (int i = 0; i < finding->rank_count; i++)
        show(self, finding->ranks[i], MOST_RANKS);
    for (int rank = 0; rank < self->job->world_size; rank++)
        show(self, rank, MOST_RANKS);
}

static int number_of_match(drawing *self, const rk_posted *posted) {
    int number = 0;
    self->match_ids[self->match_count] = rk_match_id_of(posted);
    while (self->match_ids[number] != self->match_ids[self->match_count])
        number++;
    self->match_count += number == self->match_count;
    return number;
}

static json_t *operation_json(drawing *self, const rk_posted *posted, bool is_blamed) {
    const rk_ledger_entry *entry = posted->entry;
    return json_pack(
        "{s:s, s:s, s:o, s:I, s:i, s:o, s:i, s:I, s:o*, s:o*}", "op",
        rk_comm_op_name(entry->signature.op), "label", rk_signature_label(&entry->signature).text,
        "group", rk_json_text(rk_record_group(self->job, entry->group)->about->name), "sequence",
        (json_int_t)entry->sequence, "step", posted->step, "at", rk_json_text(entry->location),
        "meets", number_of_match(self, posted), "entry", (json_int_t)entry->batch, "pending",
        posted->ended ? NULL : json_true(), "blamed", is_blamed ? json_true() : NULL);
}

// Where the rank's window ends: just after what it is blamed for or stuck in, or with the finding's
// step.
static int end_of_window(const drawing *self, int rank) {
    const rk_rank_record *record = &self->job->ranks[rank];
    const rk_posted *anchor = blamed_on(self, rank);
    int end = record->ledger.count;
    while (!anchor && self->finding->kind != RK_NO_FINDING && end > 0 &&
           record->ledger.items[end - 1].step > self->finding->step)
        end--;
    if (!anchor)
        anchor = rk_record_pending(self->job, rank);
    return anchor && anchor->index + 1 + MOST_AFTER_THE_BLAMED < end
               ? anchor->index + 1 + MOST_AFTER_THE_BLAMED
               : end;
}

static const char *ending_of(const drawing *self, int rank) {
    const rk_rank_record *record = &self->job->ranks[rank];
    if (self->finding->kind == RK_CRASH && is_named(self, rank))
        return "crashed";
    if (record->failure)
        return "failed";
    if (!record->exit)
        return rk_record_pending(self->job, rank) && !is_named(self, rank) ? "waiting" : "running";
    return record->exit->status == RK_OK ? "ended" : "waiting";
}

static json_t *rank_json(drawing *self, int rank) {
    const rk_rank_record *record = &self->job->ranks[rank];
    const rk_posted *blamed = blamed_on(self, rank);
    int end = end_of_window(self, rank);
    int first = end > MOST_OPERATIONS ? end - MOST_OPERATIONS : 0;
    json_t *operations = json_array();
    for (int i = first; i < end; i++)
        json_array_append_new(operations, operation_json(self, &record->ledger.items[i],
                                                         blamed && blamed->index == i));
    return json_pack("{s:i, s:s, s:i, s:i, s:o}", "rank", rank, "ending", ending_of(self, rank),
                     "earlier", first, "later", record->ledger.count - end, "operations",
                     operations);
}

static json_t *waits_json(const rk_finding *finding) {
    json_t *waits = json_array();
    int waiting = finding->kind == RK_DEADLOCK ? finding->rank_count - !finding->is_cycle : 0;
    for (int i = 0; i < waiting && i < MOST_RANKS; i++)
        json_array_append_new(waits, json_pack("[i, i]", finding->ranks[i],
                                               finding->ranks[(i + 1) % finding->rank_count]));
    return waits;
}

char *rk_timeline_of(const rk_job_record *job, const rk_finding *finding) {
    if (job->groups.count == 0)
        return NULL;
    drawing self = {.job = job, .finding = finding};
    choose_ranks(&self);
    json_t *ranks = json_array();
    for (int rank = 0; rank < job->world_size; rank++)
        if (is_among(rank, self.shown, self.shown_count))
            json_array_append_new(ranks, rank_json(&self, rank));
    json_t *timeline = json_pack("{s:i, s:b, s:o, s:o}", "world", job->world_size, "is_cycle",
                                 finding->is_cycle, "waits", waits_json(finding), "ranks", ranks);
    char *text = timeline ? json_dumps(timeline, JSON_COMPACT) : NULL;
    json_decref(timeline);
    return text;
}
