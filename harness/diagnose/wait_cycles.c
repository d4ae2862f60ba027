// Kosaraju's search for strongly connected components, on the graph of ranks and waits. It meets
// each component after all those that it leads to.
#include "harness/diagnose/wait_cycles.h"

#include <stdlib.h>

#include "harness/check/wait_graph.h"

typedef struct {
    int next_edge; // of the backward search, plus one; 0 before it has come here
    int component; // its first node, plus one; 0 before the forward search has come here
    bool leads_to_cycle;
    int edges_in; // from within its component, while that is taken apart
} node;

// The ranks are the first nodes, and the waits follow.
typedef struct {
    rk_waits *waits;
    int world, count;
    node *nodes;
    int *order;               // [count] as the backward search leaves them
    int *stack;               // [count]
    int *queue;               // [count]
    rk_wait_node *successors; // [world]
} search;

static const rk_parties *edges_of(const search *s, int from, bool is_forward) {
    if (from < s->world)
        return is_forward ? &s->waits->of_rank[from].waiting_in
                          : &s->waits->of_rank[from].absent_from;
    const rk_blocked_call *wait = &s->waits->all.items[from - s->world];
    return is_forward ? &wait->absent : &wait->waiting;
}

// What a rank has queued behind its first may only be waiting its turn.
static bool is_first_work(const rk_rank_facts *facts, const rk_snapshot_entry *entry) {
    return entry == facts->head || (entry->batch && entry->batch == facts->head->batch);
}

// -1 for an edge that cannot be part of a new cycle.
static int other_end(const search *s, int from, const rk_party *edge) {
    const rk_rank_facts *facts = &s->waits->index->facts[edge->rank];
    if (facts->state != RK_WAITING || facts->distance > 0 || facts->mismatched ||
        (facts->suspicion && facts->suspicion != RK_FOR_CYCLE) ||
        !(edge->entry ? is_first_work(facts, edge->entry) : edge->is_certain))
        return -1;
    return from < s->world ? s->world + edge->wait : edge->rank;
}

static void order_backwards(search *s) {
    int ordered = 0;
    for (int start = 0; start < s->count; start++) {
        int depth = 0;
        if (s->nodes[start].next_edge == 0) {
            s->nodes[start].next_edge = 1;
            s->stack[depth++] = start;
        }
        while (depth > 0) {
            int at = s->stack[depth - 1];
            const rk_parties *edges = edges_of(s, at, false);
            int edge = s->nodes[at].next_edge++ - 1;
            int to = edge < edges->count ? other_end(s, at, &edges->items[edge]) : -1;
            if (edge >= edges->count) {
                s->order[ordered++] = s->stack[--depth];
            } else if (to >= 0 && s->nodes[to].next_edge == 0) {
                s->nodes[to].next_edge = 1;
                s->stack[depth++] = to;
            }
        }
    }
}

// Leaves the component's nodes on the stack, and counts them.
static int gather_component(search *s, int first, bool *leads_to_cycle) {
    int size = 0;
    s->stack[size++] = first;
    s->nodes[first].component = first + 1;
    for (int i = 0; i < size; i++)
        RK_EACH(edge, *edges_of(s, s->stack[i], true)) {
            int to = other_end(s, s->stack[i], edge);
            *leads_to_cycle |= to >= 0 && s->nodes[to].leads_to_cycle;
            if (to >= 0 && s->nodes[to].component == 0) {
                s->nodes[to].component = first + 1;
                s->stack[size++] = to;
            }
        }
    return size;
}

// -1 also for an edge that leaves the component.
static int end_within(const search *s, int from, const rk_party *edge) {
    int to = other_end(s, from, edge);
    return to >= 0 && s->nodes[to].component == s->nodes[from].component ? to : -1;
}

static const rk_party *first_edge_within(const search *s, int from) {
    const rk_party *edge = edges_of(s, from, true)->items;
    while (end_within(s, from, edge) < 0)
        edge++;
    return edge;
}

