#include "harness/cli/recording.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/launch/environment.h"
#include "runtime/base/clock.h"

#define DEFAULT_TIMEOUT 30.0
// With the pool's tick of 20 ms, this leaves the commit time to end within 100 ms.
#define BATCH_SECONDS 0.05

typedef struct {
    rk_recording *recording;
    rk_platform platform;
    rk_store store;
    RK_ARRAY(rk_cell) cells;     // ended, and not yet committed
    RK_ARRAY(rk_result) results; // of those cells; each owns its finding and its reason
    double oldest_ended_at;
} recording_state;

static json_t *finding_json(const rk_finding *finding) {
    if (finding->kind == RK_NO_FINDING)
        return NULL;
    json_t *ranks = json_array();
    for (int i = 0; i < finding->rank_count; i++)
        json_array_append_new(ranks, json_integer(finding->ranks[i]));
    json_t *object =
        json_pack("{s:s, s:o, s:o, s:i}", "kind", rk_finding_kind_name(finding->kind), "message",
                  rk_json_text(finding->message), "ranks", ranks, "step", finding->step);
    if (finding->tensor.text[0])
        json_object_set_new(object, "tensor", rk_json_text(finding->tensor.text));
    if (finding->error > 0) {
        json_object_set_new(object, "error",
                            isfinite(finding->error) ? json_real(finding->error) : json_null());
        json_object_set_new(object, "tolerance", json_real(finding->tolerance));
    }
    if (finding->group[0]) {
        json_object_set_new(object, "group", rk_json_text(finding->group));
        json_object_set_new(object, "sequence", json_integer(finding->sequence));
    }
    if (finding->location_count > 0)
        json_object_set_new(object, "locations", json_array());
    for (int i = 0; i < finding->location_count; i++)
        json_array_append_new(json_object_get(object, "locations"),
                              rk_json_text(finding->locations[i].text));
    return object;
}

static void release_result(rk_result *result) {
    json_decref(result->finding);
    free((char *)result->reason);
}

static rk_status store_problem(const recording_state *state, rk_error *error) {
    return rk_error_set(error, RK_INVALID, "%s", state->store.problem);
}

static rk_status commit(recording_state *state, rk_error *error) {
    rk_recording *recording = state->recording;
    bool stored = !recording->database || state->results.count == 0 ||
                  rk_store_add_results(&state->store, recording->run_id, state->results.items,
                                       state->results.count);
    for (int i = 0; i < state->results.count; i++) {
        if (stored)
            rk_tally_add(&recording->tally, &state->results.items[i]);
        if (stored && recording->announce)
            recording->announce(recording->user, state->cells.items[i], &state->results.items[i]);
        release_result(&state->results.items[i]);
    }
    state->cells.count = state->results.count = 0;
    fflush(stdout);
    return stored ? RK_OK : store_problem(state, error);
}

static rk_status commit_if_due(void *user, rk_error *error) {
    recording_state *state = user;
    bool due = state->results.count > 0 && rk_now() - state->oldest_ended_at >= BATCH_SECONDS;
    return due ? commit(state, error) : RK_OK;
}

static rk_status on_cell(void *user, rk_cell cell, const rk_evidence *evidence,
                         const rk_outcome *outcome, rk_error *error) {
    recording_state *state = user;
    if (state->recording->inspect)
        state->recording->inspect(state->recording->user, cell, evidence, outcome);
    rk_finding_kind expected = rk_documented_finding(cell);
    bool passed = outcome->verdict == RK_VERDICT_PASS;
    rk_result result = {
        .case_name = cell.pairing->subject->name,
        .variant = rk_variant_name(cell.variant),
        .topology = cell.pairing->topology_text,
        .backend = state->platform.backend,
        .device = state->platform.device,
        .seed = cell.seed,
        .verdict = rk_verdict_name(outcome->verdict),
        .expected = expected == RK_NO_FINDING ? NULL : rk_finding_kind_name(expected),
        .finding = finding_json(&outcome->examination.finding),
        .reason = passed ? NULL : strdup(outcome->reason),
        .seconds = outcome->seconds,
        .has_costs = outcome->cost.known,
        .compute_seconds = outcome->cost.compute_seconds,
        .communication_seconds = outcome->cost.communication_seconds,
        .bytes_moved = outcome->cost.bytes,
        .unchecked = outcome->examination.unchecked,
    };
    if (state->results.count == 0)
        state->oldest_ended_at = rk_now();
    if ((passed || result.reason) && RK_PUSH(&state->cells, cell) &&
        RK_PUSH(&state->results, result))
        return commit_if_due(state, error);
    release_result(&result);
    return rk_error_no_memory(error);
}

