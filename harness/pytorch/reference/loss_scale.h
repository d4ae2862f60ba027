// A scale that is wrong on one rank too: the means of a step's microbatches should weigh 1 in all.
#pragma once

#include "harness/pytorch/reference/extra_run.h"

// Warns if each weighs 1, or if each was divided by their number twice. Any other weight may be a
// coefficient of the loss.
void rk_check_loss_scale(const rk_extra_run *alone, rk_alarms *alarms);
