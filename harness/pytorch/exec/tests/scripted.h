// Jobs that need no Python: the test program runs itself as a rank, and speaks as the probe does.
#pragma once

#include "harness/tests/program.h"
#include "runtime/base/path.h"

// If the first argument is "--job", acts as a process of a job and exits. The rest are any of:
//   JSON     sent as a message, with ' for "
//   rank R N the hello of rank R of N, and its group "world"
//   train    the hello of the rank that Rankle has started, and a step that every check applies to.
//            In an extra run its gradient is 1, or the numbers in the variable ON_RANKS, ALONE,
//            UNDER_NOISE, OF_SMALLEST or OF_OTHERS.
//   sum N    an all-reduce of N elements
//   step X   a step, after which a replica has the norm X
//   obey     steps on, with the same norm, until it is asked to pause
//   await F  waits until the file F exists; `touch F` makes it
//   exit N   says that it exits with this status, and does
//   die      ends by SIGKILL
void rk_test_act_as_job(char **arguments);

// The first part of what "train" does: the hello. Returns the connection.
int rk_test_greet(void);
// The rest. In an extra run it does not return.
void rk_test_train(int connection);

bool rk_test_is_extra_run(void);

// Copies the program and this test into the test's folder, as ./rankle and ./job, where any user
// can run them.
void rk_test_install_job(void **state);

// `./rankle exec ARGUMENTS` in that folder.
#define EXEC_COMMAND(...)                                                                          \
    ((rk_test_command){WORDS("exec", __VA_ARGS__), .folder = *state, .program = "./rankle"})
