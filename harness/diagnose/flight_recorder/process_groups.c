#include "harness/diagnose/flight_recorder/process_groups.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"

typedef struct {
    rk_group_identity identity;
    char backend[16];
} group_key;

typedef struct {
    int group, index;
} group_rank;

// The next of "[0, 1, 2]" or of a list, after `*at`. -1 at the end.
static int64_t next_member(const rk_parsed *ranks, int *at) {
    if (!ranks || ranks->kind != RK_PARSED_TEXT)
        return rk_dump_integer(rk_parsed_at(ranks, (*at)++), -1);
    while (*at < ranks->count && !isdigit((unsigned char)ranks->text[*at]))
        ++*at;
    int64_t member = *at < ranks->count ? 0 : -1;
    for (; *at < ranks->count && isdigit((unsigned char)ranks->text[*at]); ++*at)
        if (member < RK_MAX_SNAPSHOT_RANKS)
            member = 10 * member + ranks->text[*at] - '0';
    return member;
}

static const rk_parsed *ranks_in(rk_dump *dump, const rk_parsed *config) {
    return rk_dump_visit(dump, rk_parsed_field(rk_dump_visit(dump, config), "ranks"));
}

rk_status rk_read_world(rk_dump *dump) {
    const rk_parsed *configs = rk_parsed_field(dump->root, "pg_config");
    int64_t highest = dump->rank;
    for (int i = 1; configs && configs->kind == RK_PARSED_DICT && i < configs->count; i += 2) {
        const rk_parsed *ranks = ranks_in(dump, configs->items[i]);
        int at = 0;
        for (int64_t member; (member = next_member(ranks, &at)) >= 0;)
            highest = member > highest ? member : highest;
    }
    if (highest >= RK_MAX_SNAPSHOT_RANKS)
        return rk_error_set(dump->error, RK_INVALID, "it names a rank beyond %d",
                            RK_MAX_SNAPSHOT_RANKS - 1);
    return rk_widen_world(dump->snapshot, (int)highest + 1) ? RK_OK
                                                            : rk_error_no_memory(dump->error);
}

static bool add_group(rk_snapshot *snapshot, const group_key *key, const rk_parsed *names,
                      const rk_parsed *ranks) {
    rk_snapshot_group group = {
        .is_default = rk_parsed_says(rk_parsed_at(names, 1), "default_pg") ||
                      strcmp(key->identity.name, "0") == 0,
        .is_ordered = strcmp(key->backend, "gloo") != 0,
    };
    group.is_inferred = !key->identity.members && !group.is_default;
    rk_text_copy(group.name, sizeof group.name, key->identity.name);
    if (group.is_default)
        rk_text_copy(group.purpose, sizeof group.purpose, "default");
    else if (!rk_parsed_says(rk_parsed_at(names, 1), "undefined"))
        rk_parsed_copy_text(rk_parsed_at(names, 1), group.purpose, sizeof group.purpose);
    if (!RK_PUSH(&snapshot->groups, group))
        return false;
    int at = 0;
    for (int64_t member; (member = next_member(ranks, &at)) >= 0;)
        if (!RK_PUSH(&snapshot->groups.items[snapshot->groups.count - 1].members, (int)member))
            return false;
    return true;
}

static uint64_t hash_of_members(const rk_parsed *ranks) {
    uint64_t hash = 0;
    int at = 0;
    for (int64_t member; (member = next_member(ranks, &at)) >= 0;)
        hash = rk_random_bits(hash, member) | 1;
    return hash;
}

rk_group_identity rk_identity_of(rk_dump *dump, const rk_parsed *name) {
    rk_group_identity identity = {0};
    rk_parsed_copy_text(name, identity.name, sizeof identity.name);
    const rk_parsed *configs = rk_dump_visit(dump, rk_parsed_field(dump->root, "pg_config"));
    const rk_parsed *config = rk_dump_visit(dump, rk_parsed_field(configs, identity.name));
    if (strcmp(identity.name, "0") != 0 &&
        !rk_parsed_says(rk_parsed_field(config, "desc"), "default_pg"))
        identity.members = hash_of_members(ranks_in(dump, config));
    return identity;
}

int rk_ordered_group(const rk_group_table *table, const rk_group_identity *identity) {
    int known = table->ordered.count ? rk_interned_find(&table->identities, identity) : -1;
    return known < 0 ? -1 : table->ordered.items[known];
}

static bool note_ordered(rk_group_table *table, const rk_snapshot_group *group,
                         rk_group_identity identity, int number) {
    table->identities.key_size = sizeof identity;
    identity.members = group->is_default ? 0 : identity.members;
    int known = rk_intern(&table->identities, &identity);
    return known >= 0 && (known < table->ordered.count || RK_PUSH(&table->ordered, number));
}

