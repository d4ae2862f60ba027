// A diagnosis as a page, for `rankle diagnose --out`.
#pragma once

#include "harness/cli/options.h"
#include "harness/diagnose/diagnosis_result.h"

// Replaces the file whole, or leaves it as it was. The page names the inputs.
rk_status rk_save_diagnosis_page(const char *path, const rk_words *inputs,
                                 const rk_snapshot *snapshot, const rk_diagnosis *diagnosis,
                                 rk_error *error);
