#include "harness/pytorch/reference/samples.h"

#include <float.h>
#include <math.h>

#include "harness/pytorch/checks/message.h"

enum { ROUNDING_UNITS = 16 };

double rk_residual(const json_t *a, double b_weight, const json_t *b, double c_weight,
                   const json_t *c) {
    int count = rk_hex_count(a);
    if (rk_hex_count(b) != count || (c && rk_hex_count(c) != count))
        return INFINITY;
    double largest = 0;
    for (int i = 0; i < count; i++) {
        double size = fabs(rk_hex_at(a, i) - b_weight * rk_hex_at(b, i) -
                           (c ? c_weight * rk_hex_at(c, i) : 0));
        largest = fmax(largest, isnan(size) ? INFINITY : size);
    }
    return largest;
}

double rk_largest_in(const json_t *hex) {
    return rk_residual(hex, 0, hex, 0, NULL);
}

double rk_largest_among(json_t *samples) {
    double largest = 0;
    const char *name = NULL;
    json_t *hex = NULL;
    json_object_foreach(samples, name, hex) {
        largest = fmax(largest, rk_largest_in(hex));
    }
    return largest;
}

double rk_dot(const json_t *a, const json_t *b) {
    double sum = 0;
    for (int i = 0; i < rk_hex_count(a) && i < rk_hex_count(b); i++)
        sum += rk_hex_at(a, i) * rk_hex_at(b, i);
    return sum;
}

double rk_rounding_of(double largest) {
    return ROUNDING_UNITS * FLT_EPSILON * largest;
}
