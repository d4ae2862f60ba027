#include "harness/pytorch/reference/loss_scale.h"

#include <math.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/reference/samples.h"

static bool is_near(double value, double wanted) {
    return fabs(value - wanted) <= 2e-3 * fabs(wanted);
}

// What is left of autograd's gradient before any clipping: after unscaling, and division by hand.
static double share_that_is_kept(const rk_extra_run *alone, int step) {
    json_t *kept = rk_samples_of(alone, 0, step, RK_UNCLIPPED);
    double overlap = 0;
    double square = 0;
    const char *name = NULL;
    json_t *hex = NULL;
    json_object_foreach(kept ? kept : rk_samples_of(alone, 0, step, RK_GRADIENT), name, hex) {
        const json_t *raw = json_object_get(rk_samples_of(alone, 0, step, RK_RAW), name);
        overlap += rk_dot(hex, raw);
        square += rk_dot(raw, raw);
    }
    return overlap / square;
}

// A step's losses that are means.
typedef struct {
    int count;
    double heaviest;    // weight in the backward pass
    double weighed_sum; // of their values
    bool are_entropies; // which, unlike a squared error, nobody halves by convention
} means;

static means means_in(const json_t *facts) {
    const json_t *list = json_object_get(facts, "means");
    means all = {.count = (int)json_array_size(list), .are_entropies = true};
    for (int i = 0; i < all.count; i++) {
        const json_t *mean = json_array_get(list, i);
        const char *name = json_string_value(json_array_get(mean, 0));
        double weight = json_number_value(json_array_get(mean, 1));
        all.heaviest = fmax(all.heaviest, weight);
        all.weighed_sum += weight * json_number_value(json_array_get(mean, 2));
        all.are_entropies = all.are_entropies && name &&
                            (strcmp(name, "cross_entropy") == 0 || strcmp(name, "nll_loss") == 0);
    }
    return all;
}

void rk_check_loss_scale(const rk_extra_run *alone, rk_alarms *alarms) {
    const json_t *facts = rk_observed_steps(alone) > 0 ? rk_facts_of(alone, 0, 0) : NULL;
    int microbatches = (int)json_array_size(json_object_get(facts, "loaded"));
    means losses = means_in(facts);
    if (microbatches < 2 || losses.count < microbatches)
        return;
    double total = microbatches * losses.heaviest * share_that_is_kept(alone, 0);
    bool is_added = is_near(total, microbatches);
    bool is_divided_twice = is_near(total, 1.0 / microbatches) && losses.are_entropies &&
                            losses.count == microbatches &&
                            is_near(losses.weighed_sum, rk_number_in(facts, "total_loss"));
    rk_finding *warning = is_added || is_divided_twice ? rk_warn(alarms, RK_LOSS_SCALE, 0) : NULL;
    if (!warning)
        return;
    rk_finding_say(
        warning,
        "the mean losses of a step's %d microbatches are %s, so the gradient is %d times "
        "too %s",
        microbatches, is_added ? "added and not averaged" : "divided by their number twice",
        microbatches, is_added ? "large" : "small");
    warning->usual_cause =
        is_added ? "This usually means that neither the script nor its framework divides the loss "
                   "by the steps of accumulation."
                 : "This usually means that both the script and its framework divide the loss by "
                   "the steps of accumulation, or that zero_grad is called between microbatches.";
}

void rk_warn_of_class_weights(rk_alarms *alarms, int step, double share) {
    rk_finding *warning = rk_warn(alarms, RK_LOSS_SCALE, step);
    if (!warning)
        return;
    rk_finding_say(warning,
                   "the loss is a mean with class weights, and a gradient is %.3g%% off that of "
                   "the whole batch",
                   100 * share);
    warning->usual_cause = "This usually means that each rank divides by the class weights of its "
                           "own rows, and not by those of all ranks.";
}
