// The namespaces that an overlay lives in.
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

// Moves this process to mounts and System V objects of its own, and to a network that has only
// loopback. `as_user` gets the right to do so from a user namespace, in which it keeps its ids.
rk_status rk_make_namespaces(bool as_user, rk_error *error);
