// One rank's dump: its entries, and how far each has got.
#include "harness/diagnose/flight_recorder/dump_reader.h"

#include <stdlib.h>

#include "harness/diagnose/flight_recorder/call_site.h"

// Gloo leaves every state at "scheduled", and retires an entry after a failure too. From PyTorch
// 2.15, other backends retire an entry at once if nothing will tell of its end.
static rk_progress progress_of(const rk_parsed *entry, bool is_ordered) {
    const rk_parsed *state = rk_parsed_field(entry, "state");
    if (rk_parsed_says(state, "completed"))
        return RK_FINISHED;
    bool is_started = rk_parsed_says(state, "started");
    if (!(is_ordered && is_started) && rk_dump_integer(rk_parsed_field(entry, "retired"), 0))
        return is_ordered ? RK_ISSUED : RK_OVER;
    return is_started ? RK_STARTED : RK_QUEUED;
}

// What the entries so far have shown of one group on this rank.
typedef struct {
    int64_t collective, message; // the last one's number, or -1
    int part;
    bool has_batches;
    rk_pg_status status;
    const rk_parsed *last; // entry
} history;

typedef struct {
    rk_dump dump;
    rk_group_table *groups;
    rk_interned used;            // the groups' numbers
    RK_ARRAY(history) histories; // of each
    RK_ARRAY(rk_pg_name) names;  // of each
    RK_ARRAY(uint32_t) records;  // the low bits of each entry's record_id
    int batches;
    bool has_finished_entry, has_issued_entry, counts_op_ids;
} reading;

// A batch's operations are recorded one by one and never updated. An entry with their number
// follows them, and has the state of all.
static void close_batch(reading *r, const rk_parsed *fields, history *past,
                        const rk_snapshot_entry *closing) {
    rk_snapshot *snapshot = r->dump.snapshot;
    rk_snapshot_rank *rank = &snapshot->ranks.items[r->dump.rank];
    int first = rank->entries.count;
    bool of_messages = first > 0 && rk_is_message(snapshot, &rank->entries.items[first - 1]);
    int64_t sequence =
        of_messages ? rk_dump_integer(rk_parsed_field(fields, "p2p_seq_id"), 0) : closing->sequence;
    r->batches++;
    past->has_batches = true;
    for (; first > 0; first--) {
        rk_snapshot_entry *entry = &rank->entries.items[first - 1];
        if (entry->group != closing->group || entry->batch || entry->progress > RK_ISSUED ||
            entry->sequence != sequence || rk_is_message(snapshot, entry) != of_messages)
            break;
        entry->batch = r->batches;
        entry->progress = closing->progress;
    }
    for (int i = 0; first == 0 && rank->wrapped && !of_messages && i < rank->entries.count; i++)
        rank->entries.items[i].part = -1;
    // If a batch of messages takes a collective's number, the ranks outside it fall out of step.
    int64_t before = past->collective < 0 && !rank->wrapped ? 0 : past->collective;
    if (of_messages && before >= 0 && closing->sequence > before)
        snapshot->groups.items[closing->group].is_misnumbered = true;
}

static history *history_of(reading *r, const rk_parsed *fields, int64_t group) {
    int number = rk_intern(&r->used, &group);
    if (number == r->histories.count) {
        rk_pg_name name = {rk_dump_integer(rk_parsed_field(fields, "pg_id"), -1),
                           rk_parsed_at(rk_parsed_field(fields, "process_group"), 0)};
        history first = {
            .collective = -1, .message = -1, .status = rk_pg_status_of(&r->dump, name.pg_id)};
        if (!RK_PUSH(&r->names, name) || !RK_PUSH(&r->histories, first))
            return NULL;
    }
    return number < 0 ? NULL : &r->histories.items[number];
}

static void number_entry(const rk_parsed *fields, bool is_message, history *past,
                         rk_snapshot_entry *entry) {
    if (is_message) {
        entry->sequence = rk_dump_integer(rk_parsed_field(fields, "p2p_seq_id"), 0);
        past->has_batches |=
            entry->sequence == past->message || entry->sequence == past->status.completed;
        past->message = entry->sequence;
        return;
    }
    past->part = entry->sequence == past->collective ? past->part + 1 : 0;
    past->collective = entry->sequence;
    entry->part = past->part;
}

// A group's last entry shows whether it has ever had messages, and what its counters count.
static void read_last_entry(reading *r, const history *past, rk_snapshot_group *group) {
    int64_t messages = rk_dump_integer(rk_parsed_field(past->last, "p2p_seq_id"), 0);
    int64_t op_id = rk_dump_integer(rk_parsed_field(past->last, "op_id"), -1);
    group->has_messages |= messages > 0 || past->message >= 0;
    group->op_id_lag = op_id >= 0 && past->collective >= 0 ? past->collective - op_id : 0;
    r->counts_op_ids |= group->is_ordered && !group->has_messages && op_id >= 0 &&
                        op_id == past->status.enqueued && op_id != past->collective;
}

