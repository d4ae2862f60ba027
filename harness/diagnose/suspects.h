// Follows every chain of waits to its end, and suspects the ranks there.
#pragma once

#include "harness/diagnose/waits.h"

// Also gives each rank that waits its distance. False if memory ran out.
bool rk_find_suspects(rk_waits *waits);
