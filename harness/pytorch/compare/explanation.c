#include "harness/pytorch/compare/explanation.h"

#include <math.h>

#include "harness/pytorch/compare/alignment.h"

const char *rk_side_name(int side) {
    return side ? "second" : "first";
}

rk_label rk_place_label(const rk_place *place) {
    static const char *const prefixes[RK_PLACE_KINDS] = {
        [RK_PLACE_WEIGHT] = "the weight ",
        [RK_PLACE_INPUT] = "",
        [RK_PLACE_OUTPUT] = "the output of ",
        [RK_PLACE_BACKWARD] = "the gradient of ",
        [RK_PLACE_GRADIENT] = "the gradient of ",
        [RK_PLACE_NORM] = "the norm of ",
        [RK_PLACE_SETTING] = "the optimizer's setting ",
        [RK_PLACE_STATE] = "the optimizer's state ",
        [RK_PLACE_COUNTER] = "the optimizer's state ",
        [RK_PLACE_UPDATED] = ""};
    return rk_label_of("%s%s", prefixes[place->kind], place->name.text);
}

typedef struct {
    const rk_run_pair *pair;
    const rk_parting *parting;
    const rk_reading *readings[2]; // either may be NULL only for a state
    rk_label subject;
    rk_finding *finding;
} account;

static void say_distance(const account *self) {
    const rk_difference *difference = &self->parting->difference;
    double share = difference->error / difference->scale;
    rk_finding_say(self->finding, "%s differs", self->subject.text);
    for (int side = 0; side < 2; side++)
        if (!isfinite(self->readings[side]->squares) && isfinite(self->readings[!side]->squares))
            rk_finding_say(self->finding, ", and is not finite in the %s run", rk_side_name(side));
    if (isfinite(share) && difference->measure != RK_BY_POOLED)
        rk_finding_say(self->finding, " by about %.*f%%%s",
                       share < 0.1 ? (int)ceil(-log10(100 * share)) + 1 : 0, 100 * share,
                       difference->measure == RK_BY_NORM ? "" : " of its norm");
    if (self->readings[0]->count != self->readings[1]->count && difference->measure != RK_BY_NORM)
        rk_finding_say(self->finding,
                       ": it has %.0f elements in the first run, and %.0f in the second",
                       self->readings[0]->count, self->readings[1]->count);
}

// Says so if one run has here what the other has in another step.
static bool say_other_step(const account *self, const char *what,
                           int (*find)(const rk_trace *trace, const rk_outline *wanted)) {
    const rk_run_pair *pair = self->pair;
    int later = pair->starts[1] == 0; // the resumed one, or else the second
    for (int i = 0, side = later; i < 2; i++, side = !side) {
        int step = self->parting->step;
        int found = find(&pair->traces[!side],
                         &pair->traces[side].outlines.items[pair->starts[side] + step]);
        if (found >= 0 && found != pair->starts[!side] + step) {
            rk_finding_say(self->finding, "; the %s run has the %s of the %s run's step %d",
                           rk_side_name(side), what, rk_side_name(!side), found);
            return true;
        }
    }
    return false;
}

static void explain_weight(const account *self) {
    const rk_run_pair *pair = self->pair;
    rk_finding *finding = self->finding;
    bool is_start = self->parting->step == 0;
    rk_finding_say(finding, is_start ? "the weights differ at the start: "
                                     : "the weights changed between two steps: ");
    say_distance(self);
    say_other_step(self, "weights", rk_step_with_weights);
    if (is_start && rk_step_number(pair, 0) == 0)
        finding->usual_cause = "Usually the runs have other seeds, initialise the model in "
                               "another way, or load other checkpoints.";
    else if (is_start &&
             rk_step_with_weights(&pair->traces[0], pair->traces[1].outlines.items) == 0)
        finding->usual_cause = "Both runs start from the same weights, so usually one has skipped "
                               "its first batches, or has resumed without loading any weight.";
    else
        finding->usual_cause = "Usually a checkpoint does not restore this weight, or rounds it.";
}

static bool have_drawn_apart(const account *self) {
    return self->readings[0]->random != self->readings[1]->random;
}

static void explain_input(const account *self) {
    rk_finding *finding = self->finding;
    rk_finding_say(finding, "the inputs differ: ");
    say_distance(self);
    if (say_other_step(self, "inputs", rk_step_with_inputs))
        finding->usual_cause = "Usually a resumed loader starts its epoch again, or its sampler "
                               "is not told the epoch.";
    else if (self->readings[0]->count != self->readings[1]->count)
        finding->usual_cause = "Usually the global batch has another size, as when the batch per "
                               "rank is fixed. Rows that are padded to other lengths also look so.";
    else if (have_drawn_apart(self) && self->parting->difference.is_decisive)
        finding->usual_cause = "The generators' states differ too, so the runs may only draw "
                               "other random numbers, to shuffle or to augment the data.";
    else
        finding->usual_cause = "Usually the runs shuffle, split or prepare the data differently.";
}

