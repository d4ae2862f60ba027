// The first place where two runs part, and what was compared on the way there.
#pragma once

#include "harness/pytorch/compare/difference.h"

// Steps are the pair's, and -1 stands for none.
typedef struct {
    int step, place;
    rk_difference difference;
    bool is_after_step; // a weight that only the next step's forward shows

    // Of the steps before that one.
    int compared[RK_PLACE_KINDS]; // the most places of a kind in one step
    double worst_ratio;
    int blurred_from; // noise would hide an error of the pair's resolution in most gradients
    int blind_from;   // it would hide an error of half their size
    int unmatched;    // the first place of a weight, an input or an output that one run lacks
    int excused;      // the first place that differs, with no effect on the training
} rk_parting;

// False if memory ran out.
bool rk_find_parting(const rk_run_pair *pair, rk_parting *parting);
