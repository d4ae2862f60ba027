#include "harness/check/alarms.h"

rk_finding *rk_warn(rk_alarms *alarms, rk_finding_kind kind, int step) {
    rk_finding *warning = &alarms->warnings[kind - RK_FIRST_WARNING];
    return rk_finding_claim(warning, kind, step) ? warning : NULL;
}

rk_finding *rk_find(rk_alarms *alarms, rk_finding_kind kind, int step) {
    return rk_finding_claim(&alarms->finding, kind, step) ? &alarms->finding : NULL;
}
