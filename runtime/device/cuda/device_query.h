// What this machine has, and why it has nothing.
#pragma once

#include "runtime/device/cuda/plugin.h"

rk_status rk_query_devices(rk_device_query *query, rk_error *error);
