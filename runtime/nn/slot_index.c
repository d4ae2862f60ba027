#include "runtime/nn/slot_index.h"

#include "runtime/base/intern.h"

struct rk_slot_index {
    rk_interned addresses; // uint64_t
};

static void close_index(void *index) {
    rk_interned_close(&((rk_slot_index *)index)->addresses);
}

const rk_slot_index *rk_index_slots(rk_context *ctx, rk_slot_list slots) {
    rk_slot_index *index = RK_NEW_OBJECT(ctx, rk_slot_index, close_index);
    if (!index)
        return NULL;
    index->addresses.key_size = sizeof(uint64_t);
    RK_EACH(slot, slots)
        if (rk_intern(&index->addresses, &(uint64_t){(uintptr_t)*slot}) < 0)
            return rk_allocated(ctx, NULL);
    return index;
}

int rk_slot_position(const rk_slot_index *index, const rk_slot *slot) {
    return index ? rk_interned_find(&index->addresses, &(uint64_t){(uintptr_t)slot}) : -1;
}