static bool share_number(const rk_snapshot_rank *rank, int a, int b) {
    const rk_snapshot_entry *entries = rank->entries.items;
    return a >= 0 && b < rank->entries.count && entries[a].group == entries[b].group &&
           entries[a].sequence == entries[b].sequence && entries[a].peer >= 0 &&
           entries[b].peer >= 0;
}

// Where only active entries are dumped, a finished batch loses its closing entry and keeps the
// rest. One of a single message differs from an open message only by the gap that this leaves.
static bool is_left_of_batch(const reading *r, const history *past, int at) {
    const rk_snapshot_rank *rank = &r->dump.snapshot->ranks.items[r->dump.rank];
    const rk_snapshot_entry *entry = &rank->entries.items[at];
    if (entry->batch || !past->has_batches)
        return false;
    if (share_number(rank, at - 1, at) || share_number(rank, at, at + 1))
        return true;
    if (entry->sequence == past->status.enqueued)
        return entry->sequence == past->status.completed;
    return at + 1 == rank->entries.count || r->records.items[at + 1] != r->records.items[at] + 1;
}

// An entry's state is as old as the watchdog's last look at it, and pg_status may know better.
static void apply_status(reading *r) {
    rk_snapshot *snapshot = r->dump.snapshot;
    rk_snapshot_rank *rank = &snapshot->ranks.items[r->dump.rank];
    RK_EACH(entry, rank->entries) {
        const rk_snapshot_group *group = &snapshot->groups.items[entry->group];
        if (entry->progress >= RK_ISSUED || !group->is_ordered)
            continue;
        const history *past =
            &r->histories.items[rk_interned_find(&r->used, &(int64_t){entry->group})];
        if (rk_is_message(snapshot, entry)
                ? rank->has_only_open &&
                      is_left_of_batch(r, past, (int)(entry - rank->entries.items))
                : !group->has_messages && entry->sequence <= past->status.completed)
            entry->progress = RK_OVER;
    }
}

static bool has_gaps(const rk_dump *dump) {
    const rk_parsed *entries = rk_parsed_field(dump->root, "entries");
    int count = rk_parsed_length(entries);
    if (count == 0)
        return false;
    int64_t first = rk_dump_integer(rk_parsed_field(rk_parsed_at(entries, 0), "record_id"), 0);
    int64_t last =
        rk_dump_integer(rk_parsed_field(rk_parsed_at(entries, count - 1), "record_id"), 0);
    return first >= 0 && last > first && last - first >= count;
}

static rk_status read_status(reading *r, rk_pending_list *counters) {
    rk_snapshot *snapshot = r->dump.snapshot;
    rk_snapshot_rank *rank = &snapshot->ranks.items[r->dump.rank];
    for (int i = 0; i < r->histories.count; i++)
        read_last_entry(r, &r->histories.items[i],
                        &snapshot->groups.items[*(const int64_t *)rk_interned_key(&r->used, i)]);
    rank->has_only_open =
        !r->has_finished_entry &&
        (has_gaps(&r->dump) || (!r->has_issued_entry && rk_has_completed_any(&r->dump)));
    rank->wrapped |= rank->has_only_open;
    if (!r->counts_op_ids)
        apply_status(r);
    if (rank->wrapped && !rk_read_counters(&r->dump, r->names.items, r->names.count, counters))
        return rk_error_no_memory(r->dump.error);
    return RK_OK;
}

