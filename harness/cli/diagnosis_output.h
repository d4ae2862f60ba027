// A diagnosis on standard output.
#pragma once

#include "harness/diagnose/diagnosis_result.h"

void rk_print_diagnosis(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis);
void rk_print_diagnosis_json(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis);
