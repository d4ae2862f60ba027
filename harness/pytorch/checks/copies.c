#include "harness/pytorch/checks/copies.h"

#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "runtime/base/random.h"

// A rank keeps about MOST_VALUES, for a partner that is behind. The first ones are never dropped,
// because a rank that waits for nobody can be any number of steps ahead.
enum { MOST_VALUES = 16384, FIRST_VALUES = 4, MOST_IDS = 16384 };

void rk_copies_close(rk_copies *copies) {
    RK_EACH(lowest, copies->lowest)
        for (rk_copy *copy = *lowest, *next = NULL; copy; copy = next) {
            next = copy->next;
            free(copy->values.items);
            free(copy);
        }
    for (int rank = 0; rank < copies->world_size; rank++)
        free(copies->ranks[rank].by_id.items);
    free(copies->ranks);
    free(copies->lowest.items);
    rk_interned_close(&copies->keys);
}

int rk_parting_step(const rk_copy *copy) {
    const rk_copy_comparison *pair = &copy->comparison;
    return pair->own.step < pair->theirs.step ? pair->own.step : pair->theirs.step;
}

bool rk_started_equal(const rk_copy *copy) {
    return copy->start && copy->start == copy->partner->start;
}

bool rk_started_apart(const rk_copy *copy) {
    return copy->start && copy->partner->start && copy->start != copy->partner->start;
}

static int has_moment(const void *moment, const void *value) {
    return RK_COMPARE(*(const int64_t *)moment, ((const rk_copy_value *)value)->moment);
}

static const rk_copy_value *value_at(const rk_copy *copy, int64_t moment) {
    if (copy->values.count == 0)
        return NULL;
    return bsearch(&moment, copy->values.items, copy->values.count, sizeof(rk_copy_value),
                   has_moment);
}

static void compare_at(rk_copy *copy, int64_t moment) {
    const rk_copy_value *own = value_at(copy, moment);
    const rk_copy_value *theirs = copy->partner ? value_at(copy->partner, moment) : NULL;
    if (!own || !theirs)
        return;
    rk_copy_comparison *pair = &copy->comparison;
    bool is_equal = own->fingerprint == theirs->fingerprint;
    if (pair->compared == 0)
        pair->last_fingerprint = rk_started_equal(copy) ? copy->start : own->fingerprint;
    pair->compared += pair->compared < INT32_MAX;
    pair->times_apart = is_equal ? 0 : pair->times_apart + (pair->times_apart < INT32_MAX);
    if (pair->has_parted) {
        pair->has_rejoined |= is_equal;
        return;
    }
    pair->has_shared_gradients |= own->note == RK_NOTE_VARIED && own->gradient == theirs->gradient;
    pair->moves_together +=
        is_equal && own->fingerprint != pair->last_fingerprint && pair->moves_together < 2;
    pair->last_fingerprint = own->fingerprint;
    pair->has_parted = !is_equal;
    pair->own = *own;
    pair->theirs = *theirs;
    if (is_equal)
        pair->last_equal = own->step;
}

// Shards of one name start apart, so the likeliest copy is one that started equal.
static bool is_likely_partner(const rk_copy *copy, const rk_copy *other) {
    if (copy->kind == RK_COPY_TIED)
        return copy->is_lookup != other->is_lookup;
    return copy->basis == RK_BASIS_INFERRED && copy->start == other->start;
}

// The choice does not depend on the order in which the ranks were heard.
static void choose_partners(rk_copy *lowest) {
    for (rk_copy *copy = lowest->next; copy; copy = copy->next) {
        const rk_copy *partner = lowest;
        while (partner != copy && !is_likely_partner(copy, partner))
            partner = partner->next;
        partner = partner == copy ? lowest : partner;
        if (partner == copy->partner)
            continue;
        copy->partner = partner;
        copy->comparison = (rk_copy_comparison){.last_equal = -1};
        RK_EACH(value, copy->values)
            compare_at(copy, value->moment);
    }
}

