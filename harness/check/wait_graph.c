#include "harness/check/wait_graph.h"

int rk_walk_to_cycle(rk_wait_node *graph, int start) {
    int rank = start;
    for (; rank != RK_NOBODY && !graph[rank].reached_from; rank = graph[rank].waits_for)
        graph[rank].reached_from = start + 1;
    return rank != RK_NOBODY && graph[rank].reached_from == start + 1 ? rank : RK_NOBODY;
}

enum { MOST_NAMED = 4 };

bool rk_describe_wait(rk_finding *finding, int position, int rank, int next) {
    rk_finding_add_rank(finding, rank);
    if (position < MOST_NAMED)
        rk_finding_say(finding, "%srank %d waits for rank %d", position ? "; " : "", rank, next);
    return position < MOST_NAMED;
}

void rk_close_cycle(rk_finding *finding, int length) {
    finding->is_cycle = true;
    if (length > MOST_NAMED)
        rk_finding_say(finding, "; and %d more close the circle", length - MOST_NAMED);
}

void rk_describe_cycle(rk_finding *finding, const rk_wait_node *graph, int start,
                       rk_say_wait *say_wait, const void *user) {
    int length = 0;
    for (int rank = start; length == 0 || rank != start; rank = graph[rank].waits_for, length++)
        if (rk_describe_wait(finding, length, rank, graph[rank].waits_for))
            say_wait(finding, user, rank);
    rk_close_cycle(finding, length);
}