static void explain_output(const account *self) {
    rk_finding *finding = self->finding;
    say_distance(self);
    finding->usual_cause = "Usually this module, or the code just before it, computes something "
                           "else, or is in another mode.";
    if (!have_drawn_apart(self))
        return;
    if (!self->readings[0]->random || !self->readings[1]->random) {
        rk_finding_say(finding, "; only the %s run has drawn random numbers by then",
                       rk_side_name(!self->readings[0]->random));
        return;
    }
    rk_finding_say(finding, "; the runs draw other random numbers there");
    finding->usual_cause =
        self->readings[0]->layout == self->readings[1]->layout
            ? "Usually the seeds differ, or a checkpoint does not restore the generator's state."
            : "That is expected when the rows are split in another way, so switch dropout off to "
              "compare the rest.";
}

// Says so if both optimizers hold whole weights, and one holds a weight that the other lacks.
static bool say_lone_gradient(const account *self) {
    const rk_place *lone = NULL;
    int holder = 0;
    bool has_common = false;
    for (int place = 0; place < self->pair->places.list.count; place++) {
        if (self->pair->places.list.items[place].kind != RK_PLACE_GRADIENT)
            continue;
        bool first = rk_pair_reading(self->pair, 0, self->parting->step, place);
        bool second = rk_pair_reading(self->pair, 1, self->parting->step, place);
        has_common = has_common || (first && second);
        if (first != second && !lone) {
            lone = &self->pair->places.list.items[place];
            holder = second;
        }
    }
    if (!lone || !has_common)
        return false;
    rk_finding_say(self->finding, "only the %s run's optimizer gets a gradient for %s",
                   rk_side_name(holder), lone->name.text);
    self->finding->usual_cause = "Usually the other run freezes that weight, or leaves it out of "
                                 "its optimizer's groups.";
    return true;
}

static void explain_gradient(const account *self) {
    if (self->parting->difference.measure == RK_BY_NORM && say_lone_gradient(self))
        return;
    const double *a = self->readings[0]->ordered;
    const double *b = self->readings[1]->ordered;
    double factor = rk_sketch_distance(b, b, 0) / rk_sketch_distance(a, a, 0);
    bool is_norm = self->parting->difference.measure == RK_BY_NORM;
    if (is_norm)
        factor = sqrt(self->readings[1]->squares / self->readings[0]->squares);
    bool is_slight = is_norm && fabs(factor - 1) < 1e-3;
    bool is_scaled =
        isfinite(factor) && !is_slight && isfinite(self->parting->difference.error) &&
        (is_norm || rk_sketch_distance(b, a, factor) <= rk_sketch_distance(b, a, 1) / 20);
    if (is_scaled)
        rk_finding_say(self->finding, "%s in the second run is %.4g times that in the first",
                       self->subject.text, factor);
    else
        say_distance(self);
    self->finding->usual_cause =
        is_scaled ? "Usually the runs scale the loss, average over ranks or microbatches, or clip "
                    "in another way."
        : is_slight ? "Usually a constant differs, such as a norm's eps, by too little to show in "
                      "any module's output."
                    : "Usually the targets, the loss, or the reduction of the gradients differ.";
}

static rk_label range_of(const rk_reading *reading) {
    const double *range = reading->ordered;
    return range[0] == range[1] ? rk_label_of("%.7g", range[0])
                                : rk_label_of("%.7g to %.7g", range[0], range[1]);
}

static void explain_number(const account *self) {
    rk_finding_say(self->finding, "%s is %s in the first run, and %s in the second",
                   self->subject.text, range_of(self->readings[0]).text,
                   range_of(self->readings[1]).text);
    self->finding->usual_cause = "Usually the runs are configured differently, or a checkpoint "
                                 "does not restore the scheduler or the optimizer.";
}

static void explain_state(const account *self) {
    self->finding->usual_cause = "Usually a resumed run does not load the optimizer's state_dict, "
                                 "or the optimizer is made anew.";
    for (int side = 0; side < 2; side++)
        if (!self->readings[side] || self->readings[side]->squares == 0) {
            rk_finding_say(self->finding,
                           "the optimizer's state is lost in the %s run: it begins this step "
                           "with no %s, which the %s run has",
                           rk_side_name(side), self->finding->tensor.text, rk_side_name(!side));
            return;
        }
    say_distance(self);
    rk_finding_say(self->finding, " as this step begins");
    self->finding->usual_cause = "Usually a checkpoint restores the state of another step, or "
                                 "gives it to the parameters in another order.";
}

static void explain_update(const account *self) {
    say_distance(self);
    rk_finding_say(self->finding, " after this step, though all else in the step agrees");
    self->finding->usual_cause =
        "Usually the optimizers have other rules or other groups of parameters, or the program "
        "changes this tensor itself, as by loading a checkpoint.";
}

static bool has_rows_in_another_order(const rk_run_pair *pair, int step) {
    if (pair->traces[0].world_size != pair->traces[1].world_size)
        return false;
    for (int place = 0; place < pair->places.list.count; place++) {
        const rk_reading *a = rk_pair_reading(pair, 0, step, place);
        const rk_reading *b = rk_pair_reading(pair, 1, step, place);
        if (pair->places.list.items[place].kind == RK_PLACE_INPUT && a && b &&
            a->layout == b->layout &&
            rk_sketch_distance(a->ordered, b->ordered, 1) >
                rk_pair_resolution(pair) * sqrt(a->squares))
            return true;
    }
    return false;
}

