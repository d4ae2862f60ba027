// Plugins: the parts that need MPI, CUDA or NCCL. They lie beside the program, and only a process
// that uses one loads it.
#pragma once

#include "runtime/base/path.h"

typedef enum { RK_MPI_PLUGIN, RK_CUDA_PLUGIN, RK_NCCL_PLUGIN } rk_plugin;

#define RK_MPI_INSTALL_HINT "on Debian or Ubuntu, `apt-get install openmpi-bin libopenmpi-dev`"

// The running program's file, and its folder.
rk_status rk_find_own_path(rk_path *program, rk_path *folder, rk_error *error);

// Both fail with RK_SYSTEM and the remedy. The second gives the plugin's table, for good.
rk_status rk_find_plugin(const char *folder, rk_plugin plugin, rk_error *error);
const void *rk_load_plugin(const char *folder, rk_plugin plugin, rk_error *error);
