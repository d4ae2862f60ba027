// Landlock's share of a confinement. Each call needs no_new_privs, and binds this process and all
// that it starts.
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

// Nothing can be written, made, renamed or removed outside the folder, except for the process's
// own output and for devices. It also does what rk_keep_signals_inside does.
rk_status rk_restrict_writes(const char *folder, rk_error *error);

// No signal can be sent to any other process. Before Linux 6.12 this does nothing.
void rk_keep_signals_inside(void);

// Whether rk_restrict_writes also keeps abstract Unix sockets inside, and covers truncation.
bool rk_landlock_scopes_sockets(void);
bool rk_landlock_covers_truncation(void);
