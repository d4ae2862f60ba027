#include "harness/pytorch/reference/divergence.h"

#include <math.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/reference/samples.h"

#define SAMPLING_MARGIN 16 // over the noisy runs' drift, as in check/tolerance.c
#define RESOLUTION 1e-2    // an error of this share must be able to show, for a tensor to count
#define CLOSE_MOVEMENT 1e-3

// One tensor of one rank, beside its twin.
typedef struct {
    rk_reference_runs runs;
    int step, rank;
    rk_quantity quantity;
    const char *name, *twin;
    const json_t *seen, *wanted;
    double scale; // what an error is a share of: the largest gradient, or the largest movement
    double error, tolerance;
} measurement;

static const json_t *sample(const rk_extra_run *run, int rank, int step, rk_quantity quantity,
                            const char *name) {
    return json_object_get(rk_samples_of(run, rank, step, quantity), name);
}

// Adam divides a gradient by its size, so it moves a weight by any amount if that is mere rounding.
static bool is_determined(const measurement *self, int element) {
    const rk_paired_runs *pair = self->runs.pair;
    for (int step = 0; self->quantity == RK_WEIGHT && step <= self->step; step++) {
        const json_t *seen = sample(pair->ranks, self->rank, step, RK_GRADIENT, self->name);
        const json_t *wanted = sample(pair->alone, 0, step, RK_GRADIENT, self->twin);
        if (element < rk_hex_count(seen) && element < rk_hex_count(wanted) &&
            fabs(rk_hex_at(seen, element) - rk_hex_at(wanted, element)) >
                RK_CLOSE_AGREEMENT * fabs(rk_hex_at(wanted, element)))
            return false;
    }
    return true;
}

static double distance_from_twin(const measurement *self, const json_t *other) {
    if (rk_hex_count(other) != rk_hex_count(self->wanted))
        return INFINITY;
    double largest = 0;
    for (int i = 0; i < rk_hex_count(other); i++) {
        double size = fabs(rk_hex_at(other, i) - rk_hex_at(self->wanted, i));
        if (!(size <= largest) && is_determined(self, i))
            largest = isnan(size) ? INFINITY : size;
    }
    return largest;
}

static double movement_of(const measurement *self) {
    for (int step = 0; step <= self->step; step++) {
        const json_t *origin = sample(self->runs.pair->alone, 0, step, RK_ORIGIN, self->twin);
        if (origin)
            return rk_residual(self->wanted, 1, origin, 0, NULL);
    }
    return 0;
}

// Noise only widens a tolerance, so the least one holds until noise has been measured.
static double least_tolerance(const measurement *self, double largest_gradient) {
    if (self->quantity == RK_WEIGHT)
        return fmax(CLOSE_MOVEMENT * self->scale, rk_rounding_of(rk_largest_in(self->wanted)));
    const rk_paired_runs *pair = self->runs.pair;
    double reading =
        rk_number_in(pair->ranks->ranks[self->rank].steps[self->step].resolutions, self->name) +
        rk_number_in(pair->alone->ranks[0].steps[self->step].resolutions, self->twin);
    return fmax(RK_CLOSE_AGREEMENT * self->scale, rk_rounding_of(largest_gradient)) + reading;
}

// False if one rank has no such tensor.
static bool measure(measurement *self, const char *name, double largest_gradient) {
    const rk_paired_runs *pair = self->runs.pair;
    self->name = name;
    self->twin = rk_twin_of(pair, self->rank, name);
    self->seen = sample(pair->ranks, self->rank, self->step, self->quantity, name);
    self->wanted =
        self->twin ? sample(pair->alone, 0, self->step, self->quantity, self->twin) : NULL;
    if (!self->seen || !self->wanted)
        return false;
    self->scale = self->quantity == RK_WEIGHT ? movement_of(self) : rk_largest_in(self->wanted);
    self->error = distance_from_twin(self, self->seen);
    self->tolerance = least_tolerance(self, largest_gradient);
    for (int i = 0; i < self->runs.noisy_count; i++) {
        const json_t *noisy =
            sample(&self->runs.noisy[i], 0, self->step, self->quantity, self->twin);
        self->tolerance = fmax(self->tolerance, SAMPLING_MARGIN * distance_from_twin(self, noisy));
    }
    return true;
}

static double largest_gradient_in(rk_reference_runs runs, int step) {
    return rk_largest_among(rk_samples_of(runs.pair->alone, 0, step, RK_GRADIENT));
}

