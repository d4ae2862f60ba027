// A seccomp filter for what Landlock does not cover: the attributes of files, and the network.
#pragma once

#include "runtime/base/error.h"

// Binds this process and all that it starts. The calls that need a closer look go to the supervisor
// at this socket.
rk_status rk_filter_syscalls(const char *supervisor, rk_error *error);
