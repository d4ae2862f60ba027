// The cache of environments. Each is a virtual environment that has its pins, and links to the
// files of a shared PyTorch. It sees nothing else of its base.
#pragma once

#include "harness/pytorch/environment/base_python.h"
#include "harness/pytorch/environment/uv.h"

typedef struct {
    rk_uv_request install;
    json_t *shared;   // {NAME: [PATH]}, as the base has it, less what is pinned
    json_t *versions; // {NAME: VERSION} of all that it has
} rk_environment_recipe;

// Where it is kept, if it has been built. A folder of that name is always whole.
rk_status rk_environment_folder(const rk_environment_recipe *recipe, rk_path *folder,
                                rk_error *error);

// Waits for any other Rankle that is building one, which may be this one. Fails as rk_uv_install.
rk_status rk_build_environment(const rk_environment_recipe *recipe, const char *folder,
                               rk_error *error);