static bool begin_run(recording_state *state) {
    rk_recording *recording = state->recording;
    char command[4096] = "";
    for (char **word = recording->options->arguments; *word; word++)
        rk_text_append(command, sizeof command, "%s%s", command[0] ? " " : "", *word);
    rk_environment environment;
    rk_describe_environment(&environment, &state->platform);
    rk_run_header header = {
        .command = command,
        .commit = environment.commit,
        .host = environment.host.text,
        .facts = environment.facts,
        .fact_count = environment.fact_count,
        .planned_cells = rk_plan_size(recording->plan),
    };
    return rk_store_open(&state->store, recording->database) &&
           rk_store_begin_run(&state->store, &header, &recording->run_id);
}

static int choose_workers(const rk_recording *recording, const rk_platform *platform) {
    rk_plan_demand demand = rk_plan_demand_of(recording->plan);
    int workers = rk_platform_workers(platform, recording->workers, demand.ranks, demand.devices);
    if (workers < recording->workers)
        fprintf(stderr, "rankle: warning: running %s at once, not %d, so that no two share a GPU\n",
                rk_count_label(workers, "cell").text, recording->workers);
    return workers;
}

static rk_status run(recording_state *state, rk_error *error) {
    rk_recording *recording = state->recording;
    const rk_options *options = recording->options;
    if (rk_platform_of(options, rk_plan_demand_of(recording->plan).ranks, &state->platform,
                       error) != RK_OK)
        return error->status;
    recording->device = state->platform.device;
    RK_EACH(pairing, recording->plan->pairings)
        pairing->unfit = rk_platform_refusal(&state->platform, rk_world_size(&pairing->topology),
                                             pairing->topology.dev);
    if (recording->database && !begin_run(state))
        return store_problem(state, error);
    rk_launch launch = {
        .plan = recording->plan,
        .platform = state->platform,
        .workers = choose_workers(recording, &state->platform),
        .timeout = options->timeout > 0 ? options->timeout : DEFAULT_TIMEOUT,
        .on_cell = on_cell,
        .tick = commit_if_due,
        .user = state,
    };
    rk_status status = rk_launch_plan(&launch, error);
    if (commit(state, error) != RK_OK)
        return error->status;
    if (status == RK_OK && recording->database &&
        !rk_store_finish_run(&state->store, recording->run_id))
        return store_problem(state, error);
    return status;
}

rk_status rk_record_run(rk_recording *recording, rk_error *error) {
    recording_state state = {.recording = recording};
    rk_status status = run(&state, error);
    rk_store_close(&state.store);
    free(state.cells.items);
    free(state.results.items);
    return status;
}

rk_invocation rk_invocation_of(const rk_options *options) {
    return (rk_invocation){
        .program = options->arguments[0],
        .timeout = options->timeout,
        .backend = options->backend,
        .device = options->device,
        .gpus = options->gpus,
        .hostfile = options->hostfile,
        .mpirun_arguments = options->mpirun_arguments.items,
        .mpirun_argument_count = options->mpirun_arguments.count,
    };
}

rk_exit_code rk_exit_code_of(const rk_tally *tally) {
    if (tally->failed || tally->errors)
        return RK_EXIT_FAILED;
    return tally->passed ? RK_EXIT_AS_EXPECTED : RK_EXIT_UNAVAILABLE;
}
