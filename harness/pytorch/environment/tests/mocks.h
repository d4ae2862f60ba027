// A Python and a uv that are shell scripts, in the test's folder.
//
// bin/python3 describes itself with the file python.json, has the modules that the file `modules`
// lists, and runs any other script with the shell. uv/uv logs its subcommands to uv.log, "installs"
// by copying the pins to the file `pins` of the environment, and first runs the shell lines of the
// file `before-SUBCOMMAND`, if there is one.
#pragma once

#include "harness/pytorch/exec/tests/scripted.h"

// Its PyTorch requires sympy, and it has peft and lib 3.0 as well.
void rk_test_install_mocks(void **state);

// Makes the folder that it is in.
void rk_test_put(void **state, const char *name, const char *text);

// What a shell line prints in the test's folder.
rk_path rk_test_shell(void **state, const char *line);

// The program in the test's folder, with the mocks on its PATH and its cache there.
#define WITH_MOCKS(...)                                                                            \
    ((rk_test_command){WORDS("with-mocks", __VA_ARGS__), .folder = *state, .program = "/bin/sh"})
