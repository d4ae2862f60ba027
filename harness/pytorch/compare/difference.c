// As in harness/check/tolerance.c, a tolerance is a multiple of the drift under rounding noise, and
// never less than a few rounding units of the tensor itself.
#include "harness/pytorch/compare/difference.h"

#include <math.h>

#include "harness/check/tolerance.h"

#define MARGIN 16
#define HALF_MARGIN 4
#define UNITS 16
#define HALF_UNITS 2

void rk_run_pair_close(rk_run_pair *pair) {
    rk_trace_close(&pair->traces[0]);
    rk_trace_close(&pair->traces[1]);
    rk_places_close(&pair->places);
}

const rk_reading *rk_pair_reading(const rk_run_pair *pair, int side, int step, int place) {
    return rk_reading_at(&pair->traces[side], pair->starts[side] + step, place);
}

int rk_step_number(const rk_run_pair *pair, int step) {
    return pair->starts[0] + pair->starts[1] + step;
}

static double gap_between(double x, double y) {
    double gap = x == y || (isnan(x) && isnan(y)) ? 0 : fabs(x - y);
    return isnan(gap) ? INFINITY : gap;
}

double rk_sketch_distance(const double *a, const double *b, double factor) {
    double distance = 0;
    for (int i = 0; i < RK_PROJECTIONS; i++)
        distance = hypot(distance, gap_between(a[i], factor * b[i]));
    return distance;
}

static double length_of(const double *sketch) {
    return rk_sketch_distance(sketch, (double[RK_PROJECTIONS]){0}, 1);
}

// Pooled sketches are compared per element, since ranks may hold copies of the same rows.
static double distance_by(rk_measure measure, const rk_reading *a, const rk_reading *b) {
    if (measure == RK_BY_NORM)
        return gap_between(sqrt(a->squares), sqrt(b->squares));
    return measure == RK_BY_POOLED ? rk_sketch_distance(a->pooled, b->pooled, a->count / b->count)
                                   : rk_sketch_distance(a->ordered, b->ordered, 1);
}

static double finite_or_zero(double x) {
    return isfinite(x) ? x : 0;
}

static bool has_half(const rk_run_pair *pair) {
    return pair->traces[0].has_half || pair->traces[1].has_half;
}

double rk_pair_resolution(const rk_run_pair *pair) {
    return rk_resolution_of(has_half(pair) ? RK_BF16 : RK_F32);
}

// One step of a pair. `own` is always of the measured side, whose units the drift has.
typedef struct {
    const rk_run_pair *pair;
    int step;
    bool has_same_rows; // on each rank, in each call, in the same order
    bool has_same_norm; // of all the gradients
} step_view;

static const rk_reading *own_at(const step_view *view, int place) {
    return rk_pair_reading(view->pair, view->pair->measured, view->step, place);
}

static const rk_reading *other_at(const step_view *view, int place) {
    return rk_pair_reading(view->pair, !view->pair->measured, view->step, place);
}

static rk_difference measure_at(const step_view *view, int place, rk_measure measure,
                                const rk_reading *own, const rk_reading *other) {
    // The drift of a single number may be small by chance, but hardly in two steps running.
    const rk_reading *before =
        rk_pair_reading(view->pair, view->pair->measured, view->step - 1, place);
    double drift = fmax(own->drift[measure], before ? before->drift[measure] : 0);
    double unit = fmax(own->unit, other->unit);
    bool is_half = unit > 1e-4;
    double scale = finite_or_zero(sqrt(own->squares));
    if (measure == RK_BY_POOLED && !is_half) // all the rows may be rounded the same way
        scale = fmax(scale, finite_or_zero(length_of(own->pooled)));
    return (rk_difference){.is_compared = true,
                           .measure = measure,
                           .error = distance_by(measure, own, other),
                           .tolerance = fmax((has_half(view->pair) ? HALF_MARGIN : MARGIN) * drift,
                                             (is_half ? HALF_UNITS : UNITS) * unit * scale),
                           .scale = scale};
}

// A state that one run lacks counts as zeros. That decides only if the run has it a step later.
static rk_difference compare_state(const step_view *view, int place) {
    const rk_reading none = {0};
    const rk_reading *own = own_at(view, place);
    const rk_reading *other = other_at(view, place);
    if (!own && !other)
        return (rk_difference){0};
    bool is_whole = own && other && own->layout == 0 && other->layout == 0;
    rk_difference result = measure_at(view, place, is_whole ? RK_BY_ORDERED : RK_BY_NORM,
                                      own ? own : &none, other ? other : &none);
    step_view next = {view->pair, .step = view->step + 1};
    result.is_decisive =
        own && other ? own->count == other->count : (own ? other_at : own_at)(&next, place) != NULL;
    return result;
}

static rk_difference compare_rows(const step_view *view, int place, const rk_reading *own,
                                  const rk_reading *other) {
    bool is_alike = own->layout == other->layout;
    bool is_ordered = is_alike && view->has_same_rows;
    rk_difference result =
        measure_at(view, place, is_ordered ? RK_BY_ORDERED : RK_BY_POOLED, own, other);
    result.is_decisive =
        view->pair->places.list.items[place].kind == RK_PLACE_INPUT ? is_alike : is_ordered;
    return result;
}

