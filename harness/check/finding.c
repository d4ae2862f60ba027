#include "harness/check/finding.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/array.h"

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
        [RK_SHARED_GROUP] = "shared-group",
        [RK_NCCL_ORDER] = "nccl-order",
        [RK_REPEATED_SAMPLES] = "repeated-samples",
        [RK_REPEATED_ORDER] = "repeated-order",
        [RK_EVALUATION_PADDING] = "evaluation-padding",
        [RK_COPY_DIVERGENCE] = "copy-divergence",
        [RK_UNTRAINED_PARAMETERS] = "untrained-parameters",
        [RK_ZERO_LEARNING_RATE] = "zero-learning-rate",
        [RK_NOT_FINITE] = "not-finite",
        [RK_LOSS_SCALE] = "loss-scale",
        [RK_DETACHED_GATHER] = "detached-gather",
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
    if (!repeats && finding->rank_count < RK_MAX_FINDING_RANKS)
        finding->ranks[finding->rank_count++] = rank;
}

void rk_finding_add_location(rk_finding *finding, const char *location) {
    for (int i = 0; i < finding->location_count; i++)
        if (strcmp(finding->locations[i].text, location) == 0)
            return;
    if (location[0] && finding->location_count < RK_MAX_LOCATIONS)
        finding->locations[finding->location_count++] = rk_label_of("%s", location);
}

static void write_open_run(const rk_rank_list *list, rk_label *runs) {
    rk_text_append(runs->text, sizeof runs->text, "%s%d", runs->text[0] ? "," : "", list->first);
    if (list->last > list->first)
        rk_text_append(runs->text, sizeof runs->text, "%s%d",
                       list->last > list->first + 1 ? "-" : ",", list->last);
}

void rk_rank_list_add(rk_rank_list *list, int rank) {
    enum { ROOM = 54 };
    bool is_first = list->count++ == 0;
    if (is_first || (!list->unnamed && rank != list->last + 1)) {
        if (!is_first)
            write_open_run(list, &list->runs);
        list->first = rank;
    }
    list->last = rank;
    list->unnamed += strlen(list->runs.text) > ROOM;
}

rk_label rk_rank_list_label(const rk_rank_list *list) {
    rk_label runs = list->runs;
    if (list->unnamed)
        rk_text_append(runs.text, sizeof runs.text, " and %d more", list->unnamed);
    else if (list->count)
        write_open_run(list, &runs);
    return rk_label_of("rank%s %s", list->count == 1 ? "" : "s", runs.text);
}

rk_label rk_ranks_label(const int *ranks, int count) {
    rk_rank_list list = {0};
    for (int i = 0; i < count; i++)
        rk_rank_list_add(&list, ranks[i]);
    return rk_rank_list_label(&list);
}

static int ascending(const void *left, const void *right) {
    return RK_COMPARE(*(const int *)left, *(const int *)right);
}

void rk_sort_ranks(int *ranks, int count) {
    qsort(ranks, count, sizeof *ranks, ascending);
}
