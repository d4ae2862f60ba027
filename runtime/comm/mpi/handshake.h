// The handshake before a collective: every member reports to the group's first, which replies once
// all have come with the same signature, and for an all-to-all with splits that agree.
#pragma once

#include "runtime/comm/mpi/control_message.h"

void rk_handshake_begin(rk_mailbox *mailbox, const rk_transfer *collective);

// True once. The first member must then reply to the others, and they get its `size` bytes of data.
bool rk_handshake_poll(rk_mailbox *mailbox, const rk_transfer *collective, void *data, size_t size);
void rk_handshake_reply(rk_mailbox *mailbox, const rk_transfer *collective, const void *data,
                        size_t size);
