// The counts of ncclras as entries. They differ in any job that runs, so they are believed only if
// the last two reports agree.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check/finding.h"
#include "harness/diagnose/logs/log_snapshot.h"

typedef struct {
    int size; // of the communicator, less the ranks that did not answer
    const rk_ras_tally *lowest, *highest;
    const rk_ras_tally *rest; // the only one whose ranks are not listed, or NULL
} tally_summary;

static tally_summary summarize(const rk_ras_counts *counts) {
    tally_summary sum = {.lowest = counts->tallies.items, .highest = counts->tallies.items};
    int unlisted = 0;
    RK_EACH(tally, counts->tallies) {
        sum.size += tally->size;
        sum.lowest = tally->launched < sum.lowest->launched ? tally : sum.lowest;
        sum.highest = tally->launched > sum.highest->launched ? tally : sum.highest;
        if (tally->ranks.count < tally->size)
            sum.rest = unlisted++ ? NULL : tally;
    }
    return sum;
}

static bool add_member(rk_assembly *assembly, const rk_ras_counts *counts, int rank,
                       int64_t launched, int64_t least) {
    int group = assembly->snapshot->groups.count - 1;
    rk_snapshot_rank *own = rk_logged_rank(assembly, rank);
    if (!own || !RK_PUSH(&assembly->snapshot->groups.items[group].members, rank) ||
        !RK_PUSH(&own->counters, (rk_snapshot_counters){group, launched, -1}))
        return false;
    rk_snapshot_call call;
    rk_make_call(&call, counts->op, -1);
    rk_snapshot_entry entry = {
        .sequence = least + 1, .group = group, .site = -1, .progress = RK_ISSUED};
    return launched == least || rk_add_logged_entry(assembly, rank, entry, &call);
}

static bool add_counts(rk_assembly *assembly, const rk_ras_counts *counts, tally_summary sum) {
    rk_snapshot_group group = {.is_ordered = true};
    rk_text_append(group.name, sizeof group.name, "%016" PRIx64, counts->communicator);
    // NCCL 2.24 has one count for all collectives.
    if (strcmp(counts->op, "collective") != 0)
        rk_text_append(group.purpose, sizeof group.purpose, "counting only %s", counts->op);
    const rk_ras_tally **tally_of = calloc(sum.size + 1, sizeof(void *));
    bool sound = tally_of && RK_PUSH(&assembly->snapshot->groups, group);
    RK_EACH(tally, counts->tallies)
        RK_EACH(rank, tally->ranks)
            if (sound && *rank < sum.size)
                tally_of[*rank] = tally;
    for (int rank = 0; sound && rank < sum.size; rank++) {
        const rk_ras_tally *tally = tally_of[rank] ? tally_of[rank] : sum.rest;
        sound = !tally || add_member(assembly, counts, rank, tally->launched, sum.lowest->launched);
    }
    free(tally_of);
    return sound;
}

// A communicator that moves in one kind of operation has not stopped in another.
static bool has_stopped(const rk_ras_reports *ras, uint64_t communicator) {
    RK_EACH(counts, ras->counts)
        if (counts->communicator == communicator && counts->report == ras->reports &&
            counts->digest != counts->former_digest)
            return false;
    return true;
}

static void note_moving(rk_assembly *assembly, const rk_ras_counts *counts, tally_summary sum) {
    const rk_ras_tally *lowest = sum.lowest;
    rk_label behind = lowest->ranks.count == lowest->size
                          ? rk_ranks_label(lowest->ranks.items, lowest->ranks.count)
                          : rk_count_label(lowest->size, "rank");
    if (counts->former_digest) {
        RK_NOTE_UNSEEN(assembly,
                       "A hang in communicator %016" PRIx64
                       ": its %s counts differ, but they moved between the last two reports.",
                       counts->communicator, counts->op);
        return;
    }
    assembly->snapshot->has_ranks_behind = true;
    RK_NOTE_UNSEEN(assembly,
                   "Whether %s of communicator %016" PRIx64 " stopped at %s %" PRId64
                   " while others are at %" PRId64 ". Counts differ in any running job, so run "
                   "ncclras again after a minute and give both reports.",
                   behind.text, counts->communicator, counts->op, lowest->launched,
                   sum.highest->launched);
}

// Adds the communicators of the whole job, or else the others.
static bool add_stopped(rk_assembly *assembly, bool of_whole_job) {
    enum { MOST_NOTED = 3, MOST_MEMBERS = 1 << 18 };
    const rk_ras_reports *ras = &assembly->log->ras;
    int noted = 0;
    int members = 0;
    RK_EACH(counts, ras->counts) {
        if (counts->report != ras->reports || counts->tallies.count < 2)
            continue;
        tally_summary sum = summarize(counts);
        if ((sum.size == assembly->world) != of_whole_job || (members += sum.size) > MOST_MEMBERS)
            continue;
        if (!has_stopped(ras, counts->communicator)) {
            if (noted++ < MOST_NOTED)
                note_moving(assembly, counts, sum);
            continue;
        }
        if (!rk_number_ranks(assembly, of_whole_job ? RK_GLOBAL_RANKS : RK_GROUP_RANKS,
                             "the counts of ncclras for smaller communicators"))
            return true;
        if (of_whole_job && !assembly->snapshot->has_stopped)
            RK_NOTE_UNSEEN(assembly, "Global ranks. The communicator has every GPU of the job, so "
                                     "its ranks are taken to be the job's.");
        assembly->snapshot->has_stopped = true;
        if (!add_counts(assembly, counts, sum))
            return false;
    }
    return true;
}

bool rk_add_ras_entries(rk_assembly *assembly) {
    const rk_ras_reports *ras = &assembly->log->ras;
    if (ras->gpus > 0 && ras->counts.count == 0 && ras->absences.count == 0 &&
        ras->unanswering == 0)
        RK_NOTE_UNSEEN(assembly, "A hang in which all ranks have launched equally many operations: "
                                 "ncclras reports such a job as OK.");
    return add_stopped(assembly, true) && add_stopped(assembly, false);
}
