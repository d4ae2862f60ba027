// The watchdogs' reports as entries. Two reports can be compared only if they are of one group, and
// a report often names none, or gives a name that several groups share.
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/logs/log_snapshot.h"
#include "harness/diagnose/logs/scan.h"
#include "runtime/base/random.h"

enum { MOST_PER_RANK = 16 };

typedef struct {
    char
        name[RK_GROUP_NAME_SIZE]; // empty for the one group that unnamed reports are taken to share
    uint64_t operation; // a hash, where only reports of the same operation go together; or 0
} group_key;

typedef struct {
    const rk_watchdog_report *report;
    int rank;
    int key; // among `keys`
} placed_report;

typedef struct {
    int number;            // in the snapshot, or -1
    int size;              // the least that it can be
    int64_t first_timeout; // the lowest number that has timed out, or 0
    bool is_sized;
    bool is_shared;     // its name is, by groups with different members
    bool is_renumbered; // some member's rank in it is not its global rank
    bool has_messages;
} group_facts;

typedef struct {
    rk_assembly *assembly;
    RK_ARRAY(placed_report) reports;
    rk_interned keys;
    RK_ARRAY(group_facts) groups; // of each key
} placing;

// A batch of messages and a coalesced collective have one name, and are numbered apart.
static bool is_message(const rk_watchdog_report *report) {
    static const char *const names[] = {"SEND", "RECV", NULL};
    return rk_mentions_any(report->op, names) || strcmp(report->op, "COALESCED") == 0;
}

static int rank_in_group(const rk_watchdog_report *report) {
    return report->group.name[0] ? report->group.rank : report->group_rank;
}

static bool place(placing *p, placed_report *placed, const char *name, bool is_apart) {
    const rk_watchdog_report *report = placed->report;
    group_key key = {0};
    rk_text_copy(key.name, sizeof key.name, name);
    if (is_apart)
        key.operation = rk_hash_text(rk_random_bits(report->sequence, report->in), report->op,
                                     strchr(report->op, '\0')) |
                        1;
    placed->key = rk_intern(&p->keys, &key);
    return placed->key >= 0 &&
           (placed->key < p->groups.count || RK_PUSH(&p->groups, (group_facts){.number = -1}));
}

// By rank, and then as they were logged.
static int by_rank(const void *left, const void *right) {
    const placed_report *a = left;
    const placed_report *b = right;
    if (a->rank != b->rank)
        return RK_COMPARE(a->rank, b->rank);
    bool a_is_named = a->report->op[0];
    bool b_is_named = b->report->op[0];
    return a_is_named != b_is_named ? RK_COMPARE(b_is_named, a_is_named)
                                    : RK_COMPARE(a->report, b->report);
}

// A line without its prefix, such as that of `what():`, repeats one that has it.
static bool repeats_earlier(const placing *p, const placed_report *placed) {
    const rk_watchdog_report *report = placed->report;
    for (const placed_report *other = placed - 1;
         other >= p->reports.items && other->rank == placed->rank && placed - other < MOST_PER_RANK;
         other--)
        if (other->report->sequence == report->sequence && report->op[0] &&
            strcmp(other->report->op, report->op) == 0)
            return true;
    return false;
}

static bool gather_reports(placing *p) {
    rk_assembly *assembly = p->assembly;
    bool is_global = assembly->trusts_group_rank;
    RK_EACH(report, assembly->log->reports)
        is_global |= report->origin.rank >= 0;
    if (!rk_number_ranks(assembly, is_global ? RK_GLOBAL_RANKS : RK_GROUP_RANKS,
                         "the watchdog's lines"))
        return true;
    RK_EACH(report, assembly->log->reports) {
        int rank = is_global ? rk_reporting_rank(assembly, report) : report->group_rank;
        if (rank >= 0 && !RK_PUSH(&p->reports, (placed_report){report, rank, -1}))
            return false;
    }
    if (p->reports.count > 1)
        qsort(p->reports.items, p->reports.count, sizeof(placed_report), by_rank);
    int kept = 0;
    RK_EACH(placed, p->reports) {
        p->reports.items[kept] = *placed;
        kept += !repeats_earlier(p, &p->reports.items[kept]);
    }
    p->reports.count = kept;
    return true;
}

// Whether the report's rank in its group is its global rank, as in a group of the whole job.
static bool fits_whole_job(const placing *p, const placed_report *placed) {
    int size = rk_gathered_from(placed->report);
    int rank = rank_in_group(placed->report);
    return p->assembly->numbering == RK_GLOBAL_RANKS && (rank < 0 || rank == placed->rank) &&
           (size == 0 || size >= p->assembly->world);
}

