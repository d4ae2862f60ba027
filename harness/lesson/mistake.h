// A case's mistake as lines of source: each function that it puts in, beside the one that it
// replaces.
#pragma once

#include "harness/lesson/field_value.h"
#include "harness/lesson/model_summary.h"

// Each side is its function, and then the helpers in the case's file that only this side calls.
typedef struct {
    rk_label field; // "`recipe.steps.clip`", "the forward of `linear`"
    rk_excerpts faulty, fixed;
    enum {
        RK_FIXED_FUNCTION,
        RK_FIXED_UNSET,   // the fixed variant has no function there
        RK_FIXED_UNCLEAR, // `fixed` has the statements that set the field, if any were found
    } fixed_is;
} rk_swap;

enum { RK_MOST_SWAPS = 4 };

typedef struct {
    rk_excerpts whole; // `mistake` itself, if it does more than swap functions; else empty
    rk_swap swaps[RK_MOST_SWAPS];
    int swap_count;
} rk_mistake;

// The excerpts point into the tree. Fails, with a clause that says why, if the case's file or its
// `mistake` cannot be found.
rk_status rk_read_mistake(const rk_source_tree *tree, const rk_case *subject,
                          const rk_model_summary *summary, rk_mistake *mistake, rk_error *error);
