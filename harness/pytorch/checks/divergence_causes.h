// The words of an alarm about copies that differ, with the cause that the evidence shows.
#pragma once

#include "harness/check/finding.h"
#include "harness/pytorch/checks/copies.h"

// Each fills in an alarm that has just been claimed for `copy` and its partner.

// They have parted. It is a tensor, or a setting of an optimizer.
void rk_explain_unequal_copies(const rk_copies *copies, const rk_copy *copy, rk_finding *alarm);

// Their last values differ, and `passes` shows that one rank's optimizer took fewer steps.
void rk_explain_unequal_steps(const rk_copy *copy, const rk_copy *passes, rk_finding *alarm);