static bool find_group(rk_group_table *table, rk_dump *dump, const rk_parsed *names, group_key *key,
                       int *number) {
    // It is looked up once a rank, since a list of members is as long as the world.
    int known = rk_intern(&dump->names, key);
    if (known < 0 || known < dump->groups.count) {
        *number = known < 0 ? -1 : dump->groups.items[known];
        return known >= 0;
    }
    const rk_parsed *configs = rk_dump_visit(dump, rk_parsed_field(dump->root, "pg_config"));
    const rk_parsed *ranks =
        key->identity.name[0] ? ranks_in(dump, rk_parsed_field(configs, key->identity.name)) : NULL;
    // The default group is the world, whichever ranks say so.
    if (rk_parsed_says(rk_parsed_at(names, 1), "default_pg"))
        ranks = NULL;
    key->identity.members = hash_of_members(ranks);
    *number = rk_intern(&table->keys, key);
    if (*number < 0 || !RK_PUSH(&dump->groups, *number) ||
        (*number == dump->snapshot->groups.count && !add_group(dump->snapshot, key, names, ranks)))
        return false;
    rk_snapshot_group *group = &dump->snapshot->groups.items[*number];
    return (!group->is_ordered || note_ordered(table, group, key->identity, *number)) &&
           (!group->is_inferred || RK_PUSH(&group->members, dump->rank));
}

rk_status rk_read_group(rk_group_table *table, rk_dump *dump, const rk_parsed *entry,
                        const rk_dumped_operation *operation, int *number) {
    const rk_parsed *names = rk_parsed_field(entry, "process_group");
    const rk_parsed *name = rk_parsed_at(names, 0);
    if (!name || name->kind != RK_PARSED_TEXT)
        return rk_error_set(dump->error, RK_INVALID, "its process_group has no name");
    group_key key = {0};
    rk_parsed_copy_text(name, key.identity.name, sizeof key.identity.name);
    rk_text_copy(key.backend, sizeof key.backend, operation->backend);
    dump->names.key_size = table->keys.key_size = sizeof key;
    table->group_ranks.key_size = sizeof(group_rank);
    bool sound = find_group(table, dump, names, &key, number);
    if (sound && dump->snapshot->groups.items[*number].is_default)
        sound = rk_widen_world(dump->snapshot, operation->gathered_from) &&
                rk_widen_world(dump->snapshot, operation->peer + 1);
    if (sound && operation->own >= 0) {
        int known = rk_intern(&table->group_ranks, &(group_rank){*number, operation->own});
        sound = known >= 0 &&
                (known < table->global_ranks.count || RK_PUSH(&table->global_ranks, dump->rank));
    }
    return sound ? RK_OK : rk_error_no_memory(dump->error);
}

// A message names its peer by its rank within the group.
static int rank_in_world(const rk_group_table *table, const rk_snapshot *snapshot, int number,
                         int index) {
    const rk_snapshot_group *group = &snapshot->groups.items[number];
    if (!group->is_inferred)
        return index < group->members.count ? group->members.items[index] : -1;
    int known = rk_interned_find(&table->group_ranks, &(group_rank){number, index});
    return known < 0 ? -1 : table->global_ranks.items[known];
}

rk_status rk_resolve_groups(const rk_group_table *table, rk_snapshot *snapshot, rk_error *error) {
    enum { MOST_DEFAULT_GROUPS = 8 }; // one a backend; each costs a list of the world
    int defaults = 0;
    RK_EACH(group, snapshot->groups) {
        if (!group->is_default || group->members.count > 0)
            continue;
        if (++defaults > MOST_DEFAULT_GROUPS)
            return rk_error_set(error, RK_INVALID, "the dumps have more than %d default groups",
                                MOST_DEFAULT_GROUPS);
        for (int rank = 0; rank < snapshot->ranks.count; rank++)
            if (!RK_PUSH(&group->members, rank))
                return rk_error_no_memory(error);
    }
    RK_EACH(rank, snapshot->ranks)
        RK_EACH(entry, rank->entries)
            if (entry->peer >= 0)
                entry->peer = rank_in_world(table, snapshot, entry->group, entry->peer);
    return RK_OK;
}

void rk_group_table_close(rk_group_table *table) {
    rk_interned_close(&table->keys);
    rk_interned_close(&table->group_ranks);
    rk_interned_close(&table->identities);
    free(table->ordered.items);
    free(table->global_ranks.items);
}