void rk_explain_parting(const rk_run_pair *pair, const rk_parting *parting, bool is_unrepeatable,
                        rk_finding *finding) {
    static void (*const explainers[RK_PLACE_KINDS])(const account *) = {
        [RK_PLACE_WEIGHT] = explain_weight,     [RK_PLACE_INPUT] = explain_input,
        [RK_PLACE_OUTPUT] = explain_output,     [RK_PLACE_BACKWARD] = explain_gradient,
        [RK_PLACE_GRADIENT] = explain_gradient, [RK_PLACE_NORM] = explain_gradient,
        [RK_PLACE_SETTING] = explain_number,    [RK_PLACE_STATE] = explain_state,
        [RK_PLACE_COUNTER] = explain_number,    [RK_PLACE_UPDATED] = explain_update};
    const rk_place *place = &pair->places.list.items[parting->place];
    int step = parting->step + parting->is_after_step;
    account self = {pair, parting,
                    .readings = {rk_pair_reading(pair, 0, step, parting->place),
                                 rk_pair_reading(pair, 1, step, parting->place)},
                    .subject = rk_place_label(place), .finding = finding};
    *finding = (rk_finding){.kind = RK_REFERENCE_DIVERGENCE,
                            .step = rk_step_number(pair, parting->step),
                            .tensor = place->name,
                            .error = parting->difference.error,
                            .tolerance = parting->difference.tolerance};
    explainers[parting->is_after_step ? RK_PLACE_UPDATED : place->kind](&self);
    if (place->kind > RK_PLACE_INPUT && has_rows_in_another_order(pair, parting->step))
        rk_finding_say(finding, "; the inputs have the same rows, in another order");

    bool is_drawn = place->kind <= RK_PLACE_INPUT ||
                    (place->kind == RK_PLACE_OUTPUT && have_drawn_apart(&self));
    if (is_unrepeatable) {
        rk_finding_say(finding, "; the %s command does not even repeat itself",
                       rk_side_name(pair->measured));
        finding->usual_cause = "Usually a generator has no seed: PyTorch's, NumPy's or Python's.";
    } else if (is_drawn && !parting->is_after_step && pair->traces[!pair->measured].is_unseeded &&
               !pair->traces[pair->measured].is_unseeded) {
        rk_finding_say(finding, "; the %s command gives PyTorch no seed",
                       rk_side_name(!pair->measured));
    }
}

static rk_label steps_label(const rk_run_pair *pair, int begin, int end) {
    return end - begin == 1 ? rk_label_of("step %d", rk_step_number(pair, begin))
                            : rk_label_of("steps %d to %d", rk_step_number(pair, begin),
                                          rk_step_number(pair, end - 1));
}

void rk_explain_agreement(const rk_run_pair *pair, const rk_parting *parting, int noisy_runs,
                          char *text, size_t size) {
    int resumed = pair->starts[0] > 0;
    if (rk_step_number(pair, 0) > 0)
        rk_text_append(text, size,
                       "The %s run starts at step %d of the %s, whose numbers are used. ",
                       rk_side_name(resumed), rk_step_number(pair, 0), rk_side_name(!resumed));
    if (pair->begin > 0)
        rk_text_append(text, size, "In %s, the weights and the inputs are identical. ",
                       steps_label(pair, 0, pair->begin).text);
    const int *compared = parting->compared;
    int end = parting->step < 0 ? pair->end : parting->step;
    if (end > pair->begin)
        rk_text_append(
            text, size,
            "The runs agree in %s: in %s, %s, %s, %s and the optimizer's %s. The worst error there "
            "is %.0f%% of its tolerance. ",
            steps_label(pair, pair->begin, end).text,
            rk_count_label(compared[RK_PLACE_INPUT], "input").text,
            rk_count_label(compared[RK_PLACE_OUTPUT], "output").text,
            rk_count_label(compared[RK_PLACE_BACKWARD] + compared[RK_PLACE_GRADIENT], "gradient")
                .text,
            rk_count_label(compared[RK_PLACE_WEIGHT], "weight").text,
            compared[RK_PLACE_STATE] ? "settings and state" : "settings",
            100 * parting->worst_ratio);
    if (parting->step >= 0 && parting->blurred_from >= 0)
        rk_text_append(text, size, "From step %d, rounding noise may hide an error of %.2g%%. ",
                       rk_step_number(pair, parting->blurred_from), 100 * rk_pair_resolution(pair));
    int identical = parting->step < 0 ? rk_identical_steps(pair) : 0;
    if (identical > pair->end)
        rk_text_append(text, size, "In %s, the weights and the inputs are identical. ",
                       steps_label(pair, pair->end, identical).text);
    if (noisy_runs > 0)
        rk_text_append(text, size,
                       "Tolerances come from %s of the %s command under rounding noise.",
                       rk_count_label(noisy_runs, "run").text, rk_side_name(pair->measured));
    else
        rk_text_append(text, size, "Tolerances are a few rounding units.");
}
