// What this machine has, and why it has nothing.
#pragma once

#include "runtime/device/cuda/plugin.h"

rk_status rk_survey_gpus(rk_gpu_survey *survey, rk_error *error);
