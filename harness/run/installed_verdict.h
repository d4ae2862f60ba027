// The verdict under --installed, where the question is whether the user's packages have the bug.
#pragma once

#include "harness/run/verdict.h"

// Takes the outcome of a faulty variant, as it is judged on its pins. It becomes a failure if the
// documented bug showed, a pass if the job was clean under the check that sees that bug, and
// otherwise an error. A skip stays.
void rk_judge_installed(const rk_cell_run *run, rk_outcome *outcome);
