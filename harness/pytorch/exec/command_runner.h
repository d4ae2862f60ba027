// The runner of cases that are commands. It takes their cells one at a time.
#pragma once

#include "harness/launch/runner.h"

// A cell's world size is its topology's. Once it has prepared a plan, the signals that stop a pool
// are held.
extern const rk_runner rk_command_runner;
