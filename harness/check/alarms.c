#include "harness/check/alarms.h"

rk_finding *rk_warn(rk_alarms *alarms, rk_finding_kind kind, int step) {
    rk_finding *warning = &alarms->warnings[kind - RK_FIRST_WARNING];
    return rk_finding_claim(warning, kind, step) ? warning : NULL;
}

rk_finding *rk_find(rk_alarms *alarms, rk_finding_kind kind, int step) {
    return rk_finding_claim(&alarms->finding, kind, step) ? &alarms->finding : NULL;
}

rk_warnings rk_warnings_of(const rk_alarms *alarms, unsigned off) {
    rk_warnings sorted = {0};
    for (int i = 0; alarms && i < RK_WARNING_KINDS; i++) {
        const rk_finding *warning = &alarms->warnings[i];
        if (warning->kind == RK_NO_FINDING || (off & rk_warning_bit(warning->kind)))
            continue;
        int at = sorted.count++;
        for (; at > 0 && sorted.items[at - 1]->step > warning->step; at--)
            sorted.items[at] = sorted.items[at - 1];
        sorted.items[at] = warning;
    }
    return sorted;
}

const rk_finding *rk_warning_of_kind(const rk_warnings *warnings, rk_finding_kind kind) {
    for (int i = 0; i < warnings->count; i++)
        if (warnings->items[i]->kind == kind)
            return warnings->items[i];
    return NULL;
}
