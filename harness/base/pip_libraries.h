// NVIDIA's libraries as pip installs them, in site-packages/nvidia/*/lib. On a machine that was set
// up for PyTorch, these are often the only CUDA and NCCL, and the loader does not know of them.
#pragma once

#include "runtime/base/path.h"

// Looks among the packages of the python3 on PATH, for a name such as "libnccl.so.2". The path is
// empty if there is none.
rk_path rk_find_pip_library(const char *name);
