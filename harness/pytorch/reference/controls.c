#include "harness/pytorch/reference/controls.h"

#include <math.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/reference/samples.h"

#define UNEXPLAINED_SHARE 0.02

typedef struct {
    double smallest, others;
} weights;

typedef struct {
    json_t *all, *smallest, *others;
} gradients;

// By least squares. Where the two are parallel, any pair fits, and this takes equal weights.
static weights fit(gradients raw) {
    double ss = 0;
    double so = 0;
    double oo = 0;
    double sa = 0;
    double oa = 0;
    const char *name = NULL;
    json_t *all = NULL;
    json_object_foreach(raw.all, name, all) {
        const json_t *smallest = json_object_get(raw.smallest, name);
        const json_t *others = json_object_get(raw.others, name);
        ss += rk_dot(smallest, smallest);
        so += rk_dot(smallest, others);
        oo += rk_dot(others, others);
        sa += rk_dot(smallest, all);
        oa += rk_dot(others, all);
    }
    double determinant = ss * oo - so * so;
    if (determinant <= 1e-9 * ss * oo)
        return (weights){(sa + oa) / (ss + 2 * so + oo), (sa + oa) / (ss + 2 * so + oo)};
    return (weights){(sa * oo - oa * so) / determinant, (oa * ss - sa * so) / determinant};
}

// A parameter that a part of the batch never reaches, such as an expert, has no gradient there.
static bool explains(gradients raw, weights by, double share) {
    double rounding = rk_rounding_of(rk_largest_among(raw.all));
    const char *name = NULL;
    json_t *all = NULL;
    json_object_foreach(raw.all, name, all) {
        const json_t *smallest = json_object_get(raw.smallest, name);
        double residual = rk_residual(all, smallest ? by.smallest : 0, smallest ? smallest : all,
                                      by.others, json_object_get(raw.others, name));
        if (residual > fmax(share * rk_largest_in(all), rounding))
            return false;
    }
    return true;
}

static json_t *raw_in(const rk_extra_run *run, int step) {
    return rk_observed_steps(run) > step ? rk_samples_of(run, 0, step, RK_RAW) : NULL;
}

rk_loss_form rk_loss_form_in(rk_controls controls, int step, double error) {
    gradients raw = {raw_in(controls.all, step), raw_in(controls.smallest, step),
                     raw_in(controls.others, step)};
    if (!raw.all || !raw.smallest || !raw.others ||
        rk_integer_in(rk_facts_of(controls.smallest, 0, step), "regrouped") < 2)
        return RK_LOSS_UNKNOWN;
    double share = fmax(RK_CLOSE_AGREEMENT, UNEXPLAINED_SHARE * fmin(error, 1));
    weights by = fit(raw);
    if (explains(raw, (weights){by.smallest, 1 - by.smallest}, share))
        return RK_LOSS_IS_MEAN;
    return explains(raw, (weights){1, 1}, share) ? RK_LOSS_IS_SUM : RK_LOSS_COUPLES_ROWS;
}
