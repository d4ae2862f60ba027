// The surroundings in which users run Rankle. Each is for rk_test_command's `prepare`.
#pragma once

#include "harness/tests/program.h"

// As in a container with Docker's defaults, where only Landlock is left.
void rk_test_forbid_namespaces(void);

// As in such a container on a kernel without Landlock.
void rk_test_forbid_all_confinement(void);

// Root gives up its rights, and hands over the working folder. Anyone else stays who they are.
void rk_test_become_ordinary_user(void);

// The kind that `rankle doctor` finds in the test's folder: "overlay", "landlock" or "none".
rk_label rk_test_confinement(rk_test_command command);

// Calls the test in each of five surroundings, with the kind of confinement that holds there: as
// whoever runs the tests and as an ordinary user, each outside and inside a container, and in a
// chroot. It says which have none, and leaves those out. Each call has a new folder, with the job
// installed.
void rk_test_in_all_surroundings(void (*test)(void **state, rk_test_command command,
                                              bool is_overlay));