// Only gradients count: at a learning rate of 0, any two runs' weights agree.
static void count(const measurement *self, rk_agreement *agreement) {
    if (self->error > 0)
        agreement->worst_ratio = fmax(agreement->worst_ratio, self->error / self->tolerance);
    if (self->scale == 0 || self->quantity != RK_GRADIENT)
        return;
    if (self->tolerance <= RESOLUTION * self->scale ||
        self->error <= RK_CLOSE_AGREEMENT * self->scale)
        agreement->compared++;
    else if (agreement->unchecked++ == 0)
        agreement->first_unchecked = rk_label_of("%s", self->name);
}

static bool is_multiple(const measurement *self, double factor) {
    return rk_residual(self->seen, factor, self->wanted, 0, NULL) <=
           self->tolerance * fmax(1, fabs(factor));
}

static double common_factor(measurement first) {
    json_t *samples = rk_samples_of(first.runs.pair->ranks, first.rank, first.step, RK_GRADIENT);
    double largest = largest_gradient_in(first.runs, first.step);
    double overlap = 0;
    double square = 0;
    const char *name = NULL;
    json_t *hex = NULL;
    json_object_foreach(samples, name, hex) {
        if (measure(&first, name, largest)) {
            overlap += rk_dot(first.seen, first.wanted);
            square += rk_dot(first.wanted, first.wanted);
        }
    }
    json_object_foreach(samples, name, hex) {
        if (measure(&first, name, largest) && !is_multiple(&first, overlap / square))
            return NAN;
    }
    return overlap / square;
}

static bool diverges(measurement *self, rk_agreement *agreement) {
    double largest = largest_gradient_in(self->runs, self->step);
    for (self->quantity = RK_GRADIENT; self->quantity <= RK_WEIGHT; self->quantity++)
        for (self->rank = 0; self->rank < self->runs.pair->ranks->world_size; self->rank++) {
            const char *name = NULL;
            json_t *hex = NULL;
            json_object_foreach(
                rk_samples_of(self->runs.pair->ranks, self->rank, self->step, self->quantity), name,
                hex) {
                if (!measure(self, name, largest))
                    continue;
                if (self->error > self->tolerance)
                    return true;
                count(self, agreement);
            }
        }
    return false;
}

rk_divergence rk_first_divergence(rk_reference_runs runs, int steps) {
    rk_divergence result = {.factor = NAN, .agreement.resolution = RESOLUTION};
    for (int step = 0; step < steps; step++) {
        measurement at = {runs, step, .name = NULL};
        rk_agreement agreement = result.agreement;
        if (diverges(&at, &agreement))
            return (rk_divergence){at.name,
                                   step,
                                   at.rank,
                                   at.quantity,
                                   at.error,
                                   at.tolerance,
                                   .share = at.error / at.scale,
                                   .factor = at.quantity == RK_GRADIENT ? common_factor(at) : NAN,
                                   .agreement = result.agreement,
                                   .steps = result.steps};
        result.steps = agreement.compared > result.agreement.compared ? step + 1 : result.steps;
        result.agreement = agreement;
    }
    return result;
}

int rk_finite_steps(const rk_extra_run *alone, int steps) {
    for (int step = 0; step < steps; step++)
        if (!isfinite(rk_largest_among(rk_samples_of(alone, 0, step, RK_GRADIENT)) +
                      rk_largest_among(rk_samples_of(alone, 0, step, RK_WEIGHT))))
            return step;
    return steps;
}

// Describing it

static const char NO_REDUCTION[] = "The ranks differ among themselves too, which usually means "
                                   "that a reduction of this gradient is missing.";

static bool is_near(double value, double wanted) {
    return fabs(value - wanted) <= 1e-3 * fabs(wanted);
}

// "2.0", "0.25", "1.41".
static rk_label factor_label(double factor) {
    return is_near(factor, round(factor)) ? rk_label_of("%.1f", factor)
                                          : rk_label_of("%.3g", factor);
}

static const char *cause_of_factor(double factor, int world_size) {
    if (is_near(factor, world_size))
        return "This usually means that gradients are summed over the ranks, and never divided by "
               "their number.";
    if (is_near(factor, 1.0 / world_size))
        return "This usually means that gradients are divided by the number of ranks twice, or "
               "that rows are gathered without their gradients.";
    return "This usually means that a loss is normalised, or a gradient clipped, by a figure that "
           "only one rank's rows or shards went into.";
}

