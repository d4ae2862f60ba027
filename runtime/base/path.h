// Paths that travel by value, and making and removing folders.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "runtime/base/error.h"

typedef struct {
    char text[PATH_MAX];
} rk_path;

// Cut off if it is too long, and then it fails where it is used.
rk_path rk_path_of(const char *format, ...) RK_PRINTF(1, 2);

// Removes all of it that it can, and follows no link. False unless it was there, and is gone.
bool rk_remove_folder(const char *folder);

// Makes the folder, and those above it that are missing.
rk_status rk_make_folders(const char *folder, rk_error *error);
