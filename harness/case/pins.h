// Pins: the exact releases of Python packages that a command case runs on.
#pragma once

#include <stdbool.h>

#include "harness/case/play_case.h"

// Each list is of "NAME==VERSION", up to a NULL; or NULL. Zeroed, the command runs on what the user
// has installed.
typedef struct {
    const char *const *both, *const *faulty, *const *fixed;
    const char *python; // a version such as "3.8", or NULL for the command's own Python
} rk_case_pins;

static inline bool rk_has_pins(const rk_case_pins *pins) {
    return pins->both || pins->faulty || pins->fixed || pins->python;
}

// Whether it is "NAME==VERSION", and nothing that an installer could take for anything else.
bool rk_is_pin(const char *text);

// As indexes compare names: "torch-optimizer" for "Torch_Optimizer==0.3.0".
rk_label rk_pin_name(const char *pin);
const char *rk_pin_version(const char *pin);

// The pin of this package, whose name is as above; NULL if the list has none.
const char *rk_find_pin(const char *const *list, const char *name);

// A variant's own pins and then those of both, by index; NULL after the last.
const char *rk_pin_at(const rk_case_pins *pins, rk_variant variant, int index);

// Whether the variant runs on another PyTorch than that of the command's Python.
bool rk_has_own_pytorch(const rk_case_pins *pins, rk_variant variant);

// Whether the variants differ in a pin. If not, the fixed one works around the bug.
bool rk_has_fixed_release(const rk_case_pins *pins);
