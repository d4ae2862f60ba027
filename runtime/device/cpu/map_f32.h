// The kernel `map` where every view is float32, as most are. It needs no cursor and no buffer.
#pragma once

#include "runtime/device/device.h"

void rk_map_f32(const rk_map_call *call, int operands);
