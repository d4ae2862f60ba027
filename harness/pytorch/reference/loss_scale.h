// A scale that is wrong on one rank too: the means of a step's microbatches should weigh 1 in all.
#pragma once

#include "harness/pytorch/reference/extra_run.h"

// Warns if each weighs 1, or if each was divided by their number twice. Any other weight may be a
// coefficient of the loss.
void rk_check_loss_scale(const rk_extra_run *alone, rk_alarms *alarms);

// Warns that a gradient is off by this share where the loss is a mean with class weights. That is
// the usual recipe for imbalanced classes, so it is no finding.
void rk_warn_of_class_weights(rk_alarms *alarms, int step, double share);
