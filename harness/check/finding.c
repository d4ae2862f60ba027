#include "harness/check/finding.h"

#include <string.h>

const char *rk_finding_kind_name(rk_finding_kind kind) {
    static const char *const names[] = {
        [RK_NO_FINDING] = "nothing",
        [RK_CRASH] = "crash",
        [RK_RACE] = "race",
        [RK_COLLECTIVE_MISMATCH] = "collective-mismatch",
        [RK_ERROR] = "error",
        [RK_DEADLOCK] = "deadlock",
        [RK_TIMEOUT] = "timeout",
        [RK_REPLICA_DIVERGENCE] = "replica-divergence",
        [RK_REFERENCE_DIVERGENCE] = "reference-divergence",
        [RK_LEAK] = "leak",
    };
    return names[kind];
}

bool rk_finding_claim(rk_finding *finding, rk_finding_kind kind, int step) {
    bool comes_first = finding->kind == RK_NO_FINDING || step < finding->step ||
                       (step == finding->step && kind < finding->kind);
    if (comes_first)
        *finding = (rk_finding){.kind = kind, .step = step};
    return comes_first;
}

void rk_finding_add_rank(rk_finding *finding, int rank) {
    bool repeats = finding->rank_count > 0 && finding->ranks[finding->rank_count - 1] == rank;
    if (!repeats && finding->rank_count < RK_MAX_RANKS)
        finding->ranks[finding->rank_count++] = rank;
}

void rk_finding_add_location(rk_finding *finding, const char *location) {
    for (int i = 0; i < finding->location_count; i++)
        if (strcmp(finding->locations[i].text, location) == 0)
            return;
    if (location[0] && finding->location_count < RK_MAX_LOCATIONS)
        finding->locations[finding->location_count++] = rk_label_of("%s", location);
}

rk_label rk_ranks_label(const int *ranks, int count) {
    enum { ROOM = 60 };
    rk_label label = rk_label_of(count == 1 ? "rank " : "ranks ");
    for (int first = 0, last = 0; first < count; first = ++last) {
        if (strlen(label.text) > ROOM) {
            rk_text_append(label.text, sizeof label.text, " and %d more", count - first);
            break;
        }
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        rk_text_append(label.text, sizeof label.text, "%s%d", first ? "," : "", ranks[first]);
        if (last > first)
            rk_text_append(label.text, sizeof label.text, "%s%d", last > first + 1 ? "-" : ",",
                           ranks[last]);
    }
    return label;
}
