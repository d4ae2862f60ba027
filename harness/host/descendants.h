// Ending every process below this one, whatever session or process group it has moved to.
#pragma once

#include <sys/types.h>

// The caller must be a subreaper, so that orphans stay below it. All are stopped before any is
// killed, or the last would see the first die. Those in `spared` live on, but not their children.
void rk_end_descendants(const pid_t *spared, int spared_count);
