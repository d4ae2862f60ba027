// Which function a field holds once a case's `setup` has run, as far as the source makes it plain.
#pragma once

#include "harness/lesson/field.h"

typedef struct {
    enum {
        RK_NEVER_SET, // nothing that was read sets it
        RK_SET,       // to `function`
        RK_UNCLEAR,   // it is set under a condition, more than once, or to something computed
    } state;
    const rk_definition *function;
    rk_excerpts statements; // that set it
} rk_field_value;

// The function that the expression at `value` names: `f`, `&f`, or `table.step`. Otherwise NULL.
const rk_definition *rk_function_named(const rk_source_tree *tree, const rk_definition *around,
                                       const rk_token *value);

// What `setter` leaves in the field, itself or through the functions of cases that it calls.
// `like` is NULL, or a function that the field can hold.
rk_field_value rk_value_of_field(const rk_source_tree *tree, const rk_definition *setter,
                                 const rk_field *field, const rk_definition *like);

// The same for the forward of a module of this kind, which rk_module_new may have been given.
rk_field_value rk_value_of_forward(const rk_source_tree *tree, const rk_definition *setter,
                                   const rk_field *field, const char *kind);
