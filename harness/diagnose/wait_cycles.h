// Ranks that wait for each other and for nobody else that is at fault.
#pragma once

#include "harness/diagnose/waits.h"

// Suspects the ranks that stand out of each such cycle. Ranks that have a distance lead to a fault
// that is already known, and are left out. Describes the first cycle if there is no finding yet.
// False if memory ran out.
bool rk_suspect_cycles(rk_waits *waits);
