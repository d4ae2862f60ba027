// What saving and loading must agree on. A name without a slash is one of the model's tensors.
#pragma once

#include "runtime/train/masters.h"

typedef struct {
    const char *name;
    double value;
} rk_setting;

// What must be the same in the recipe that resumes.
typedef struct {
    rk_setting items[10];
} rk_settings;

rk_settings rk_settings_of(const rk_recipe *recipe);

// "optimizer/average/3.weight".
rk_label rk_state_name(const char *kind, const rk_slot *slot);

// "random/generator/3".
rk_label rk_generator_name(const rk_module *module);

// The modules with a generator that this rank runs. The list belongs to the scope.
rk_module_list rk_drawing_modules(rk_context *ctx, const rk_trainer *trainer);