static rk_status read_entry(reading *r, const rk_parsed *fields) {
    rk_dump *dump = &r->dump;
    rk_snapshot *snapshot = dump->snapshot;
    rk_snapshot_entry entry = {
        .sequence = rk_dump_integer(rk_parsed_field(fields, "collective_seq_id"),
                                    rk_dump_integer(rk_parsed_field(fields, "seq_id"), -1)),
        .created = rk_dump_integer(rk_parsed_field(fields, "time_created_ns"), 0),
    };
    if (entry.sequence < 0)
        return rk_error_set(dump->error, RK_INVALID, "it has no collective_seq_id");
    rk_dumped_operation operation;
    if (rk_read_operation(dump, fields, &operation) != RK_OK ||
        rk_read_group(r->groups, dump, fields, &operation, &entry.group) != RK_OK)
        return dump->error->status;
    bool is_ordered = snapshot->groups.items[entry.group].is_ordered;
    entry.progress = progress_of(fields, is_ordered);
    history *past = history_of(r, fields, entry.group);
    if (!past)
        return rk_error_no_memory(dump->error);
    past->last = fields;
    r->has_finished_entry |= entry.progress >= RK_OVER;
    r->has_issued_entry |= entry.progress == RK_ISSUED;
    if (operation.closes_batch) {
        close_batch(r, fields, past, &entry);
        return RK_OK;
    }
    bool had_messages = past->message >= 0;
    number_entry(fields, !rk_is_collective(operation.call.signature.op), past, &entry);
    // A reset of the recorder starts record_id again, but not the numbers of messages.
    if (past->message >= 0 && !had_messages && entry.sequence > 1)
        snapshot->ranks.items[dump->rank].wrapped = true;
    rk_snapshot_call_site site;
    rk_read_call_site(dump, rk_parsed_field(fields, "frames"), &site);
    entry.peer = operation.peer;
    entry.call = rk_intern(&snapshot->calls, &operation.call);
    entry.site = rk_intern(&snapshot->sites, &site);
    if (entry.call < 0 || entry.site < 0 ||
        !RK_PUSH(&r->records, (uint32_t)rk_dump_integer(rk_parsed_field(fields, "record_id"), 0)) ||
        !RK_PUSH(&snapshot->ranks.items[dump->rank].entries, entry))
        return rk_error_no_memory(dump->error);
    return RK_OK;
}

static rk_status read_entries(reading *r) {
    enum { MOST_FIELDS = 256 };
    rk_dump *dump = &r->dump;
    const rk_parsed *entries = rk_parsed_field(dump->root, "entries");
    // PyTorch leaves the entries out of the JSON when there are none.
    if (dump->root->count > 2 * MOST_FIELDS ||
        (entries ? entries->kind != RK_PARSED_LIST
                 : !rk_parsed_field(dump->root, "version") ||
                       !rk_parsed_field(dump->root, "pg_config")))
        return rk_error_set(dump->error, RK_INVALID,
                            "it is not a Flight Recorder dump, which has a list of entries");
    if (rk_read_world(dump) != RK_OK)
        return dump->error->status;
    rk_snapshot_rank *rank = &dump->snapshot->ranks.items[dump->rank];
    rank->source = RK_FROM_DUMP;
    dump->snapshot->has_dumps = true;
    rank->wrapped = rk_dump_integer(rk_parsed_field(rk_parsed_at(entries, 0), "record_id"), 0) > 0;
    rk_status status = RK_OK;
    for (int i = 0; status == RK_OK && i < rk_parsed_length(entries); i++) {
        status = read_entry(r, rk_dump_visit(dump, rk_parsed_at(entries, i)));
        if (dump->allowance < 0)
            status = rk_error_set(dump->error, RK_INVALID, "it repeats its data too often");
        if (status != RK_OK)
            rk_error_prefix(dump->error, "entry %d", i);
    }
    return status;
}

rk_dump_reader rk_dump_reader_open(rk_snapshot *snapshot) {
    *snapshot = rk_empty_snapshot();
    return (rk_dump_reader){.snapshot = snapshot};
}

rk_status rk_dump_reader_add(rk_dump_reader *reader, int rank, char *bytes, size_t size,
                             rk_error *error) {
    if (size == 0 || size > RK_MAX_DUMP_BYTES)
        return rk_error_set(error, RK_INVALID, size ? "it is larger than 256 MiB" : "it is empty");
    reading r = {
        .dump = {.snapshot = reader->snapshot,
                 .rank = rank,
                 .allowance = 32 * (int64_t)size,
                 .error = error},
        .groups = &reader->groups,
        .used.key_size = sizeof(int64_t),
    };
    rk_arena arena = {0};
    rk_status status = bytes[0] == '\x80'
                           ? rk_parse_pickle(&arena, bytes, size, &r.dump.root, error)
                           : rk_parse_json(&arena, bytes, size, &r.dump.root, error);
    if (status == RK_OK)
        status = read_entries(&r);
    if (status == RK_OK)
        status = read_status(&r, &reader->counters);
    reader->counts_op_ids |= r.counts_op_ids;
    rk_arena_close(&arena);
    rk_interned_close(&r.dump.names);
    rk_interned_close(&r.used);
    free(r.dump.groups.items);
    free(r.histories.items);
    free(r.names.items);
    free(r.records.items);
    return status;
}

rk_status rk_dump_reader_finish(rk_dump_reader *reader, rk_error *error) {
    if (!rk_place_counters(&reader->counters, &reader->groups, reader->counts_op_ids,
                           reader->snapshot))
        return rk_error_no_memory(error);
    return rk_resolve_groups(&reader->groups, reader->snapshot, error);
}

void rk_dump_reader_close(rk_dump_reader *reader) {
    rk_group_table_close(&reader->groups);
    free(reader->counters.items);
}
