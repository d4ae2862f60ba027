// Finds a slot's position in a list, in a time that does not grow with the list.
#pragma once

#include "runtime/nn/module.h"

typedef struct rk_slot_index rk_slot_index;

// In the current scope; NULL after a failure. A repeated slot takes no position of its own.
const rk_slot_index *rk_index_slots(rk_context *ctx, rk_slot_list slots);

// -1 if the slot is not in the list, or `index` is NULL.
int rk_slot_position(const rk_slot_index *index, const rk_slot *slot);
