// How a group agrees on a collective: its first member hears from all the others, and then tells
// them.
#pragma once

#include "runtime/comm/mpi/notes.h"

void rk_announce_arrival(rk_mailbox *mailbox, const rk_transfer *collective);

// True once. The first member must then tell the others, and they get its `size` bytes of data.
bool rk_has_agreement(rk_mailbox *mailbox, const rk_transfer *collective, void *data, size_t size);
void rk_tell_agreement(rk_mailbox *mailbox, const rk_transfer *collective, const void *data,
                       size_t size);
