#include "harness/plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_keys.h"
#include "harness/plan/topology_text.h"
#include "runtime/train/failures/keys.h"

void rk_plan_close(rk_plan *plan) {
    RK_EACH(pairing, plan->pairings) {
        free(pairing->topology_text);
        free(pairing->unfit);
    }
    free(plan->pairings.items);
    free(plan->keys.items);
    free(plan->seed_ranges.items);
}

bool rk_plan_has_commands(const rk_plan *plan) {
    return plan->pairings.count > 0 && plan->pairings.items[0].subject->command;
}

// A linked case lists one first.
const char *rk_showing_topology(const rk_case *subject) {
    for (int i = 0; subject->command && i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        rk_topology topology;
        rk_error ignored;
        if (rk_parse_topology(subject->topologies[i], &topology, &ignored) == RK_OK &&
            topology.dp >= subject->command->shows_from)
            return subject->topologies[i];
    }
    return subject->topologies[0];
}

static rk_prediction predict_command(const rk_case_command *command, const rk_topology *topology) {
    if (strcmp(rk_format_topology(topology).text, rk_label_of("dp=%d", topology->dp).text) != 0)
        return rk_skip("a command lays out its own ranks, so its topology is a world size: dp=N");
    if (topology->dp > RK_MAX_COMMAND_WORLD)
        return rk_skip("a command runs on at most 64 ranks");
    if (command->launched_world && topology->dp != command->launched_world)
        return rk_skip("the command starts its own ranks, and makes a world of another size");
    if (command->is_on_installed && topology->dp < command->shows_from)
        return rk_skip("the bug does not show on so few ranks");
    return rk_shows_if(command->faulty && topology->dp >= command->shows_from);
}

// The skip for the first key that the topology uses and the case does not cover, or NULL.
static const char *uncovered(const rk_case *subject, const rk_topology *topology, bool fixed_runs) {
    for (int i = 0; i < rk_topology_key_count; i++) {
        const rk_topology_key *key = &rk_topology_keys[i];
        if (key->coverage.bit & ~subject->covers && key->coverage.fixed_runs == fixed_runs &&
            rk_key_value(key, topology) != rk_key_default(key))
            return key->coverage.skip;
    }
    return NULL;
}

static rk_prediction predict(const rk_case *subject, const rk_topology *topology) {
    if (subject->command)
        return predict_command(subject->command, topology);
    const char *skip = uncovered(subject, topology, false);
    if (skip)
        return rk_skip(skip);
    rk_prediction prediction = subject->predict(topology);
    if (topology->restart && !(subject->covers & RK_KEY_RESTART)) {
        rk_topology restarted = rk_restarted_topology(topology);
        rk_prediction later = subject->predict(&restarted);
        if (later.skip && !later.fixed_runs)
            return later;
    }
    skip = uncovered(subject, topology, true);
    return skip && !prediction.skip ? rk_cannot_tell(skip) : prediction;
}

rk_prediction rk_predict(const rk_case *subject, const rk_topology *topology) {
    rk_topology with_batch = *topology;
    if (with_batch.batch == 0)
        with_batch.batch = subject->batch;
    return predict(subject, &with_batch);
}

static rk_topology_text format_for(const rk_case *subject, rk_topology topology) {
    if (topology.batch == subject->batch)
        topology.batch = 0;
    return rk_format_topology(&topology);
}

bool rk_is_same_topology(const rk_case *subject, const rk_topology *a, const rk_topology *b) {
    return strcmp(format_for(subject, *a).text, format_for(subject, *b).text) == 0;
}

static bool is_listed(const rk_case *subject, const rk_topology *topology) {
    for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && subject->topologies[i]; i++) {
        rk_topology listed;
        rk_error ignored;
        if (rk_parse_topology(subject->topologies[i], &listed, &ignored) == RK_OK &&
            rk_is_same_topology(subject, &listed, topology))
            return true;
    }
    return false;
}

// The pairing's index, or -1 after a failure.
static int pair(rk_plan *plan, const rk_case *subject, const rk_topology *topology,
                rk_error *error) {
    rk_topology_text canonical = format_for(subject, *topology);
    uint64_t key =
        rk_rng_for(rk_rng_for(0, subject->name ? subject->name : "").key, canonical.text).key;
    for (int i = plan->keys.count - 1; i >= 0; i--)
        if (plan->keys.items[i] == key)
            return i;
    if (plan->pairings.count == RK_MAX_PAIRINGS) {
        rk_error_set(error, RK_INVALID, "a run has at most %d pairs of case and topology",
                     RK_MAX_PAIRINGS);
        return -1;
    }
    rk_pairing pairing = {
        .subject = subject, .topology = *topology, .is_listed = is_listed(subject, topology)};
    if (pairing.topology.batch == 0)
        pairing.topology.batch = subject->batch;
    pairing.prediction = predict(subject, &pairing.topology);
    pairing.topology_text = strdup(canonical.text);
    if (pairing.topology_text && RK_PUSH(&plan->keys, key) && RK_PUSH(&plan->pairings, pairing))
        return plan->pairings.count - 1;
    free(pairing.topology_text);
    rk_error_no_memory(error);
    return -1;
}

