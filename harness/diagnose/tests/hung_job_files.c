// A hung job's ledgers, in the formats of ProcessGroupNCCL.
#include <stdlib.h>

#include "harness/diagnose/tests/hung_jobs.h"

enum { MOST_GROUPS = 256 };

static const struct {
    const char *in_dump, *in_log;
} names[RK_COMM_OPS] = {
    [RK_ALL_REDUCE] = {"all_reduce", "ALLREDUCE"},
    [RK_ALL_GATHER] = {"_all_gather_base", "_ALLGATHER_BASE"},
    [RK_REDUCE_SCATTER] = {"_reduce_scatter_base", "_REDUCE_SCATTER_BASE"},
    [RK_BROADCAST] = {"broadcast", "BROADCAST"},
    [RK_REDUCE] = {"reduce", "REDUCE"},
    [RK_BARRIER] = {"all_reduce_barrier", "ALLREDUCE"},
    [RK_SEND] = {"send", "SEND"},
    [RK_RECEIVE] = {"recv", "RECV"},
};

// What one rank's process group counts.
typedef struct {
    long collectives, messages, operations, enqueued, completed;
    bool is_used;
} counters;

// One operation as its rank's process group sees it.
typedef struct {
    const rk_signature *signature;
    int name, pg_id, own, peer; // the last two are within the group
    long in, out;               // elements
    int time;
    bool is_open, is_in_batch, ends_work;
} operation;

typedef struct {
    const rk_test_hung_job *job;
    int rank;
    counters groups[MOST_GROUPS];
} process;

static int index_in(const rk_group_record *group, int rank) {
    for (int i = 0; i < group->size; i++)
        if (group->members[i] == rank)
            return i;
    return -1;
}

// Every rank makes the world first, so it is group 0.
static int pg_id_of(const process *p, int name) {
    int id = 0;
    for (int earlier = 0; earlier < name; earlier++)
        id += index_in(&p->job->record.groups.items[earlier], p->rank) >= 0;
    return id;
}

// Counts it too. A batch takes one number, and is one work for the watchdog.
static operation next_operation(process *p, int index) {
    const rk_job_record *record = &p->job->record;
    const rk_posted *ledger = record->ranks[p->rank].ledger.items;
    const rk_ledger_entry *entry = ledger[index].entry;
    const rk_group_record *group = rk_record_group(record, entry->group);
    rk_comm_op op = entry->signature.op;
    bool follows = index > 0 && ledger[index - 1].entry->batch == entry->batch;
    bool goes_on = index + 1 < record->ranks[p->rank].ledger.count &&
                   ledger[index + 1].entry->batch == entry->batch;
    long count = op == RK_BARRIER ? 1 : rk_shape_count(entry->signature.shape);
    operation next = {
        .signature = &entry->signature,
        .name = (int)(group - record->groups.items),
        .own = index_in(group, p->rank),
        .peer = index_in(group, entry->signature.peer),
        .in = count * (op == RK_REDUCE_SCATTER ? group->size : 1),
        .out = count * (op == RK_ALL_GATHER ? group->size : 1),
        .time = (int)ledger[index].start,
        .is_open = index >= rk_test_first_open(p->job, p->rank),
        .is_in_batch = follows || goes_on,
        .ends_work = !goes_on,
    };
    assert_in_range(next.name, 0, MOST_GROUPS - 1);
    next.pg_id = pg_id_of(p, next.name);
    counters *own = &p->groups[next.name];
    own->is_used = true;
    own->operations++;
    if (!follows)
        own->enqueued = rk_is_collective(op) ? ++own->collectives : ++own->messages;
    if (!next.is_open)
        own->completed = own->enqueued;
    return next;
}

static json_t *entry_json(const process *p, const operation *o, int record, bool closes_batch) {
    const counters *own = &p->groups[o->name];
    rk_comm_op op = o->signature->op;
    rk_label title = rk_label_of("nccl:%s", closes_batch ? "coalesced" : names[op].in_dump);
    if (!rk_is_collective(op) && !closes_batch)
        rk_text_append(title.text, sizeof title.text, " %d%s%d", o->own,
                       op == RK_SEND ? "->" : "<-", o->peer);
    bool is_done = !o->is_open && (closes_batch || !o->is_in_batch);
    const char *sizes = closes_batch ? "[]" : "[[i]]";
    return json_pack(
        "{s:i, s:i, s:[s, s], s:i, s:i, s:i, s:s, s:o, s:o, s:[s], s:[s], s:s, s:b, s:i}",
        "record_id", record, "pg_id", o->pg_id, "process_group", rk_label_of("%d", o->name).text,
        o->name ? "undefined" : "default_pg", "collective_seq_id", (int)own->collectives,
        "p2p_seq_id", (int)own->messages, "op_id", (int)own->operations, "profiling_name",
        title.text, "input_sizes", json_pack(sizes, (int)o->in), "output_sizes",
        json_pack(sizes, (int)o->out), "input_dtypes", rk_signature_dtype(o->signature),
        "output_dtypes", rk_signature_dtype(o->signature), "state",
        is_done ? "completed" : "scheduled", "retired", is_done, "time_created_ns", o->time);
}

