// Arithmetic on the samples of tensors, which stay in the hex that the probe has sent.
#pragma once

#include <jansson.h>

// Agreement within this share of a gradient's largest element needs no measured tolerance.
#define RK_CLOSE_AGREEMENT 1e-4

// Not finite if an element is not.
double rk_largest_in(const json_t *hex);
double rk_largest_among(json_t *samples);

// Over the elements that both have.
double rk_dot(const json_t *a, const json_t *b);

// The largest element of `a - b_weight * b - c_weight * c`, where `c` may be NULL. Infinite if the
// lengths differ, or if it is not a number.
double rk_residual(const json_t *a, double b_weight, const json_t *b, double c_weight,
                   const json_t *c);

// What rounding may leave in a gradient that should be 0, in a model whose largest is this.
double rk_rounding_of(double largest);
