// Growable arrays. A zeroed one is empty; free `items` when done.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define RK_LENGTH(fixed_array) ((int)(sizeof(fixed_array) / sizeof((fixed_array)[0])))

#define RK_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

// -1, 0 or 1, for sorting.
#define RK_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// Appends a value. False if host memory ran out, and then the array is unchanged.
#define RK_PUSH(array, ...)                                                                        \
    ((array)->count < (array)->capacity ||                                                         \
             rk_array_make_room(&(array)->items, (array)->count, &(array)->capacity,               \
                                sizeof *(array)->items)                                            \
         ? ((array)->items[(array)->count++] = (__VA_ARGS__), true)                                \
         : false)

// Loops with `item` pointing at each element in turn.
#define RK_EACH(item, array)                                                                       \
    for (__typeof__(*(array).items) *item = (array).items;                                         \
         item && item < (array).items + (array).count; item++)

bool rk_array_make_room(void *address_of_items, int count, int *capacity, size_t item_size);
