#include "harness/check/difference.h"

#include <math.h>

// An error that is barely over the tolerance fits some factor near 1, whatever its cause.
#define CLEAR_OF_TOLERANCE 4

// A tolerance, as a share of the largest element.
#define FINE 1e-3

int64_t rk_row_count(const rk_tensor_event *about) {
    return about->shape.axes > 0 ? about->shape.extent[0] : 1;
}

static int64_t row_size(const rk_tensor_pair *pair) {
    return rk_shape_count(pair->seen->about->shape) / rk_row_count(pair->seen->about);
}

typedef struct {
    double seen, other;
} elements;

static elements elements_at(const rk_tensor_pair *pair, int64_t index) {
    return (elements){
        rk_dtype_load(pair->seen->about->dtype, pair->seen->values, index),
        rk_dtype_load(pair->other->about->dtype, pair->other->values, pair->first + index)};
}

bool rk_row_differs(const rk_tensor_pair *pair, int64_t row) {
    for (int64_t size = row_size(pair), i = row * size; i < (row + 1) * size; i++) {
        elements at = elements_at(pair, i);
        bool is_same = at.seen == at.other || (isnan(at.seen) && isnan(at.other));
        if (!is_same && !(fabs(at.seen - at.other) <= pair->limit))
            return true;
    }
    return false;
}

typedef struct {
    double products, squares;          // sums of seen * other, and of other * other
    double seen, other, error, misfit; // the largest of each
    int64_t telling;                   // elements of the other that are clear of the tolerance
    bool is_finite, is_other_finite;
} sums;

// `misfit` is the error that remains once the other is multiplied by `factor`.
static sums sum_rows(const rk_tensor_pair *pair, bool only_differing, double factor) {
    sums total = {.is_finite = true, .is_other_finite = true};
    for (int64_t row = 0, size = row_size(pair); row < rk_row_count(pair->seen->about); row++) {
        if (only_differing && !rk_row_differs(pair, row))
            continue;
        for (int64_t i = row * size; i < (row + 1) * size; i++) {
            elements at = elements_at(pair, i);
            total.products += at.seen * at.other;
            total.squares += at.other * at.other;
            total.seen = fmax(total.seen, fabs(at.seen));
            total.other = fmax(total.other, fabs(at.other));
            total.error = fmax(total.error, fabs(at.seen - at.other));
            total.misfit = fmax(total.misfit, fabs(at.seen - factor * at.other));
            total.telling += fabs(at.other) > CLEAR_OF_TOLERANCE * pair->tolerance.limit;
            total.is_finite &= isfinite(at.seen) != 0;
            total.is_other_finite &= isfinite(at.other) != 0;
        }
    }
    return total;
}

// A few numbers can be in proportion by chance. So a factor must fit three, or two to a fine
// tolerance, or else all that there are.
static bool fit_factor(const rk_tensor_pair *pair, bool only_differing, rk_difference *found) {
    sums total = sum_rows(pair, only_differing, 1);
    double limit = pair->tolerance.limit;
    int64_t count = rk_shape_count(pair->other->about->shape);
    bool is_telling = limit > 0 && !pair->tolerance.too_wide &&
                      total.error >= CLEAR_OF_TOLERANCE * limit &&
                      (total.telling >= 3 || (total.telling == 2 && limit < FINE * total.other) ||
                       total.telling == count);
    double factor = total.products / total.squares;
    if (!isfinite(factor) ||
        (count > 1 &&
         !(is_telling && sum_rows(pair, only_differing, factor).misfit <= fabs(factor) * limit)))
        return false;
    *found = (rk_difference){.kind = RK_IS_SCALED,
                             .share = found->share,
                             .is_of_all = !only_differing,
                             .factor = factor,
                             .precision = is_telling ? limit / total.other : 0,
                             .number = count == 1 ? elements_at(pair, 0).other : 0};
    return true;
}

rk_difference rk_difference_of(const rk_tensor_pair *pair) {
    sums differing = sum_rows(pair, true, 1);
    sums all = sum_rows(pair, false, 1);
    double largest = fmax(pair->tolerance.largest, all.other);
    if (!differing.is_finite)
        return (rk_difference){.kind = RK_NOT_A_NUMBER};
    if (differing.seen == 0)
        return (rk_difference){.kind = RK_IS_ZERO, .is_of_all = all.seen == 0};
    if (largest == 0 && all.is_other_finite)
        return (rk_difference){.kind = RK_IS_NOT_ZERO};
    rk_difference found = {RK_OTHER_VALUES,
                           .share = all.is_other_finite ? differing.error / largest : INFINITY};
    if (!fit_factor(pair, false, &found))
        fit_factor(pair, true, &found);
    return found;
}
