// Learning-rate schedules.
#pragma once

typedef struct {
    enum { RK_CONSTANT_RATE, RK_LINEAR_DECAY, RK_COSINE_DECAY } kind;
    int warm_up; // updates over which the rate first rises to its full value
    int updates; // in all, after which a decay has reached zero
} rk_rate_schedule;

// What the learning rate is multiplied by, after `position` updates.
double rk_rate_factor(const rk_rate_schedule *schedule, int position);
