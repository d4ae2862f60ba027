// The keys of a command case's file that say what it runs on: pins, a Python, and variables.
#pragma once

#include "harness/case/command_file.h"

// After the command has been read. A failure is noted in the file's `yaml`.
void rk_read_environment_keys(rk_command_file *file, const yaml_node_t *root);
