#include "harness/plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_text.h"

rk_plan rk_new_plan(int64_t seed) {
    return (rk_plan){
        .variants = {RK_FAULTY, RK_FIXED}, .variant_count = 2, .first_seed = seed, .seeds = 1};
}

void rk_plan_close(rk_plan *plan) {
    RK_EACH(pairing, plan->pairings)
        free(pairing->topology_text);
    free(plan->pairings.items);
}

static rk_prediction predict(const rk_case *subject, const rk_topology *topology) {
    if (topology->mem && !subject->predicts_memory)
        return rk_skip("the case makes no prediction under a memory budget");
    return subject->predict(topology);
}

static rk_topology_text format_for(const rk_case *subject, rk_topology topology) {
    if (topology.batch == subject->batch)
        topology.batch = 0;
    return rk_format_topology(&topology);
}

static bool is_listed(const rk_case *subject, const char *canonical) {
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        rk_topology listed;
        rk_error ignored;
        if (rk_parse_topology(subject->topologies[i], &listed, &ignored) == RK_OK &&
            strcmp(format_for(subject, listed).text, canonical) == 0)
            return true;
    }
    return false;
}

static rk_status add_pairing(rk_plan *plan, const rk_case *subject, const char *text,
                             rk_error *error) {
    rk_pairing pairing = {.subject = subject};
    if (rk_parse_topology(text, &pairing.topology, error) != RK_OK)
        return error->status;
    rk_topology_text canonical = format_for(subject, pairing.topology);
    RK_EACH(known, plan->pairings)
        if (known->subject == subject && strcmp(known->topology_text, canonical.text) == 0)
            return RK_OK;
    if (pairing.topology.batch == 0)
        pairing.topology.batch = subject->batch;
    pairing.prediction = predict(subject, &pairing.topology);
    pairing.is_listed = is_listed(subject, canonical.text);
    pairing.topology_text = strdup(canonical.text);
    if (pairing.topology_text && RK_PUSH(&plan->pairings, pairing))
        return RK_OK;
    free(pairing.topology_text);
    return rk_error_no_memory(error);
}

rk_status rk_plan_add(rk_plan *plan, const rk_case *subject, const char *const *topologies,
                      int count, rk_error *error) {
    for (int i = 0; i < count; i++)
        if (add_pairing(plan, subject, topologies[i], error) != RK_OK)
            return error->status;
    for (int i = 0; count == 0 && i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++)
        if (add_pairing(plan, subject, subject->topologies[i], error) != RK_OK)
            return rk_error_prefix(error, "%s", rk_case_file(subject));
    return RK_OK;
}

const char *rk_reason_to_skip(rk_cell cell) {
    const rk_prediction *prediction = &cell.pairing->prediction;
    return prediction->fixed_runs && cell.variant == RK_FIXED ? NULL : prediction->skip;
}

rk_plan_demand rk_plan_demand_of(const rk_plan *plan) {
    rk_plan_demand most = {1, 1};
    RK_EACH(pairing, plan->pairings) {
        if (pairing->unfit.text[0] ||
            rk_reason_to_skip((rk_cell){.pairing = pairing, .variant = RK_FIXED}))
            continue;
        int ranks = rk_world_size(&pairing->topology);
        if (ranks > most.ranks)
            most.ranks = ranks;
        if (ranks * pairing->topology.dev > most.devices)
            most.devices = ranks * pairing->topology.dev;
    }
    return most;
}

int64_t rk_plan_size(const rk_plan *plan) {
    return (int64_t)plan->pairings.count * plan->variant_count * plan->seeds;
}

rk_cell rk_plan_cell(const rk_plan *plan, int64_t index) {
    return (rk_cell){
        .pairing = &plan->pairings.items[index / plan->seeds / plan->variant_count],
        .variant = plan->variants[index / plan->seeds % plan->variant_count],
        .seed = plan->first_seed + index % plan->seeds,
    };
}
