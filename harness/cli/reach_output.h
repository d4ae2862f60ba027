// How far a divergence reaches, in a few lines however many tensors and ranks there are.
#pragma once

#include "harness/check/check.h"
#include "reports/terminal.h"

// Nothing unless the finding is a divergence among tensors that the evidence has.
void rk_print_reach(const rk_terminal *terminal, const rk_evidence *evidence,
                    const rk_examination *examination);