// It stands in for the gradient that reaches the optimizer. If the norm of all those agrees, then
// another scale here is only a loss scale, or another way to average.
static rk_difference compare_backward(const step_view *view, int place, const rk_reading *own,
                                      const rk_reading *other) {
    const rk_places *places = &view->pair->places;
    int reduced = rk_place_number(places, RK_PLACE_GRADIENT, places->list.items[place].name.text);
    if (own_at(view, reduced) && other_at(view, reduced))
        return (rk_difference){0};
    rk_difference result = measure_at(view, place, RK_BY_ORDERED, own, other);
    double factor = length_of(own->ordered) / length_of(other->ordered);
    if (view->has_same_norm && isfinite(factor) && factor > 0)
        result.error = rk_sketch_distance(own->ordered, other->ordered, factor);
    result.is_decisive = !view->has_same_norm;
    return result;
}

static rk_difference compare_place(const step_view *view, int place) {
    rk_place_kind kind = view->pair->places.list.items[place].kind;
    if (kind == RK_PLACE_STATE)
        return compare_state(view, place);
    const rk_reading *own = own_at(view, place);
    const rk_reading *other = other_at(view, place);
    if (!own || !other)
        return (rk_difference){0};
    if (kind == RK_PLACE_INPUT || kind == RK_PLACE_OUTPUT)
        return compare_rows(view, place, own, other);
    if (kind == RK_PLACE_BACKWARD)
        return compare_backward(view, place, own, other);
    if (kind == RK_PLACE_NORM) {
        // Ranks that hold both shards and replicas count some elements twice.
        rk_difference result = measure_at(view, place, RK_BY_NORM, own, other);
        result.is_decisive = own->count == other->count;
        return result;
    }
    rk_difference result = measure_at(view, place, RK_BY_ORDERED, own, other);
    result.error = own->count == other->count ? result.error : INFINITY;
    result.is_decisive = kind != RK_PLACE_COUNTER;
    return result;
}

double rk_ratio_of(const rk_difference *difference) {
    return difference->error == 0 ? 0 : difference->error / difference->tolerance;
}

void rk_differences_in(const rk_run_pair *pair, int step, rk_difference *differences) {
    step_view view = {pair, step, pair->traces[0].world_size == pair->traces[1].world_size, true};
    for (int place = 0; place < pair->places.list.count; place++) {
        rk_place_kind kind = pair->places.list.items[place].kind;
        if (kind != RK_PLACE_INPUT && kind != RK_PLACE_NORM)
            continue;
        rk_difference found = compare_place(&view, place);
        bool differs = found.is_compared && rk_ratio_of(&found) > 1;
        if (kind == RK_PLACE_NORM)
            view.has_same_norm = !differs;
        else if (differs || (found.is_compared && found.measure != RK_BY_ORDERED))
            view.has_same_rows = false;
    }
    for (int place = 0; place < pair->places.list.count; place++)
        differences[place] = compare_place(&view, place);
}

// Noise does not reach the first weights, nor the data, nor the generators. But once it has grown,
// it may reach anything that the program computes from its model.
static bool is_repeated(const rk_run_pair *pair, const rk_trace *noisy, int step, bool *has_grown) {
    bool had_grown = *has_grown;
    for (int place = 0; place < pair->places.list.count; place++) {
        const rk_reading *exact = rk_reading_at(&pair->traces[pair->measured], step, place);
        const rk_reading *twin = rk_reading_at(noisy, step, place);
        if (!exact || !twin)
            continue;
        rk_place_kind kind = pair->places.list.items[place].kind;
        double drift = distance_by(RK_BY_ORDERED, exact, twin) / sqrt(exact->squares);
        bool is_drawn =
            kind == RK_PLACE_INPUT || (kind == RK_PLACE_OUTPUT && exact->random != twin->random);
        if ((kind == RK_PLACE_WEIGHT && step == 0 && drift > exact->unit) ||
            (is_drawn && !had_grown && drift > rk_pair_resolution(pair)))
            return false;
        if (kind == RK_PLACE_OUTPUT && drift > rk_pair_resolution(pair) / MARGIN)
            *has_grown = true;
    }
    return true;
}

int rk_take_drifts(rk_run_pair *pair, const rk_trace *noisy) {
    int start = pair->starts[pair->measured];
    bool has_grown = false;
    for (int step = noisy->first; step < rk_window_end(noisy); step++) {
        if (!is_repeated(pair, noisy, step, &has_grown))
            return step > start ? step - start : 0;
        for (int place = 0; place < pair->places.list.count; place++) {
            rk_reading *exact = rk_reading_at(&pair->traces[pair->measured], step, place);
            const rk_reading *twin = rk_reading_at(noisy, step, place);
            for (rk_measure by = 0; exact && twin && by < RK_MEASURES; by++)
                exact->drift[by] =
                    fmax(exact->drift[by], finite_or_zero(distance_by(by, exact, twin)));
        }
    }
    return -1;
}
