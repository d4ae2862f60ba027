// Numbers distinct keys of one size, from 0 in the order that they first come.
#pragma once

#include <stddef.h>

// Empty when zeroed but for `key_size`, which is a multiple of 8. A key's padding must be zero.
typedef struct {
    size_t key_size;
    char *keys;
    int count;
    int *slots; // a key's number plus one, or 0
    int slot_count;
} rk_interned;

// The key's number, which is the former `count` if it is new. -1 if memory ran out.
int rk_intern(rk_interned *table, const void *key);
// -1 if it is not there.
int rk_interned_find(const rk_interned *table, const void *key);
// Valid until the next key is added.
const void *rk_interned_key(const rk_interned *table, int number);
void rk_interned_close(rk_interned *table);
