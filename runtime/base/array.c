#include "runtime/base/array.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

bool rk_array_make_room(void *address_of_items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return true;
    if (*capacity > INT_MAX / 2)
        return false;
    int grown = *capacity ? 2 * *capacity : 8;
    void *items; // copied in and out, since the caller's pointer has another type
    memcpy(&items, address_of_items, sizeof items);
    items = realloc(items, (size_t)grown * item_size);
    if (!items)
        return false;
    memcpy(address_of_items, &items, sizeof items);
    *capacity = grown;
    return true;
}
