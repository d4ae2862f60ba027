#include "harness/diagnose/logs/assembly.h"

#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/operation_family.h"

static const rk_sighting *sighting_at(const rk_log_evidence *log, int number) {
    return rk_interned_key(&log->sightings, number);
}

static void raise_to(int *value, int least) {
    *value = *value < least ? least : *value;
}

int rk_gathered_from(const rk_watchdog_report *report) {
    // An all_gather into a list may give only the size of the list's first tensor.
    bool gathers = strcmp(report->op, "_ALLGATHER_BASE") == 0 ||
                   (strcmp(report->op, "ALLGATHER") == 0 && report->out > report->in);
    int64_t part = gathers ? report->in : report->out;
    int64_t whole = gathers ? report->out : report->in;
    if ((!gathers && strcmp(report->op, "_REDUCE_SCATTER_BASE") != 0) || part <= 0 || whole <= 0)
        return 0;
    return whole % part == 0 && whole / part < RK_MAX_SNAPSHOT_RANKS ? (int)(whole / part) : 0;
}

static void find_world(rk_assembly *assembly) {
    const rk_log_evidence *log = assembly->log;
    int stated = assembly->snapshot->ranks.count;
    raise_to(&stated, log->ras.gpus);
    RK_EACH(handle, log->handles)
        raise_to(&stated, handle->size);
    RK_EACH(report, log->reports)
        raise_to(&stated, rk_gathered_from(report));
    assembly->world = stated;
    for (int i = 0; i < log->sightings.count; i++) {
        const rk_sighting *seen = sighting_at(log, i);
        raise_to(&assembly->world, seen->origin.rank + 1);
        if (!seen->is_global)
            raise_to(&assembly->world, seen->origin.task + 1);
        assembly->has_global_ranks |= seen->is_global;
    }
    assembly->is_world_stated = stated == assembly->world;
}

// With no global ranks beside them, the watchdog's ranks are global if each is one process's, and
// their group is too large to be a part of the job. One process reports operations that follow
// each other.
static bool judge_group_ranks(rk_assembly *assembly) {
    enum { MOST_PENDING = 16 };
    const rk_watchdog_report **first = calloc(assembly->world + 1, sizeof(void *));
    if (!first)
        return false;
    bool is_consistent = true;
    bool has_pairs = false;
    int size = 0;
    RK_EACH(report, assembly->log->reports) {
        if (report->origin.rank >= 0) {
            is_consistent &= report->group_rank < 0 || report->group_rank == report->origin.rank;
            has_pairs = true;
            continue;
        }
        const rk_watchdog_report **other = &first[report->group_rank];
        *other = *other ? *other : report;
        int gathered = rk_gathered_from(report);
        is_consistent &= !report->is_ambiguous && report->origin.local_rank <= report->group_rank &&
                         (!gathered || gathered == assembly->world) &&
                         memcmp(&(*other)->origin, &report->origin, sizeof report->origin) == 0 &&
                         report->sequence >= (*other)->sequence &&
                         report->sequence - (*other)->sequence <= MOST_PENDING;
        raise_to(&size, gathered ? gathered : report->group_rank + 1);
    }
    free(first);
    assembly->trusts_group_rank = is_consistent && (has_pairs || 2 * size > assembly->world);
    return true;
}

static bool is_trusted(const rk_assembly *assembly, const rk_sighting *seen) {
    return seen->is_global || assembly->trusts_group_rank;
}

// Task 0 has rank 0 also where tasks are hosts, so it proves nothing.
static bool are_tasks_ranks(const rk_assembly *assembly) {
    bool has_proof = false;
    for (int i = 0; i < assembly->log->sightings.count; i++) {
        const rk_sighting *seen = sighting_at(assembly->log, i);
        if (seen->origin.task < 0 || !is_trusted(assembly, seen))
            continue;
        if (seen->origin.task != seen->origin.rank)
            return false;
        has_proof |= seen->origin.task > 0;
    }
    return has_proof;
}

bool rk_assembly_open(rk_assembly *assembly, const rk_log_evidence *log, rk_snapshot *snapshot) {
    *assembly = (rk_assembly){.log = log,
                              .snapshot = snapshot,
                              .numbering = snapshot->has_dumps ? RK_GLOBAL_RANKS : RK_UNNUMBERED};
    find_world(assembly);
    if (!judge_group_ranks(assembly))
        return false;
    assembly->tasks_are_ranks = are_tasks_ranks(assembly);
    return true;
}