rk_status rk_plan_add(rk_plan *plan, const rk_case *subject, const rk_topology *topology,
                      rk_variant variant, rk_seeds seeds, rk_error *error) {
    int pairing = pair(plan, subject, topology, error);
    if (pairing < 0)
        return error->status;
    return RK_PUSH(&plan->seed_ranges, (rk_seed_range){pairing, variant, seeds, 0})
               ? RK_OK
               : rk_error_no_memory(error);
}

static int in_running_order(const void *left, const void *right) {
    const rk_seed_range *a = left;
    const rk_seed_range *b = right;
    if (a->pairing != b->pairing)
        return RK_COMPARE(a->pairing, b->pairing);
    return a->variant != b->variant ? RK_COMPARE(a->variant, b->variant)
                                    : RK_COMPARE(a->seeds.first, b->seeds.first);
}

static int64_t end_of(const rk_seed_range *range) {
    return range->seeds.first + range->seeds.count;
}

static void join_seed_ranges(rk_plan *plan) {
    rk_seed_range *items = plan->seed_ranges.items;
    int kept = 0;
    if (plan->seed_ranges.count > 1)
        qsort(items, plan->seed_ranges.count, sizeof *items, in_running_order);
    RK_EACH(next, plan->seed_ranges) {
        rk_seed_range *last = kept ? &items[kept - 1] : NULL;
        if (!last || last->pairing != next->pairing || last->variant != next->variant ||
            end_of(last) < next->seeds.first)
            items[kept++] = *next;
        else if (end_of(next) > end_of(last))
            last->seeds.count = end_of(next) - last->seeds.first;
    }
    plan->seed_ranges.count = kept;
}

void rk_plan_seal(rk_plan *plan, int64_t first_position, rk_shard shard, int repeats) {
    join_seed_ranges(plan);
    plan->first_position = first_position;
    plan->shard = shard;
    plan->repeats = repeats;
    RK_EACH(range, plan->seed_ranges) {
        range->position = plan->cells;
        plan->cells += range->seeds.count;
    }
}

const char *rk_reason_to_skip(rk_cell cell) {
    const rk_prediction *prediction = &cell.pairing->prediction;
    return prediction->fixed_runs && cell.variant == RK_FIXED ? NULL : prediction->skip;
}

rk_plan_demand rk_plan_demand_of(const rk_plan *plan) {
    rk_plan_demand most = {1, 1};
    RK_EACH(pairing, plan->pairings) {
        if (pairing->unfit || rk_reason_to_skip((rk_cell){.pairing = pairing, .variant = RK_FIXED}))
            continue;
        int ranks = rk_most_ranks(&pairing->topology);
        if (ranks > most.ranks)
            most.ranks = ranks;
        if (ranks * pairing->topology.dev > most.devices)
            most.devices = ranks * pairing->topology.dev;
    }
    return most;
}

static int64_t own_cells(const rk_plan *plan) {
    return rk_shard_size(plan->shard, plan->first_position + plan->cells) -
           rk_shard_size(plan->shard, plan->first_position);
}

int64_t rk_plan_size(const rk_plan *plan) {
    return own_cells(plan) * plan->repeats;
}

static int holds_position(const void *position, const void *item) {
    const rk_seed_range *range = item;
    int64_t offset = *(const int64_t *)position - range->position;
    return offset < 0 ? -1 : offset >= range->seeds.count;
}

rk_cell rk_plan_cell(const rk_plan *plan, int64_t index) {
    int64_t in_shard = rk_shard_size(plan->shard, plan->first_position) + index % own_cells(plan);
    int64_t position = rk_shard_position(plan->shard, in_shard) - plan->first_position;
    const rk_seed_range *range =
        bsearch(&position, plan->seed_ranges.items, plan->seed_ranges.count, sizeof(rk_seed_range),
                holds_position);
    return (rk_cell){
        .pairing = &plan->pairings.items[range->pairing],
        .variant = range->variant,
        .seed = range->seeds.first + position - range->position,
        .sample = (int)(index / own_cells(plan)) + 1,
    };
}
