// What `exec` and `compare` share: making a case of the user's own command line.
#pragma once

#include "harness/case/command_case.h"
#include "harness/cli/options.h"

// After its script, or else its program: "train.py" for `python -u tools/train.py`.
rk_label rk_name_for_command(const char *const *words);

// Whether it can be started, and warm if the options ask for that.
rk_status rk_check_own_command(const rk_options *options, const char *const *words,
                               rk_error *error);

// As --world gives it, or the default.
const char *rk_world_list_of(const rk_options *options);

// Reads a size from the start of `*rest`, which is what is left of that list. After the last size,
// it is NULL.
rk_status rk_take_world_size(const rk_options *options, const char **rest, int *size,
                             rk_error *error);

// Adds the command's cell at this world size, to a matrix that starts zeroed.
rk_status rk_add_world(rk_matrix *matrix, const rk_case *subject, int size, rk_error *error);

// By --virtual-gpus and --gpu-memory.
rk_virtual_gpus rk_virtual_gpus_of(const rk_options *options);

// Those two as they were given, each after a space.
void rk_write_virtual_options(FILE *stream, const rk_options *options);
