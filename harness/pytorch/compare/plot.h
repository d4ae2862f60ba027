// Error over tolerance by step and place, as the JSON that the report plots.
#pragma once

#include "harness/pytorch/compare/parting.h"

// How many steps from a parting on are shown, and so need tolerances.
enum { RK_STEPS_FROM_PARTING = 16 };

// `summary` says in words what was compared. The caller frees the text. NULL if memory ran out.
char *rk_plot_of(const rk_run_pair *pair, const rk_parting *parting,
                 const rk_compared_command commands[2], const char *summary);