// Whether its elements are the reference's times one factor for each rank's shard.
static bool has_factors_by_shard(const measurement *self, double *least, double *most) {
    double factors[RK_MAX_COMMAND_WORLD];
    int count = 0;
    int explained = 0;
    for (int i = 0; i < rk_hex_count(self->seen) && i < rk_hex_count(self->wanted); i++) {
        double seen = rk_hex_at(self->seen, i);
        double wanted = rk_hex_at(self->wanted, i);
        if (fabs(wanted) < 0.1 * self->scale) // too small to tell a factor from
            continue;
        int known = 0;
        while (known < count && !is_near(seen, factors[known] * wanted))
            known++;
        explained += known < count;
        if (known == self->runs.pair->ranks->world_size)
            return false;
        if (known == count)
            factors[count++] = seen / wanted;
        *least = fmin(*least, factors[known]);
        *most = fmax(*most, factors[known]);
    }
    return explained > count;
}

static void say_how_many(measurement at, rk_finding *finding) {
    double largest = largest_gradient_in(at.runs, at.step);
    int all = 0;
    int differing = 0;
    const char *name = NULL;
    json_t *hex = NULL;
    json_object_foreach(rk_samples_of(at.runs.pair->ranks, at.rank, at.step, at.quantity), name,
                        hex) {
        if (measure(&at, name, largest)) {
            all++;
            differing += at.error > at.tolerance;
        }
    }
    if (all > 1)
        rk_finding_say(finding, "; %d of the %d parameters differ%s", differing, all,
                       differing == 1 ? "s" : "");
}

void rk_describe_divergence(rk_reference_runs runs, const rk_divergence *divergence,
                            rk_finding *finding) {
    int world_size = runs.pair->ranks->world_size;
    double largest = largest_gradient_in(runs, divergence->step);
    measurement at = {runs, divergence->step, divergence->rank, divergence->quantity, .name = NULL};
    measure(&at, divergence->name, largest);
    bool do_ranks_differ = false;
    for (measurement peer = at; peer.rank < world_size; peer.rank++) {
        if (!measure(&peer, at.name, largest))
            continue;
        do_ranks_differ =
            do_ranks_differ || rk_residual(peer.seen, 1, at.seen, 0, NULL) > at.tolerance;
        if (peer.error > peer.tolerance)
            rk_finding_add_rank(finding, peer.rank);
    }
    finding->tensor = rk_label_of("%s", at.name);
    finding->error = at.error;
    finding->tolerance = at.tolerance;
    double factor = rk_dot(at.seen, at.wanted) / rk_dot(at.wanted, at.wanted);
    double least = INFINITY;
    double most = -INFINITY;
    if (!isnan(divergence->factor)) {
        rk_finding_say(finding, "every gradient is %s times the reference's, from %s on",
                       factor_label(divergence->factor).text, at.name);
        finding->usual_cause = cause_of_factor(divergence->factor, world_size);
        return;
    }
    if (at.quantity == RK_WEIGHT) {
        rk_finding_say(finding,
                       "%s is updated otherwise than in the reference, from equal gradients",
                       at.name);
        finding->usual_cause = "This usually means that the optimizer takes a norm or another "
                               "statistic from one rank's shard alone.";
    } else if (is_multiple(&at, factor)) {
        rk_finding_say(finding, "%s has %s times the reference's gradient", at.name,
                       factor_label(factor).text);
        finding->usual_cause = do_ranks_differ ? NO_REDUCTION : cause_of_factor(factor, world_size);
    } else if (has_factors_by_shard(&at, &least, &most)) {
        rk_finding_say(finding, "%s has from %s to %s times the reference's gradient, by shard",
                       at.name, factor_label(least).text, factor_label(most).text);
        finding->usual_cause =
            "This usually means that each rank clips by the norm of its own shards.";
    } else {
        rk_finding_say(finding, "%s has a gradient that is off by %.3g%%", at.name,
                       100 * at.error / fmax(at.scale, rk_largest_in(at.seen)));
        finding->usual_cause =
            do_ranks_differ
                ? NO_REDUCTION
                : "This usually means that rows are weighed unequally, as in a mean of means over "
                  "unequal numbers of tokens, that gradients are clipped before they are reduced, "
                  "or that a norm or a reduction leaves out other ranks.";
    }
    say_how_many(at, finding);
}
