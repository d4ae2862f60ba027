#include "harness/pytorch/compare/alignment.h"

#include <math.h>
#include <stdlib.h>

// As shares of a sketch's length. The first leaves room only for the order of its own sums.
#define SAME_WEIGHTS 1e-12
#define SAME_INPUTS 1e-6

// A checkpoint need not be exact, but it must be this much nearer to its step than to any other.
#define NEARER 0.1

static double weights_apart(const rk_outline *a, const rk_outline *b) {
    return rk_sketch_distance(a->weights, b->weights, 1);
}

static bool have_same_weights(const rk_outline *a, const rk_outline *b) {
    return a->weight_squares > 0 && weights_apart(a, b) <= SAME_WEIGHTS * sqrt(a->weight_squares);
}

static bool have_same_inputs(const rk_outline *a, const rk_outline *b) {
    if (a->input_count == 0 || b->input_count == 0)
        return a->input_count == b->input_count;
    return rk_sketch_distance(a->inputs, b->inputs, a->input_count / b->input_count) <=
           SAME_INPUTS * rk_sketch_distance(a->inputs, a->inputs, 0);
}

static int first_step_with(const rk_trace *trace, const rk_outline *wanted,
                           bool (*matches)(const rk_outline *a, const rk_outline *b)) {
    for (int step = 0, steps = rk_trace_steps(trace); step < steps; step++)
        if (matches(&trace->outlines.items[step], wanted))
            return step;
    return -1;
}

int rk_step_with_inputs(const rk_trace *trace, const rk_outline *wanted) {
    return wanted->input_count > 0 ? first_step_with(trace, wanted, have_same_inputs) : -1;
}

int rk_step_with_weights(const rk_trace *trace, const rk_outline *wanted) {
    return first_step_with(trace, wanted, have_same_weights);
}

// A step of the unbroken side at which the other may have been resumed.
typedef struct {
    int side, step; // the second is 0 if there is none
    double distance;
} candidate;

// Where weights stand still, as at a learning rate of 0, the inputs choose.
static candidate nearest_step(const rk_run_pair *pair, bool needs_inputs) {
    candidate best = {.distance = INFINITY};
    for (int side = 0; side < 2; side++) {
        const rk_outline *first = pair->traces[!side].outlines.items;
        for (int step = 1, steps = rk_trace_steps(&pair->traces[side]); step < steps; step++) {
            const rk_outline *own = &pair->traces[side].outlines.items[step];
            bool has_inputs = own->input_count > 0 && have_same_inputs(own, first);
            double distance = weights_apart(own, first);
            if ((has_inputs || !needs_inputs) &&
                (distance < best.distance || (distance == best.distance && has_inputs)))
                best = (candidate){side, step, distance};
        }
    }
    return best;
}

static bool stands_out(const rk_run_pair *pair, candidate found) {
    const rk_outline *own = &pair->traces[found.side].outlines.items[found.step];
    const rk_outline *first = pair->traces[!found.side].outlines.items;
    return have_same_weights(own, first) ||
           (found.distance < NEARER * weights_apart(own - 1, first) &&
            found.distance < NEARER * weights_apart(own - found.step, first));
}

bool rk_align(rk_run_pair *pair) {
    rk_difference *differences = calloc(pair->places.list.count + 1, sizeof *differences);
    if (!differences)
        return false;
    pair->starts[0] = pair->starts[1] = 0;
    rk_differences_in(pair, 0, differences);
    bool weights_differ = false;
    for (int place = 0; place < pair->places.list.count; place++)
        if (pair->places.list.items[place].kind == RK_PLACE_WEIGHT)
            weights_differ = weights_differ || rk_ratio_of(&differences[place]) > 1;
    free(differences);

    const rk_outline *a = pair->traces[0].outlines.items;
    const rk_outline *b = pair->traces[1].outlines.items;
    candidate found = nearest_step(pair, false);
    if (!weights_differ || found.step == 0 || !stands_out(pair, found)) {
        // Every epoch may begin with the same inputs. Then the weights must speak for the step too.
        found = nearest_step(pair, true);
        if (have_same_inputs(a, b) && !(weights_differ && found.distance < weights_apart(a, b) / 2))
            found.step = 0;
    }
    pair->starts[found.side] = found.step;
    return true;
}

int rk_common_steps(const rk_run_pair *pair) {
    int a = rk_trace_steps(&pair->traces[0]) - pair->starts[0];
    int b = rk_trace_steps(&pair->traces[1]) - pair->starts[1];
    return a < b ? a : b;
}

int rk_identical_steps(const rk_run_pair *pair) {
    const rk_outline *a = pair->traces[0].outlines.items + pair->starts[0];
    const rk_outline *b = pair->traces[1].outlines.items + pair->starts[1];
    int common = rk_common_steps(pair);
    int steps = 0;
    while (steps < common && have_same_weights(a + steps, b + steps) &&
           have_same_inputs(a + steps, b + steps))
        steps++;
    return steps;
}
