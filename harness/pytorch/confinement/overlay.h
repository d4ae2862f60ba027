// A view of all the file systems in which every write goes to the scratch folder.
#pragma once

#include "harness/pytorch/confinement/confinement.h"

// Builds the view, and makes it the root of this process's mount namespace, which must be its own.
// `as_user` says that it is in a user namespace. With `in_memory`, the writes go to a tmpfs.
rk_status rk_move_into_overlay(const rk_confinement_request *request, bool as_user, bool in_memory,
                               rk_error *error);