// Whether the component on the stack has no cycle without this node. Kahn's algorithm.
static bool is_in_every_cycle(search *s, int size, int removed) {
    for (int i = 0; i < size; i++) {
        int at = s->stack[i];
        s->nodes[at].edges_in = 0;
        RK_EACH(edge, *edges_of(s, at, false))
            s->nodes[at].edges_in += end_within(s, at, edge) >= 0;
    }
    int count = 0;
    s->queue[count++] = removed;
    for (int i = 0; i < count; i++)
        RK_EACH(edge, *edges_of(s, s->queue[i], true)) {
            int to = end_within(s, s->queue[i], edge);
            if (to >= 0 && to != removed && --s->nodes[to].edges_in == 0)
                s->queue[count++] = to;
        }
    return count == size;
}

static void say_wait(rk_finding *finding, const void *user, int rank) {
    const rk_snapshot_index *index = user;
    const rk_snapshot_entry *entry = index->facts[rank].in;
    rk_finding_say(finding, " in %s, ", rk_numbered_label(index->snapshot, entry).text);
    rk_say_entry(finding, index->snapshot, entry);
}

// If only one rank has strayed, every cycle passes through it. Where they also pass through others,
// an operation that most of its members never came to stands out. Otherwise nothing does.
static void suspect_strays(search *s, int size, int start) {
    enum { LONGEST_SEARCHED = 64 }; // each step costs a walk over the component
    rk_rank_facts *facts = s->waits->index->facts;
    int ranks = 0;
    int stray = start;
    int operations = 0;
    const rk_blocked_call *unattended = NULL;
    int rank = start;
    for (int step = 0; step == 0 || rank != start; step++, rank = s->successors[rank].waits_for) {
        const rk_blocked_call *wait = &s->waits->all.items[facts[rank].wait];
        if (step == LONGEST_SEARCHED)
            return;
        if (is_in_every_cycle(s, size, rank)) {
            ranks++;
            stray = rank;
        }
        if (wait->absent.count > wait->waiting.count &&
            is_in_every_cycle(s, size, s->world + facts[rank].wait)) {
            operations++;
            unattended = wait;
        }
    }
    if (ranks == 1)
        rk_suspect(&facts[stray], RK_FOR_CYCLE, facts[stray].in);
    else if (operations == 1)
        RK_EACH(party, unattended->waiting)
            rk_suspect(&facts[party->rank], RK_FOR_CYCLE, party->entry);
}

static void report_component(search *s, int size) {
    rk_snapshot_index *index = s->waits->index;
    rk_sort_ranks(s->stack, size);
    for (int i = 0; s->stack[i] < s->world; i++) {
        const rk_party *own = first_edge_within(s, s->stack[i]);
        index->facts[own->rank].in = own->entry;
        index->facts[own->rank].wait = own->wait;
        s->successors[own->rank].waits_for = first_edge_within(s, s->world + own->wait)->rank;
    }
    int start = rk_walk_to_cycle(s->successors, s->stack[0]);
    suspect_strays(s, size, start);
    rk_finding *finding = &index->diagnosis->finding;
    if (finding->kind != RK_NO_FINDING)
        return;
    rk_claim_at(finding, index->snapshot, RK_DEADLOCK, index->facts[start].in);
    rk_describe_cycle(finding, s->successors, start, say_wait, index);
}

bool rk_suspect_cycles(rk_waits *waits) {
    int world = waits->index->snapshot->ranks.count;
    int count = world + waits->all.count;
    search s = {.waits = waits,
                .world = world,
                .count = count,
                .nodes = calloc(count + 1, sizeof(node)),
                .order = calloc(count + 1, sizeof(int)),
                .stack = calloc(count + 1, sizeof(int)),
                .queue = calloc(count + 1, sizeof(int)),
                .successors = calloc(world + 1, sizeof(rk_wait_node))};
    bool sound = s.nodes && s.order && s.stack && s.queue && s.successors;
    if (sound)
        order_backwards(&s);
    for (int i = count - 1; sound && i >= 0; i--) {
        if (s.nodes[s.order[i]].component)
            continue;
        bool leads_to_cycle = false;
        int size = gather_component(&s, s.order[i], &leads_to_cycle);
        for (int j = 0; j < size; j++)
            s.nodes[s.stack[j]].leads_to_cycle = leads_to_cycle || size > 1;
        if (size > 1 && !leads_to_cycle)
            report_component(&s, size);
    }
    free(s.nodes);
    free(s.order);
    free(s.stack);
    free(s.queue);
    free(s.successors);
    return sound;
}