// -1 if it is none of them.
static int index_of(const char *word, const char *const *words, int count) {
    for (int i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    return -1;
}

static bool read_declaration(const json_t *about, rk_copy_sender sender, rk_copy *copy) {
    static const char *const kinds[] = {"stepped", "forward", "tied",   "buffer",
                                        "setting", "passes",  "inputs", "loading"};
    static const char *const bases[] = {"inferred", "beside", "ddp", "placement", "all_reduce"};
    int kind = index_of(rk_text_in(about, "kind"), kinds, RK_LENGTH(kinds));
    int basis = index_of(rk_text_in(about, "basis"), bases, RK_LENGTH(bases));
    if (kind < 0 || basis < 0)
        return false;
    *copy = (rk_copy){.rank = sender.rank,
                      .kind = kind,
                      .basis = basis,
                      .start = rk_integer_in(about, "start"),
                      .is_varied = rk_flag_in(about, "is_varied"),
                      .is_trained = rk_flag_in(about, "is_trained"),
                      .has_split_data = rk_flag_in(about, "has_split_data"),
                      .is_norm = rk_flag_in(about, "is_norm"),
                      .is_lookup = rk_flag_in(about, "is_lookup"),
                      .may_be_shard = rk_flag_in(about, "may_be_shard")};
    if (sender.program > 0 && kind < RK_COPY_SETTING)
        copy->name = rk_label_of("in program %d, ", sender.program + 1);
    rk_text_append(copy->name.text, sizeof copy->name.text, "%s", rk_text_in(about, "name"));
    return true;
}

// The ids of a program come in order.
static bool declare(rk_copies *copies, rk_copy_sender sender, const json_t *about) {
    rk_copy_holder *holder = &copies->ranks[sender.rank];
    int64_t id = rk_integer_in(about, "id");
    rk_copy *copy = malloc(sizeof *copy);
    uint64_t key = rk_rng_for(sender.program, rk_text_in(about, "key")).key;
    bool is_sound = copy && id == holder->by_id.count + 1 && id <= MOST_IDS &&
                    read_declaration(about, sender, copy);
    int number = is_sound ? rk_intern(&copies->keys, &key) : -1;
    if (number < 0 || number > copies->lowest.count ||
        (number == copies->lowest.count && !RK_PUSH(&copies->lowest, NULL))) {
        free(copy);
        return false;
    }
    rk_copy **place = &copies->lowest.items[number];
    while (*place && (*place)->rank < copy->rank)
        place = &(*place)->next;
    copy->next = *place;
    *place = copy;
    choose_partners(copies->lowest.items[number]);
    return RK_PUSH(&holder->by_id, copy);
}

static void forget_older_half(rk_copy *copy) {
    int kept = (copy->values.count - FIRST_VALUES) / 2;
    rk_copy_value *values = copy->values.items;
    memmove(values + FIRST_VALUES, values + copy->values.count - kept, kept * sizeof *values);
    copy->values.count = FIRST_VALUES + kept;
}

// A row is [id, moment, fingerprint, gradient, note].
static bool add_value(rk_copy_holder *holder, int step, const json_t *row, double number) {
    static const char *const notes[] = {"",       "reduced",  "bypassed", "no_sync",
                                        "unused", "unfrozen", "varied",   "read"};
    int64_t id = json_integer_value(json_array_get(row, 0));
    int note = index_of(json_string_value(json_array_get(row, 4)), notes, RK_LENGTH(notes));
    if (id < 1 || id > holder->by_id.count || note < 0)
        return false;
    rk_copy *copy = holder->by_id.items[id - 1];
    // What forward sees is the result of the step before.
    rk_copy_value value = {.moment = json_integer_value(json_array_get(row, 1)),
                           .fingerprint = json_integer_value(json_array_get(row, 2)),
                           .gradient = json_integer_value(json_array_get(row, 3)),
                           .number = number,
                           .step = step - (copy->kind == RK_COPY_FORWARD && step > 0),
                           .note = note};
    const rk_copy_value *last =
        copy->values.count ? &copy->values.items[copy->values.count - 1] : NULL;
    if (last && last->moment >= value.moment)
        return true;
    copy->has_moved |= last ? last->fingerprint != value.fingerprint
                            : copy->start && copy->start != value.fingerprint;
    copy->is_read |= note == RK_NOTE_READ;
    if (last && copy->values.count >= 4 * FIRST_VALUES + MOST_VALUES / holder->by_id.count)
        forget_older_half(copy);
    if (!RK_PUSH(&copy->values, value))
        return false;
    compare_at(copy, value.moment);
    for (rk_copy *higher = copy->next; higher; higher = higher->next)
        if (higher->partner == copy)
            compare_at(higher, value.moment);
    return true;
}

// An exchange is [operation, [ranks]].
static bool add_exchange(rk_copies *copies, int rank, const json_t *exchange) {
    const char *op = json_string_value(json_array_get(exchange, 0));
    const json_t *peers = json_array_get(exchange, 1);
    if (!op)
        return false;
    copies->ranks[rank].exchanges |= strcmp(op, "send") == 0 || strcmp(op, "receive") == 0
                                         ? RK_EXCHANGES_MESSAGES
                                     : strcmp(op, "all_gather") == 0 ? RK_EXCHANGES_GATHERS
                                     : strstr(op, "reduce")          ? RK_EXCHANGES_SUMS
                                                                     : 0;
    for (size_t i = 0; i < json_array_size(peers); i++) {
        int64_t peer = json_integer_value(json_array_get(peers, i));
        if (peer < 0 || peer >= copies->world_size)
            return false;
        int own = copies->ranks[rank].model;
        int theirs = copies->ranks[peer].model;
        for (int other = 0; own != theirs && other < copies->world_size; other++)
            if (copies->ranks[other].model == own || copies->ranks[other].model == theirs)
                copies->ranks[other].model = own < theirs ? own : theirs;
    }
    return true;
}

static bool open_once(rk_copies *copies, int world_size) {
    if (copies->ranks)
        return true;
    copies->keys.key_size = sizeof(uint64_t);
    copies->ranks = calloc(world_size, sizeof *copies->ranks);
    copies->world_size = copies->ranks ? world_size : 0;
    for (int rank = 0; rank < copies->world_size; rank++)
        copies->ranks[rank].model = rank;
    return copies->ranks;
}

bool rk_copies_receive(rk_copies *copies, rk_copy_sender sender, const json_t *message) {
    if (!open_once(copies, sender.world_size))
        return false;
    rk_copy_holder *holder = &copies->ranks[sender.rank];
    const json_t *declared = json_object_get(message, "new");
    const json_t *exchanges = json_object_get(message, "exchanges");
    const json_t *rows = json_object_get(message, "values");
    const json_t *numbers = json_object_get(message, "numbers");
    if (rk_integer_in(json_array_get(declared, 0), "id") == 1)
        holder->by_id.count = 0;
    if (!holder->unused.text[0])
        holder->unused = rk_label_of("%s", rk_text_in(message, "unused"));
    bool is_sound = (size_t)rk_hex_count(numbers) == json_array_size(rows);
    for (size_t i = 0; is_sound && i < json_array_size(declared); i++)
        is_sound = declare(copies, sender, json_array_get(declared, i));
    for (size_t i = 0; is_sound && i < json_array_size(exchanges); i++)
        is_sound = add_exchange(copies, sender.rank, json_array_get(exchanges, i));
    for (int i = 0; is_sound && i < rk_hex_count(numbers); i++)
        is_sound = add_value(holder, sender.step, json_array_get(rows, i), rk_hex_at(numbers, i));
    return is_sound;
}
