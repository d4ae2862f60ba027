// The calls that NCCL has logged, as entries of their communicators.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/diagnosis_result.h"
#include "harness/diagnose/logs/log_snapshot.h"
#include "harness/diagnose/logs/nccl_lines.h"

// A handle, with what tells its communicator from the others.
typedef struct {
    const rk_nccl_handle *handle;
    int ordinal; // among its process's communicators of this size, where NCCL gives no id
    int rank;    // within the communicator
} member;

typedef struct {
    member *items; // by rank
    int count;
} communicator;

typedef struct {
    rk_assembly *assembly;
    member *members;   // [handles] by communicator
    int *global_ranks; // [processes] or -1
    bool is_global;
} grouping;

static int compare_communicators(const member *a, const member *b) {
    const rk_nccl_handle *left = a->handle;
    const rk_nccl_handle *right = b->handle;
    const int orders[] = {RK_COMPARE(right->size, left->size),
                          RK_COMPARE(left->rank < 0, right->rank < 0),
                          RK_COMPARE(left->id, right->id), RK_COMPARE(left->color, right->color),
                          RK_COMPARE(a->ordinal, b->ordinal)};
    for (int i = 0; i < RK_LENGTH(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

// The largest first.
static int by_communicator(const void *left, const void *right) {
    int order = compare_communicators(left, right);
    return order ? order : RK_COMPARE(((const member *)left)->rank, ((const member *)right)->rank);
}

static bool sort_members(grouping *g) {
    const rk_log_evidence *log = g->assembly->log;
    rk_interned kinds = {.key_size = 4 * sizeof(int)};
    int *counts = calloc(log->handles.count, sizeof *counts);
    bool sound = counts != NULL;
    for (int i = 0; sound && i < log->handles.count; i++) {
        const rk_nccl_handle *handle = &log->handles.items[i];
        int rank = handle->rank < 0 ? handle->device : handle->rank;
        int kind = rk_intern(&kinds, (const int[]){handle->process, handle->size, rank, 0});
        sound = kind >= 0;
        g->members[i] = (member){handle, sound && !handle->id ? counts[kind]++ : 0, rank};
    }
    rk_interned_close(&kinds);
    free(counts);
    if (sound)
        qsort(g->members, log->handles.count, sizeof(member), by_communicator);
    return sound;
}

// The one that begins at `first`; empty at the end.
static communicator communicator_at(const grouping *g, member *first) {
    const member *end = g->members + g->assembly->log->handles.count;
    communicator found = {first, 0};
    while (first + found.count < end && compare_communicators(first, first + found.count) == 0)
        found.count++;
    return found;
}

// Without an id, a communicator is known only if it could hold every process in the logs. Without
// the lines of its initialization, it must also be the only one of its size, and devices stand for
// ranks.
static bool is_one_communicator(const grouping *g, communicator c) {
    const rk_nccl_handle *first = c.items->handle;
    int processes = g->assembly->log->nccl_processes.count;
    for (int i = 0; i < c.count; i++)
        if (c.items[i].rank >= first->size || (i > 0 && c.items[i].rank == c.items[i - 1].rank))
            return false;
    if (first->id)
        return true;
    communicator next = communicator_at(g, c.items + c.count);
    bool has_twin =
        c.items->ordinal > 0 || (next.count > 0 && next.items->handle->size == first->size);
    return processes <= first->size && (first->rank >= 0 || !has_twin);
}

// The largest communicator is the whole job, unless there are more processes than it has ranks.
static void find_global_ranks(grouping *g) {
    int processes = g->assembly->log->nccl_processes.count;
    for (int i = 0; i < processes; i++)
        g->global_ranks[i] = -1;
    int size = g->members->handle->size;
    if (size < g->assembly->world || processes > size)
        return;
    for (communicator c = communicator_at(g, g->members);
         c.count > 0 && c.items->handle->size == size; c = communicator_at(g, c.items + c.count))
        RK_EACH(own, c)
            if (own->handle->rank >= 0 && g->global_ranks[own->handle->process] < 0) {
                g->global_ranks[own->handle->process] = own->rank;
                g->is_global = true;
            }
}

// -1 if it is not known.
static int snapshot_rank(const grouping *g, const member *own) {
    if (!g->is_global || (own->handle->rank >= 0 && own->handle->size == g->assembly->world))
        return own->rank;
    return g->global_ranks[own->handle->process];
}

static void make_call(rk_snapshot_call *call, const rk_log_evidence *log,
                      const rk_nccl_call *logged) {
    static const char *const dtypes[] = {"i8",  "u8",  "i32", "u32",  "i64",    "u64",
                                         "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2"};
    static const char *const reductions[] = {"sum", "prod", "max", "min", "avg"};
    rk_make_call(call, rk_interned_key(&log->nccl_names, logged->name), logged->count);
    rk_signature *signature = &call->signature;
    rk_text_copy(signature->foreign.dtype, sizeof signature->foreign.dtype,
                 logged->datatype < RK_LENGTH(dtypes)
                     ? dtypes[logged->datatype]
                     : rk_label_of("type%d", logged->datatype).text);
    if (strstr(signature->foreign.op, "reduce") && logged->reduction < RK_LENGTH(reductions))
        rk_text_copy(signature->foreign.reduction, sizeof signature->foreign.reduction,
                     reductions[logged->reduction]);
    if (signature->op == RK_BROADCAST || signature->op == RK_REDUCE)
        signature->peer = logged->root;
}

typedef enum { UNALIGNED, BY_COUNTING, BY_OP_COUNT } alignment;

// On one host, NCCL may leave opCount at 0. Counting needs every call from the first, or else
// equally many from all the members.
static alignment alignment_of(const rk_log_evidence *log, communicator c) {
    bool rises = true;
    bool has_risen = false;
    bool has_all_calls = !log->lacks_calls;
    bool are_equal = c.count == c.items->handle->size;
    bool is_folded = false;
    RK_EACH(own, c) {
        const rk_nccl_handle *handle = own->handle;
        rises &= !handle->lacks_op_counts;
        has_risen |=
            handle->calls.count > 0 && handle->calls.items[handle->calls.count - 1].op_count > 0;
        has_all_calls &= handle->rank >= 0;
        are_equal &= handle->total == c.items->handle->total;
        is_folded |= handle->lacks_lines;
    }
    if (rises && has_risen)
        return BY_OP_COUNT;
    return !is_folded && (has_all_calls || are_equal) ? BY_COUNTING : UNALIGNED;
}

static int64_t number_of(const rk_nccl_handle *handle, int position, alignment aligned) {
    if (aligned == BY_OP_COUNT && position >= 0)
        return handle->calls.items[position].op_count + 1;
    return handle->total - handle->calls.count + position + 1;
}

static bool add_member(grouping *g, communicator c, const member *own, alignment aligned) {
    rk_assembly *assembly = g->assembly;
    const rk_nccl_handle *handle = own->handle;
    int group = assembly->snapshot->groups.count - 1;
    int rank = snapshot_rank(g, own);
    bool sound = rk_logged_rank(assembly, rank) &&
                 RK_PUSH(&assembly->snapshot->groups.items[group].members, rank);
    if (!sound || assembly->snapshot->ranks.items[rank].source == RK_FROM_DUMP)
        return sound;
    int skipped = handle->calls.count - rk_kept_nccl_calls(assembly->log);
    for (int i = skipped > 0 ? skipped : 0; sound && i < handle->calls.count; i++) {
        rk_snapshot_call call;
        make_call(&call, assembly->log, &handle->calls.items[i]);
        int *root = &call.signature.peer;
        if (*root >= 0 && *root < c.count && c.count == handle->size)
            *root = snapshot_rank(g, &c.items[*root]);
        // Where the watchdog shows the same mismatch, it has more to tell and comes first.
        rk_snapshot_entry entry = {.sequence = number_of(handle, i, aligned),
                                   .created = INT64_MAX,
                                   .group = group,
                                   .site = -1,
                                   .progress = RK_ISSUED};
        sound = rk_add_logged_entry(assembly, rank, entry, &call);
    }
    return sound;
}

static void note_ranks_behind(grouping *g, communicator c, alignment aligned, const char *name) {
    int64_t least = INT64_MAX;
    int64_t most = 0;
    RK_EACH(own, c) {
        int64_t last = number_of(own->handle, own->handle->calls.count - 1, aligned);
        least = last < least ? last : least;
        most = last > most ? last : most;
    }
    rk_rank_list behind = {0};
    RK_EACH(own, c)
        if (number_of(own->handle, own->handle->calls.count - 1, aligned) == least)
            rk_rank_list_add(&behind, snapshot_rank(g, own));
    if (least == most || g->assembly->snapshot->has_ranks_behind)
        return;
    g->assembly->snapshot->has_ranks_behind = true;
    RK_NOTE_UNSEEN(g->assembly,
                   "Whether %s stopped. In %s, NCCL's lines for them end at collective %" PRId64
                   ", and for others at %" PRId64
                   ". If the job hung and the log is whole, that is where to look.",
                   rk_rank_list_label(&behind).text, name, least, most);
}

// `*is_left_out` is set if its calls cannot be compared.
static bool add_communicator(grouping *g, communicator c, bool *is_left_out) {
    bool has_calls = false;
    bool has_ranks = true;
    RK_EACH(own, c) {
        has_calls |= own->handle->total > 0;
        has_ranks &= snapshot_rank(g, own) >= 0;
    }
    alignment aligned = alignment_of(g->assembly->log, c);
    if (!has_calls || c.items->handle->size == 1)
        return true;
    if (!has_ranks || aligned == UNALIGNED || !is_one_communicator(g, c)) {
        *is_left_out = true;
        return true;
    }
    if (!rk_number_ranks(g->assembly, g->is_global ? RK_GLOBAL_RANKS : RK_GROUP_RANKS,
                         "NCCL's lines"))
        return true;
    rk_snapshot_group group = {.purpose = "NCCL communicator", .is_ordered = true};
    if (c.items->handle->split)
        rk_text_append(group.name, sizeof group.name, "split-%d-color-%d", c.items->handle->split,
                       c.items->handle->color);
    else if (c.items->handle->id)
        rk_text_append(group.name, sizeof group.name, "0x%" PRIx64, c.items->handle->id);
    else
        rk_text_copy(group.name, sizeof group.name, RK_UNNAMED_GROUP);
    bool sound = RK_PUSH(&g->assembly->snapshot->groups, group);
    RK_EACH(own, c)
        sound = sound && add_member(g, c, own, aligned);
    note_ranks_behind(g, c, aligned, rk_group_label(&group).text);
    return sound;
}

static bool add_communicators(grouping *g) {
    rk_assembly *assembly = g->assembly;
    bool has_calls = assembly->log->nccl_names.count > 0;
    bool sound = true;
    bool is_left_out = false;
    for (communicator c = communicator_at(g, g->members); sound && c.count > 0;
         c = communicator_at(g, c.items + c.count))
        sound = add_communicator(g, c, &is_left_out);
    for (int i = 0;
         assembly->numbering != RK_GROUP_RANKS && i < assembly->log->nccl_processes.count; i++)
        sound = sound && (g->global_ranks[i] < 0 || rk_logged_rank(assembly, g->global_ranks[i]));
    if (has_calls && g->is_global && !assembly->has_global_ranks && !assembly->snapshot->has_dumps)
        RK_NOTE_UNSEEN(assembly, "Global ranks. NCCL's largest communicator has every process in "
                                 "the logs, so its ranks are taken to be the job's.");
    if (is_left_out)
        RK_NOTE_UNSEEN(
            assembly,
            "Which of NCCL's calls belong together: some lines were cut or folded, or no \"Init "
            "COMPLETE\" line gives their communicator's id. Those calls are not compared.");
    return sound;
}

bool rk_add_nccl_entries(rk_assembly *assembly) {
    const rk_log_evidence *log = assembly->log;
    if (log->handles.count == 0)
        return true;
    grouping g = {.assembly = assembly,
                  .members = calloc(log->handles.count, sizeof(member)),
                  .global_ranks = calloc(log->nccl_processes.count, sizeof(int))};
    bool sound = g.members && g.global_ranks && sort_members(&g);
    if (sound)
        find_global_ranks(&g);
    sound = sound && add_communicators(&g);
    free(g.members);
    free(g.global_ranks);
    return sound;
}
