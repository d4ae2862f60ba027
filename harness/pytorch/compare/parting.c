#include "harness/pytorch/compare/parting.h"

#include <math.h>
#include <stdlib.h>

static rk_place_kind kind_at(const rk_run_pair *pair, int place) {
    return pair->places.list.items[place].kind;
}

static bool differs(const rk_difference *difference) {
    return difference->is_compared && rk_ratio_of(difference) > 1;
}

static int order_at(const rk_run_pair *pair, int step, int place) {
    const rk_reading *reading = rk_pair_reading(pair, 0, step, place);
    return (reading ? reading : rk_pair_reading(pair, 1, step, place))->order;
}

// `best` may be -1.
static int earlier_of(const rk_run_pair *pair, int step, int best, int place) {
    if (best < 0 || kind_at(pair, place) != kind_at(pair, best))
        return best < 0 || kind_at(pair, place) < kind_at(pair, best) ? place : best;
    return order_at(pair, step, place) < order_at(pair, step, best) ? place : best;
}

// A weight that differs in the next step, and that the optimizer did not show; or -1.
static int weight_after(const rk_run_pair *pair, int step, const rk_difference *now,
                        const rk_difference *next) {
    int first = -1;
    for (int place = 0; place < pair->places.list.count; place++) {
        if (kind_at(pair, place) != RK_PLACE_WEIGHT || !differs(&next[place]))
            continue;
        const char *name = pair->places.list.items[place].name.text;
        int updated = rk_place_number(&pair->places, RK_PLACE_UPDATED, name);
        if (updated < 0 || !now[updated].is_compared)
            first = earlier_of(pair, step + 1, first, place);
    }
    return first;
}

static bool parts_in(const rk_run_pair *pair, int step, const rk_difference *now,
                     const rk_difference *next, rk_parting *parting) {
    int first = -1;
    bool is_decided = false;
    for (int place = 0; place < pair->places.list.count; place++)
        if (differs(&now[place])) {
            first = earlier_of(pair, step, first, place);
            is_decided = is_decided || now[place].is_decisive;
        }
    int later = step + 1 < pair->end ? weight_after(pair, step, now, next) : -1;
    if (!is_decided && later < 0) {
        parting->excused = parting->excused < 0 ? first : parting->excused;
        return false;
    }
    parting->step = step;
    parting->is_after_step = first < 0;
    parting->place = first < 0 ? later : first;
    parting->difference = first < 0 ? next[later] : now[first];
    return true;
}

static void take_stock(const rk_run_pair *pair, int step, const rk_difference *now,
                       rk_parting *parting) {
    int compared[RK_PLACE_KINDS] = {0};
    int gradients = 0;
    int blurred = 0;
    int blind = 0;
    for (int place = 0; place < pair->places.list.count; place++) {
        rk_place_kind kind = kind_at(pair, place);
        const rk_difference *own = &now[place];
        if (!own->is_compared && kind <= RK_PLACE_OUTPUT && parting->unmatched < 0 &&
            (rk_pair_reading(pair, 0, step, place) || rk_pair_reading(pair, 1, step, place)))
            parting->unmatched = place;
        if (!own->is_compared || differs(own))
            continue;
        compared[kind]++;
        parting->worst_ratio = fmax(parting->worst_ratio, rk_ratio_of(own));
        if ((kind == RK_PLACE_BACKWARD || kind == RK_PLACE_GRADIENT) && own->scale > 0) {
            gradients++;
            blurred += own->tolerance > rk_pair_resolution(pair) * own->scale;
            blind += own->tolerance > own->scale / 2;
        }
    }
    for (int kind = 0; kind < RK_PLACE_KINDS; kind++)
        if (compared[kind] > parting->compared[kind])
            parting->compared[kind] = compared[kind];
    if (parting->blurred_from < 0 && 2 * blurred > gradients)
        parting->blurred_from = step;
    if (parting->blind_from < 0 && 2 * blind > gradients)
        parting->blind_from = step;
}

bool rk_find_parting(const rk_run_pair *pair, rk_parting *parting) {
    *parting = (rk_parting){.step = -1,
                            .place = -1,
                            .blurred_from = -1,
                            .blind_from = -1,
                            .unmatched = -1,
                            .excused = -1};
    size_t count = pair->places.list.count;
    rk_difference *both = calloc(2 * count + 1, sizeof *both);
    if (!both)
        return false;
    rk_differences_in(pair, pair->begin, both + pair->begin % 2 * count);
    for (int step = pair->begin; step < pair->end; step++) {
        const rk_difference *now = both + step % 2 * count;
        rk_difference *next = both + (step + 1) % 2 * count;
        rk_differences_in(pair, step + 1, next);
        if (parts_in(pair, step, now, next, parting))
            break;
        take_stock(pair, step, now, parting);
    }
    free(both);
    return true;
}
