// The field that an assignment or an initializer in a C function sets.
#pragma once

#include "harness/lesson/source_tree.h"

enum { RK_DEEPEST_FIELD = 8 };

// `scenario->recipe.steps.clip` has three names. A local pointer stands for what it was made from.
typedef struct {
    const rk_token *names[RK_DEEPEST_FIELD]; // outermost first
    int count;
    bool is_of_scenario; // otherwise it is not known what has the first of them
    // Otherwise the expression that has it, such as a call, up to its end; or NULL.
    const rk_token *owner, *owner_end;
} rk_field;

// What the expression that starts at `value` is stored in. It has no names if `value` follows no
// "=", and is no item of a structure's initializer.
rk_field rk_field_set_to(const rk_source_tree *tree, const rk_definition *around,
                         const rk_token *value);

// How many of `wanted`'s names remain below `field`: 0 if they may be the same, and -1 if `field`
// is no part of the way to it.
int rk_names_below(const rk_field *field, const rk_field *wanted);

// The field's last `count` names, as a field of whatever holds them.
rk_field rk_last_names(const rk_field *field, int count);

// Whether both are the same field of the same expression.
bool rk_is_same_field(const rk_field *a, const rk_field *b);

// "recipe.steps.clip".
rk_label rk_field_label(const rk_field *field);
