// Each noisy run moves every intermediate result by one rounding unit, and some also add up their
// sums in the noisiest order. The drift that reaches a tensor takes in whatever the computation
// makes of rounding: long sums, cancellation, a gradient that is zero but for rounding, and Adam
// dividing one such noise by another. The unit is that of the dtype which the result has.
#include "harness/check/tolerance.h"

#include <math.h>
#include <string.h>

#include "runtime/device/cpu/vector.h"

// Eight runs are a small sample of the drift. For a single number, four independent draws all fall
// below a sixteenth of a correct run's error about once in a million.
#define SAMPLING_MARGIN 16

// Half precision has no room for that. What margin it lacks comes from the nudge itself, which is
// about five times a typical rounding.
#define HALF_SAMPLING_MARGIN 4

double rk_resolution_of(rk_dtype dtype) {
    return rk_dtype_is_half(dtype) ? 32 * rk_dtype_epsilon(dtype) : 1e-3;
}

static double element_of(const rk_observation *observation, int64_t index) {
    return rk_dtype_load(observation->about->dtype, observation->values, index);
}

static double difference(double x, double y) {
    double size = x == y || (isnan(x) && isnan(y)) ? 0 : fabs(x - y);
    return isnan(size) ? INFINITY : size;
}

int64_t rk_farthest_element(const rk_observation *a, const rk_observation *b, int64_t b_first) {
    int64_t farthest = 0;
    double largest = 0;
    for (int64_t i = 0, count = rk_shape_count(a->about->shape); i < count; i++) {
        double size = difference(element_of(a, i), element_of(b, b_first + i));
        if (size > largest) {
            largest = size;
            farthest = i;
        }
    }
    return farthest;
}

// The bits of magnitudes are ordered as their values are, with those that are not finite last. So
// a maximum of integers loses no NaN, and the compiler can take it over several lanes at once.
static int32_t larger_magnitude(int32_t bits, float value) {
    int32_t own;
    memcpy(&own, &value, sizeof own);
    own &= INT32_MAX;
    return own > bits ? own : bits;
}

// The largest magnitude of `a - weight * b`. It is not finite if any element is not.
RK_VECTORIZED static float largest_of_f32(const float *a, const float *b, float weight,
                                          int64_t count) {
    enum { LANES = 32 };
    int32_t bits = 0;
    for (; count >= LANES; count -= LANES, a += LANES, b += LANES)
        for (int i = 0; i < LANES; i++)
            bits = larger_magnitude(bits, a[i] - weight * b[i]);
    for (int i = 0; i < count; i++)
        bits = larger_magnitude(bits, a[i] - weight * b[i]);
    float largest;
    memcpy(&largest, &bits, sizeof largest);
    return largest;
}

double rk_distance_between(const rk_observation *a, const rk_observation *b, int64_t b_first) {
    int64_t count = rk_shape_count(a->about->shape);
    if (count == 0)
        return 0;
    if (a->about->dtype == RK_F32 && b->about->dtype == RK_F32) {
        float size = largest_of_f32(a->values, (const float *)b->values + b_first, 1, count);
        if (isfinite(size))
            return size;
    }
    int64_t farthest = rk_farthest_element(a, b, b_first);
    return difference(element_of(a, farthest), element_of(b, b_first + farthest));
}

// Not finite if an element is not.
static double largest_magnitude(const rk_observation *x) {
    int64_t count = rk_shape_count(x->about->shape);
    if (x->about->dtype == RK_F32)
        return largest_of_f32(x->values, x->values, 0, count);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, difference(element_of(x, i), 0));
    return largest;
}

static const rk_observation *twin_in(const rk_job_record *run, const rk_observation *exact,
                                     int index) {
    const rk_observation *twin =
        index < run->observations.count ? &run->observations.items[index] : NULL;
    bool same = twin && strcmp(twin->about->name, exact->about->name) == 0 &&
                !twin->about->absent && rk_shape_equal(twin->about->shape, exact->about->shape);
    return same ? twin : NULL;
}

rk_status rk_tolerance_of(const rk_evidence *evidence, int index, rk_tolerance *tolerance,
                          rk_error *error) {
    const rk_observation *exact = &evidence->reference.observations.items[index];
    const rk_tensor_event *about = exact->about;
    *tolerance = (rk_tolerance){0};
    if (about->absent || !rk_dtype_is_floating(about->dtype))
        return RK_OK;

    double largest = largest_magnitude(exact);
    double noise = 0;
    for (int run = 0; run < RK_NOISY_RUNS && evidence->noisy[run].world_size > 0; run++) {
        const rk_observation *twin = twin_in(&evidence->noisy[run], exact, index);
        if (!twin)
            return rk_error_set(error, RK_INVALID,
                                "under rounding noise the reference has no %s in step %d",
                                about->name, exact->step);
        noise = fmax(noise, rk_distance_between(twin, exact, 0));
    }
    if (isinf(noise) || !isfinite(largest))
        return rk_error_set(error, RK_INVALID, "the reference's %s is not finite in step %d",
                            about->name, exact->step);
    double margin = rk_dtype_is_half(evidence->dtype) ? HALF_SAMPLING_MARGIN : SAMPLING_MARGIN;
    tolerance->limit =
        fmax(margin * noise, SAMPLING_MARGIN * largest * rk_dtype_epsilon(about->dtype));
    tolerance->largest = largest;
    tolerance->too_wide = tolerance->limit > rk_resolution_of(evidence->dtype) * largest;
    return RK_OK;
}