static void add_groups(const process *p, json_t *configs, json_t *statuses) {
    for (int name = 0; name < MOST_GROUPS; name++) {
        const counters *own = &p->groups[name];
        if (!own->is_used)
            continue;
        const rk_group_record *group = &p->job->record.groups.items[name];
        rk_label members = {"["};
        for (int i = 0; i < group->size; i++)
            rk_text_append(members.text, sizeof members.text, "%d%s", group->members[i],
                           i + 1 < group->size ? ", " : "]");
        json_object_set_new(configs, rk_label_of("%d", name).text,
                            json_pack("{s:s}", "ranks", members.text));
        json_object_set_new(statuses, rk_label_of("%d", pg_id_of(p, name)).text,
                            json_pack("{s:i, s:i}", "last_enqueued_collective", (int)own->enqueued,
                                      "last_completed_collective",
                                      own->completed ? (int)own->completed : -1));
    }
}

char *rk_test_dump_of(const rk_test_hung_job *job, int rank, bool is_only_active) {
    process p = {.job = job, .rank = rank};
    json_t *dump = json_pack("{s:s, s:{}, s:{}, s:[]}", "version", "2.10", "pg_config", "pg_status",
                             "entries");
    json_t *entries = json_object_get(dump, "entries");
    int record = 0;
    for (int i = 0; i < job->record.ranks[rank].ledger.count; i++) {
        operation o = next_operation(&p, i);
        bool is_kept = o.is_open || !is_only_active;
        if (is_kept || o.is_in_batch)
            json_array_append_new(entries, entry_json(&p, &o, record, false));
        record++;
        if (o.is_in_batch && o.ends_work && is_kept)
            json_array_append_new(entries, entry_json(&p, &o, record, true));
        record += o.is_in_batch && o.ends_work;
    }
    add_groups(&p, json_object_get(dump, "pg_config"), json_object_get(dump, "pg_status"));
    char *text = json_dumps(dump, JSON_COMPACT);
    json_decref(dump);
    return text;
}

static void begin_line(FILE *log, int rank) {
    fprintf(log, "[rank%d]:[E301 10:20:00.%09d ProcessGroupNCCL.cpp:629] ", rank, rank);
}

static void write_timeout(FILE *log, const process *p, const operation *o, long number) {
    const counters *own = &p->groups[o->name];
    begin_line(log, p->rank);
    fprintf(log,
            "[Rank %d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=%ld, "
            "OpType=%s, NumelIn=%ld, NumelOut=%ld, Timeout(ms)=600000) ran for 600010 milliseconds "
            "before timing out.\n",
            o->own, number, o->is_in_batch ? "COALESCED" : names[o->signature->op].in_log, o->in,
            o->out);
    begin_line(log, p->rank);
    fprintf(
        log,
        "[PG ID %d PG GUID %d%s Rank %d]  failure detected by watchdog at work sequence id: %ld "
        "PG status: last enqueued work: %ld, last completed work: %ld\n",
        o->pg_id, o->name, o->name ? "" : "(default_pg)", o->own, number, own->enqueued,
        own->completed ? own->completed : -1);
}

// The oldest open work times out, and then every rank that lives hears the signal to dump.
static void write_rank(FILE *log, const rk_test_hung_job *job, int rank) {
    process p = {.job = job, .rank = rank};
    operation oldest = {0};
    long number = 0;
    for (int i = 0; i < job->record.ranks[rank].ledger.count; i++) {
        operation o = next_operation(&p, i);
        if (o.is_open && !oldest.is_open) {
            oldest = o;
            number = p.groups[o.name].enqueued;
        }
    }
    if (oldest.is_open)
        write_timeout(log, &p, &oldest, number);
    begin_line(log, rank);
    fprintf(log,
            "[PG ID 0 PG GUID 0(default_pg) Rank %d] Received a dump signal due to a collective "
            "timeout from %s and we will try our best to dump the debug info. Last enqueued NCCL "
            "work: %ld, last completed NCCL work: %ld.\n",
            rank, oldest.is_open ? "this local rank" : " rank 0",
            p.groups[0].enqueued ? p.groups[0].enqueued : -1,
            p.groups[0].completed ? p.groups[0].completed : -1);
}

char *rk_test_log_of(const rk_test_hung_job *job) {
    char *text = NULL;
    size_t size = 0;
    FILE *log = open_memstream(&text, &size);
    bool has_raised[RK_TEST_MOST_RANKS] = {0};
    for (int rank = 0; rank < job->record.world_size; rank++) {
        has_raised[rank] = job->ranks[rank].happened && job->ranks[rank].fault == RK_TEST_RAISES;
        if (has_raised[rank])
            fprintf(log,
                    "[rank%d]: Traceback (most recent call last):\n"
                    "[rank%d]:   File \"train.py\", line 40, in <module>\n"
                    "[rank%d]: KeyError: 'labels'\n",
                    rank, rank, rank);
    }
    for (int rank = 0; rank < job->record.world_size; rank++)
        if (!has_raised[rank])
            write_rank(log, job, rank);
    fclose(log);
    return text;
}