static bool place_named(placing *p) {
    rk_interned seats = {.key_size = 2 * sizeof(int)}; // a group, and a rank in it
    RK_ARRAY(int) holders = {0};
    bool sound = true;
    RK_EACH(placed, p->reports) {
        const rk_watchdog_report *report = placed->report;
        if (!sound || !report->group.name[0])
            continue;
        bool is_apart =
            report->is_ambiguous || (report->group.is_local && !fits_whole_job(p, placed));
        sound = place(p, placed, report->is_ambiguous ? "" : report->group.name, is_apart);
        int seat = sound ? rk_intern(&seats, (const int[]){placed->key, report->group.rank}) : -1;
        sound = seat >= 0 && (seat < holders.count || RK_PUSH(&holders, placed->rank));
        if (sound && holders.items[seat] != placed->rank)
            p->groups.items[placed->key].is_shared = true;
    }
    rk_interned_close(&seats);
    free(holders.items);
    RK_EACH(placed, p->reports)
        if (sound && placed->key >= 0 && p->groups.items[placed->key].is_shared)
            sound = place(p, placed, placed->report->group.name, true);
    return sound;
}

// A report that names no group joins a group of the whole job that has stopped at the same number.
// The rest share one group, unless some of them show that there are smaller groups.
static bool place_unnamed(placing *p) {
    rk_interned stops = {.key_size = sizeof(int64_t)};
    RK_ARRAY(int) keys = {0};
    bool has_smaller_groups = false;
    RK_EACH(placed, p->reports)
        has_smaller_groups |= placed->key < 0 && !fits_whole_job(p, placed);
    bool sound = true;
    RK_EACH(placed, p->reports)
        if (sound && placed->key >= 0 && fits_whole_job(p, placed)) {
            int stop = rk_intern(&stops, &placed->report->sequence);
            sound = stop >= 0 && (stop < keys.count || RK_PUSH(&keys, placed->key));
        }
    RK_EACH(placed, p->reports) {
        const rk_watchdog_report *report = placed->report;
        if (!sound || placed->key >= 0)
            continue;
        bool fits = fits_whole_job(p, placed) && report->sequence > 0 && !report->is_ambiguous;
        int stop = fits ? rk_interned_find(&stops, &report->sequence) : -1;
        if (stop >= 0 && stop < keys.count)
            placed->key = keys.items[stop];
        else
            sound = place(p, placed, "", !fits || has_smaller_groups);
    }
    rk_interned_close(&stops);
    free(keys.items);
    return sound;
}

static void measure_groups(placing *p) {
    RK_EACH(placed, p->reports) {
        group_facts *group = &p->groups.items[placed->key];
        int size = rk_gathered_from(placed->report);
        group->is_sized |= size > 0;
        size = size ? size : rank_in_group(placed->report) + 1;
        group->size = size > group->size ? size : group->size;
        group->is_renumbered |= !fits_whole_job(p, placed);
        group->has_messages |= is_message(placed->report);
        int64_t sequence = placed->report->sequence;
        if (placed->report->has_timed_out &&
            (!group->first_timeout || sequence < group->first_timeout))
            group->first_timeout = sequence;
    }
}

// The group of the dumps that has this name and this member, or -1.
static int dumped_group(const rk_snapshot *snapshot, const char *name, int rank) {
    for (int i = 0; snapshot->has_dumps && i < snapshot->groups.count; i++) {
        const rk_snapshot_group *group = &snapshot->groups.items[i];
        if (group->is_ordered && !group->is_inferred && strcmp(group->name, name) == 0)
            RK_EACH(member, group->members)
                if (*member == rank)
                    return i;
    }
    return -1;
}

// NULL if memory ran out.
static rk_snapshot_group *group_of(placing *p, const placed_report *placed) {
    rk_snapshot *snapshot = p->assembly->snapshot;
    group_facts *facts = &p->groups.items[placed->key];
    const group_key *key = rk_interned_key(&p->keys, placed->key);
    if (facts->number < 0 && !key->operation)
        facts->number = dumped_group(snapshot, key->name, placed->rank);
    if (facts->number >= 0)
        return &snapshot->groups.items[facts->number];
    rk_snapshot_group group = {.is_ordered = true, .has_messages = facts->has_messages};
    bool is_first = strcmp(key->name, "0") == 0;
    // A part of the job divides it, so a group of more than half the ranks has them all.
    group.is_default = !key->operation && !facts->is_renumbered &&
                       (is_first || !key->name[0] || 2 * facts->size > p->assembly->world);
    group.is_inferred = !group.is_default;
    rk_text_copy(group.name, sizeof group.name, key->name[0] ? key->name : RK_UNNAMED_GROUP);
    rk_text_copy(group.purpose, sizeof group.purpose,
                 is_first ? "default" : placed->report->group.purpose);
    facts->number = snapshot->groups.count;
    return RK_PUSH(&snapshot->groups, group) ? &snapshot->groups.items[facts->number] : NULL;
}

static void make_call(rk_snapshot_call *call, const rk_watchdog_report *report) {
    bool is_coalesced = strstr(report->op, "COALESCED");
    bool is_batch = strcmp(report->op, "COALESCED") == 0;
    rk_make_call(call,
                 is_batch        ? "coalesced"
                 : report->op[0] ? report->op
                                 : "an operation",
                 is_coalesced ? -1 : report->in);
    if (is_batch)
        call->signature.op = RK_SEND;
    if (strcmp(report->op, "GATHER") == 0 || strcmp(report->op, "SCATTER") == 0)
        call->signature.foreign.any_size = true;
    if (strcmp(report->op, "ALLGATHER") == 0 && report->out > 0)
        call->gathered = report->out;
}

