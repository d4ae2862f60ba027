#include "runtime/nn/rate.h"

#include <math.h>

double rk_rate_factor(const rk_rate_schedule *schedule, int position) {
    if (position < schedule->warm_up)
        return (position + 1.0) / (schedule->warm_up + 1);
    if (schedule->kind == RK_CONSTANT_RATE)
        return 1;
    if (position >= schedule->updates)
        return 0;
    double done = (double)(position - schedule->warm_up) / (schedule->updates - schedule->warm_up);
    return schedule->kind == RK_LINEAR_DECAY ? 1 - done : (1 + cos(M_PI * done)) / 2;
}
