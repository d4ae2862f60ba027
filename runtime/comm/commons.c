#include "runtime/comm/commons.h"

#include <stdlib.h>

const void *rk_commons_find(const rk_commons *commons, uint64_t key) {
    int number = rk_interned_find(&commons->keys, &key);
    return number < 0 ? NULL : commons->blocks.items[number];
}

void *rk_commons_add(rk_commons *commons, uint64_t key, size_t size) {
    commons->keys.key_size = sizeof key;
    void *block = calloc(1, size);
    if (block && RK_PUSH(&commons->blocks, block)) {
        if (rk_intern(&commons->keys, &key) >= 0)
            return block;
        commons->blocks.count--;
    }
    free(block);
    return NULL;
}

void rk_commons_close(rk_commons *commons) {
    RK_EACH(block, commons->blocks)
        free(*block);
    free(commons->blocks.items);
    rk_interned_close(&commons->keys);
}