// PyTorch makes a barrier from an all_reduce of one element, and only its dumps tell them apart.
static bool may_be_barrier(const rk_watchdog_report *report) {
    return strcmp(report->op, "ALLREDUCE") == 0 && report->in == 1;
}

static bool add_report(placing *p, const placed_report *placed) {
    const rk_watchdog_report *report = placed->report;
    rk_snapshot_rank *own = rk_logged_rank(p->assembly, placed->rank);
    if (!own || own->source == RK_FROM_DUMP)
        return own != NULL;
    rk_snapshot_group *group = group_of(p, placed);
    const group_facts *facts = &p->groups.items[placed->key];
    if (!group)
        return false;
    group->folded += report->folded;
    own->stands_for_others |= report->folded > 0;
    if (group->is_inferred &&
        (group->members.count == 0 ||
         group->members.items[group->members.count - 1] != placed->rank) &&
        !RK_PUSH(&group->members, placed->rank))
        return false;
    // The counters hold a message's number where that came last.
    if (report->enqueued >= 0 && !facts->has_messages && !group->has_messages &&
        !RK_PUSH(&own->counters,
                 (rk_snapshot_counters){facts->number, report->enqueued, report->completed}))
        return false;
    bool is_open = report->op[0] || (report->enqueued >= report->sequence && !facts->has_messages);
    RK_EACH(entry, own->entries)
        is_open &= entry->group != facts->number || report->op[0];
    if (!is_open || own->entries.count == MOST_PER_RANK)
        return true;
    bool is_comparable = report->op[0] && report->sequence > 0 &&
                         !(may_be_barrier(report) && p->assembly->snapshot->has_dumps);
    // The count of finished operations can lag, so counters alone put no rank behind the others.
    bool is_with_others = !report->op[0] && report->sequence < facts->first_timeout &&
                          facts->first_timeout <= report->enqueued;
    rk_snapshot_call call;
    make_call(&call, report);
    return rk_add_logged_entry(
        p->assembly, placed->rank,
        (rk_snapshot_entry){.sequence = is_with_others ? facts->first_timeout : report->sequence,
                            .created = report->moment.line,
                            .group = facts->number,
                            .site = report->site,
                            .part = is_comparable ? 0 : -1,
                            .progress = RK_QUEUED},
        &call);
}

// A group whose size is known may be seen whole.
static void complete_groups(const placing *p) {
    RK_EACH(facts, p->groups) {
        rk_snapshot_group *group =
            facts->number < 0 ? NULL : &p->assembly->snapshot->groups.items[facts->number];
        const group_key *key = rk_interned_key(&p->keys, (int)(facts - p->groups.items));
        if (group && !key->operation && facts->is_sized && group->members.count == facts->size)
            group->is_inferred = false;
    }
}

static void add_notes(const placing *p) {
    bool assumes_ranks = false;
    bool assumes_group = false;
    bool has_apart = false;
    bool has_barrier = false;
    bool is_folded = false;
    RK_EACH(placed, p->reports) {
        const group_key *key = rk_interned_key(&p->keys, placed->key);
        assumes_ranks |= placed->report->origin.rank < 0 && p->assembly->trusts_group_rank &&
                         !placed->report->group.name[0] && !(key->name[0]);
        assumes_group |= !key->name[0] && !key->operation;
        has_apart |= key->operation && p->keys.count > 1;
        has_barrier |= may_be_barrier(placed->report);
        is_folded |= placed->report->folded > 0;
    }
    if (assumes_ranks || assumes_group)
        RK_NOTE_UNSEEN(p->assembly,
                       "Which group timed out: the watchdog's lines give only %s. Nothing shows a "
                       "smaller group, so it is taken to be the whole job.",
                       assumes_ranks ? "ranks within it" : "ranks");
    if (has_apart)
        RK_NOTE_UNSEEN(p->assembly, "Which of the timeouts are in the same group. Operations that "
                                    "differ may be of different groups, so they are not compared.");
    if (is_folded)
        RK_NOTE_UNSEEN(p->assembly, "The lines that Ray has folded into one that is \"repeated "
                                    "across cluster\". Their ranks and numbers may be any.");
    if (has_barrier && !p->assembly->snapshot->has_dumps)
        RK_NOTE_UNSEEN(p->assembly, "Whether an all_reduce of 1 element is a barrier, which the "
                                    "watchdog reports as one.");
}

bool rk_add_watchdog_entries(rk_assembly *assembly) {
    if (assembly->log->reports.count == 0)
        return true;
    placing p = {.assembly = assembly, .keys.key_size = sizeof(group_key)};
    bool sound = gather_reports(&p) && place_named(&p) && place_unnamed(&p);
    if (sound)
        measure_groups(&p);
    RK_EACH(placed, p.reports)
        sound = sound && add_report(&p, placed);
    if (sound) {
        complete_groups(&p);
        add_notes(&p);
    }
    free(p.reports.items);
    free(p.groups.items);
    rk_interned_close(&p.keys);
    return sound;
}
