#pragma once

// Seconds on the host's monotonic clock.
double rk_now(void);
