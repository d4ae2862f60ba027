#include "runtime/base/intern.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"

const void *rk_interned_key(const rk_interned *table, int number) {
    return table->keys + number * table->key_size;
}

// The key's slot, or the empty one where it belongs.
static int *slot_of(const rk_interned *table, const void *key) {
    uint64_t hash = 0;
    for (size_t at = 0; at < table->key_size; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)key + at, sizeof word);
        hash = rk_random_bits(hash, word);
    }
    for (;; hash++) {
        int *slot = &table->slots[hash & (table->slot_count - 1)];
        if (!*slot || memcmp(rk_interned_key(table, *slot - 1), key, table->key_size) == 0)
            return slot;
    }
}

// At most half the slots are ever taken.
static bool grow(rk_interned *table) {
    if (table->slot_count > INT_MAX / 2)
        return false;
    int slot_count = table->slot_count ? 2 * table->slot_count : 16;
    char *keys = realloc(table->keys, slot_count / 2 * table->key_size);
    if (!keys)
        return false;
    table->keys = keys;
    int *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (int i = 0; i < table->count; i++)
        *slot_of(table, rk_interned_key(table, i)) = i + 1;
    return true;
}

int rk_intern(rk_interned *table, const void *key) {
    if (table->count == table->slot_count / 2 && !grow(table))
        return -1;
    int *slot = slot_of(table, key);
    if (!*slot) {
        memcpy(table->keys + table->count * table->key_size, key, table->key_size);
        *slot = ++table->count;
    }
    return *slot - 1;
}

int rk_interned_find(const rk_interned *table, const void *key) {
    return table->count ? *slot_of(table, key) - 1 : -1;
}

void rk_interned_close(rk_interned *table) {
    free(table->keys);
    free(table->slots);
    *table = (rk_interned){.key_size = table->key_size};
}