enum { UNKNOWN = -1, SEVERAL = -2 };

static void agree(int *known, int value) {
    *known = *known == UNKNOWN || *known == value ? value : SEVERAL;
}

int rk_global_rank(const rk_assembly *assembly, rk_log_origin origin) {
    enum { FEWEST_OF_TWO_HOSTS = 9 };
    if (origin.rank >= 0)
        return origin.rank;
    if (origin.task >= 0 && origin.local_rank <= 0 && assembly->tasks_are_ranks)
        return origin.task;
    int first_of_node = UNKNOWN;
    int of_process = UNKNOWN;
    bool is_only_node = true;
    for (int i = 0; i < assembly->log->sightings.count; i++) {
        const rk_sighting *seen = sighting_at(assembly->log, i);
        is_only_node &= seen->origin.node == origin.node;
        if (seen->origin.node != origin.node || !is_trusted(assembly, seen))
            continue;
        if (seen->origin.local_rank >= 0)
            agree(&first_of_node, seen->origin.rank >= seen->origin.local_rank
                                      ? seen->origin.rank - seen->origin.local_rank
                                      : SEVERAL);
        if (origin.pid >= 0 && seen->origin.pid == origin.pid)
            agree(&of_process, seen->origin.rank);
    }
    if (origin.local_rank < 0)
        return of_process >= 0 ? of_process : -1;
    // A small job whose lines all come from one place runs on one host.
    if (first_of_node == UNKNOWN && is_only_node && assembly->world > 0 &&
        assembly->world < FEWEST_OF_TWO_HOSTS && origin.task <= 0)
        first_of_node = 0;
    return first_of_node >= 0 && first_of_node + origin.local_rank < RK_MAX_SNAPSHOT_RANKS
               ? first_of_node + origin.local_rank
               : -1;
}

int rk_reporting_rank(const rk_assembly *assembly, const rk_watchdog_report *report) {
    if (report->origin.rank >= 0)
        return report->origin.rank;
    return assembly->trusts_group_rank ? report->group_rank : -1;
}

bool rk_number_ranks(rk_assembly *assembly, rk_numbering numbering, const char *evidence) {
    if (assembly->numbering == RK_UNNUMBERED)
        assembly->numbering = numbering;
    assembly->snapshot->has_group_ranks = assembly->numbering == RK_GROUP_RANKS;
    if (assembly->numbering != numbering)
        RK_NOTE_UNSEEN(assembly,
                       "Which ranks %s are about: they are numbered differently from the rest of "
                       "the evidence, so they are left out.",
                       evidence);
    return assembly->numbering == numbering;
}

rk_snapshot_rank *rk_logged_rank(rk_assembly *assembly, int rank) {
    if (!rk_widen_world(assembly->snapshot, rank + 1))
        return NULL;
    rk_snapshot_rank *own = &assembly->snapshot->ranks.items[rank];
    own->source = own->source == RK_NO_SOURCE ? RK_FROM_LOG : own->source;
    return own;
}

void rk_make_call(rk_snapshot_call *call, const char *op, int64_t count) {
    const rk_operation_family *family = rk_family_of(op);
    memset(call, 0, sizeof *call);
    rk_signature *signature = &call->signature;
    signature->op = family->op;
    signature->peer = -1;
    signature->shape.axes = 1;
    signature->shape.extent[0] = count < 0 ? 0 : count;
    signature->foreign.any_size = count < 0 || family->rule == RK_ANY_SIZE;
    rk_text_copy(signature->foreign.op, sizeof signature->foreign.op,
                 family->name ? family->name : op);
    call->needs_all = family->needs_all;
    call->has_only_count = count >= 0;
}

bool rk_add_logged_entry(rk_assembly *assembly, int rank, rk_snapshot_entry entry,
                         const rk_snapshot_call *call) {
    static const rk_snapshot_call_site nowhere;
    rk_snapshot_rank *own = rk_logged_rank(assembly, rank);
    entry.call = rk_intern(&assembly->snapshot->calls, call);
    entry.site =
        rk_intern(&assembly->snapshot->sites,
                  entry.site < 0 ? &nowhere : rk_interned_key(&assembly->log->sites, entry.site));
    entry.peer = -1;
    return own && entry.call >= 0 && entry.site >= 0 && RK_PUSH(&own->entries, entry);
}
