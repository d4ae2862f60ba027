// Each noisy run moves every intermediate result by one rounding unit, and some also add up their
// sums in the noisiest order. The drift that reaches a tensor takes in whatever the computation
// makes of rounding: long sums, cancellation, a gradient that is zero but for rounding, and Adam
// dividing one such noise by another. The unit is that of the dtype which the result has.
#include "harness/check/tolerance.h"

#include <math.h>
#include <string.h>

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

rk_distance rk_distance_between(const rk_observation *a, const rk_observation *b, int64_t b_first) {
    rk_distance largest = {0};
    for (int64_t i = 0, count = rk_shape_count(a->about->shape); i < count; i++) {
        double x = element_of(a, i);
        double y = element_of(b, b_first + i);
        double size = x == y || (isnan(x) && isnan(y)) ? 0 : fabs(x - y);
        if (!(size <= largest.size))
            largest = (rk_distance){isnan(size) ? INFINITY : size, i};
    }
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

    double largest = 0;
    for (int64_t i = 0, count = rk_shape_count(about->shape); i < count; i++)
        largest =
            isnan(element_of(exact, i)) ? INFINITY : fmax(largest, fabs(element_of(exact, i)));
    double noise = 0;
    for (int run = 0; run < RK_NOISY_RUNS && evidence->noisy[run].world_size > 0; run++) {
        const rk_observation *twin = twin_in(&evidence->noisy[run], exact, index);
        if (!twin)
            return rk_error_set(error, RK_INVALID,
                                "under rounding noise the reference has no %s in step %d",
                                about->name, exact->step);
        noise = fmax(noise, rk_distance_between(twin, exact, 0).size);
    }
    if (isinf(noise) || isinf(largest))
        return rk_error_set(error, RK_INVALID, "the reference's %s is not finite in step %d",
                            about->name, exact->step);
    double margin = rk_dtype_is_half(evidence->dtype) ? HALF_SAMPLING_MARGIN : SAMPLING_MARGIN;
    tolerance->limit =
        fmax(margin * noise, SAMPLING_MARGIN * largest * rk_dtype_epsilon(about->dtype));
    tolerance->largest = largest;
    tolerance->too_wide = tolerance->limit > rk_resolution_of(evidence->dtype) * largest;
    return RK_OK;
}
