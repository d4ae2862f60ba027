// Whether a step's gradient can be regrouped at all, as control runs on one rank show.
//
// One is given the step's smallest batch, and one all the others. If the loss treats each row by
// itself, the gradient of all the batches is a weighted sum of those two.
#pragma once

#include "harness/pytorch/reference/extra_run.h"

typedef enum {
    RK_LOSS_UNKNOWN, // a control did not get to the step, or could not part its batches
    RK_LOSS_IS_MEAN, // the two weights add up to 1
    RK_LOSS_IS_SUM,  // both are 1
    RK_LOSS_COUPLES_ROWS,
} rk_loss_form;

typedef struct {
    const rk_extra_run *all, *smallest, *others;
} rk_controls;

// `error` is the share by which the ranks' gradient is off. What the two leave unexplained must be
// far below that.
rk_loss_form rk_loss_form_in(rk_controls controls, int step, double error);
