#include "harness/diagnose/flight_recorder/pg_status.h"

#include <stdlib.h>

static const rk_parsed *dict_at(rk_dump *dump, const char *key) {
    const rk_parsed *dict = rk_dump_visit(dump, rk_parsed_field(dump->root, key));
    return dict && dict->kind == RK_PARSED_DICT ? dict : NULL;
}

static rk_pg_status read_status(rk_dump *dump, const rk_parsed *fields) {
    fields = rk_dump_visit(dump, fields);
    return (rk_pg_status){
        rk_dump_integer(rk_parsed_field(fields, "last_enqueued_collective"), -1),
        rk_dump_integer(rk_parsed_field(fields, "last_completed_collective"), -1)};
}

rk_pg_status rk_pg_status_of(rk_dump *dump, int64_t pg_id) {
    rk_label id = rk_label_of("%lld", (long long)pg_id);
    return read_status(dump, rk_parsed_field(dict_at(dump, "pg_status"), id.text));
}

bool rk_has_completed_any(rk_dump *dump) {
    const rk_parsed *all = dict_at(dump, "pg_status");
    for (int i = 1; all && i < all->count; i += 2)
        if (read_status(dump, all->items[i]).completed > 0)
            return true;
    return false;
}

typedef struct {
    int64_t number;
    const rk_parsed *key;
} numbered_key;

static int by_number(const void *left, const void *right) {
    return RK_COMPARE(((const numbered_key *)left)->number, ((const numbered_key *)right)->number);
}

// False unless every key is a number.
static bool sort_keys(const rk_parsed *dict, numbered_key *keys, int count) {
    for (int i = 0; i < count; i++) {
        const rk_parsed *key = dict->items[2 * (size_t)i];
        keys[i] = (numbered_key){rk_dump_integer(key, -1), key};
    }
    qsort(keys, count, sizeof *keys, by_number);
    return keys[0].number >= 0;
}

// PyTorch numbers a job's groups in the order of their making, and each rank numbers its own in the
// same order. So where pg_config and pg_status are equally long they pair off, and the entries must
// bear that out.
static bool pair_off(rk_dump *dump, const rk_pg_name *used, int used_count, rk_pg_name *all,
                     int *count) {
    enum { MOST_GROUPS = 512 };
    numbered_key ids[MOST_GROUPS];
    numbered_key names[MOST_GROUPS];
    const rk_parsed *statuses = dict_at(dump, "pg_status");
    const rk_parsed *configs = dict_at(dump, "pg_config");
    if (!statuses || !configs || statuses->count != configs->count || statuses->count < 2 ||
        statuses->count > 2 * MOST_GROUPS)
        return false;
    *count = statuses->count / 2;
    if (!sort_keys(statuses, ids, *count) || !sort_keys(configs, names, *count))
        return false;
    for (int i = 0; i < used_count; i++) {
        const numbered_key *id =
            bsearch(&(numbered_key){.number = used[i].pg_id}, ids, *count, sizeof *ids, by_number);
        if (!id || names[id - ids].number != rk_dump_integer(used[i].name, -1))
            return false;
    }
    for (int i = 0; i < *count; i++)
        all[i] = (rk_pg_name){ids[i].number, names[i].key};
    return true;
}

bool rk_read_counters(rk_dump *dump, const rk_pg_name *used, int used_count,
                      rk_pending_list *pending) {
    const rk_parsed *statuses = dict_at(dump, "pg_status");
    if (!statuses)
        return true;
    rk_pg_name *all = calloc(statuses->count / 2 + 1, sizeof *all);
    int count = 0;
    bool is_paired = all && pair_off(dump, used, used_count, all, &count);
    bool sound = all != NULL;
    for (int i = 0; sound && i < (is_paired ? count : used_count); i++) {
        rk_pg_name group = is_paired ? all[i] : used[i];
        sound = RK_PUSH(pending, (rk_pending_counters){dump->rank, rk_identity_of(dump, group.name),
                                                       rk_pg_status_of(dump, group.pg_id)});
    }
    free(all);
    return sound;
}

// PyTorch's numbers are far below this, and a sum of two of them cannot overflow.
static int64_t shifted(int64_t counter, int64_t by) {
    const int64_t most = INT64_MAX / 2;
    return counter < 0 || counter > most || by > most ? -1 : counter + by;
}

bool rk_place_counters(const rk_pending_list *pending, const rk_group_table *table,
                       bool counts_op_ids, rk_snapshot *snapshot) {
    RK_EACH(counters, *pending) {
        int group = rk_ordered_group(table, &counters->group);
        if (group < 0 || snapshot->groups.items[group].has_messages)
            continue;
        int64_t lag = counts_op_ids ? snapshot->groups.items[group].op_id_lag : 0;
        if (!RK_PUSH(&snapshot->ranks.items[counters->rank].counters,
                     (rk_snapshot_counters){group, shifted(counters->status.enqueued, lag),
                                            shifted(counters->status.completed, lag)}))
            return false;
    }
    return true;
}
