#include "harness/run/run_matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/run/database.h"
#include "harness/run/result.h"
#include "harness/run/run_facts.h"
#include "harness/timeline/chrome_trace.h"
#include "reports/escape.h"
#include "reports/packages.h"
#include "reports/store/write.h"
#include "runtime/base/clock.h"

// With the pool's tick of 20 ms, this leaves the commit time to end within 100 ms.
#define BATCH_SECONDS 0.05

enum { MOST_TRACED_CELLS = 1000 };

typedef struct {
    rk_recording *recording;
    rk_platform *platforms; // one a plan
    int at;                 // the plan that is running
    rk_store store;
    rk_run_key key;
    rk_trace_file trace;
    RK_ARRAY(rk_cell) cells;     // ended, and not yet committed
    RK_ARRAY(rk_result) results; // of those cells
    double oldest_ended_at;
    rk_runners *runners;
    bool has_pytorch; // among the run's facts
} recording_state;

static rk_status commit(recording_state *state, rk_error *error) {
    rk_recording *recording = state->recording;
    const rk_plan *plan = &recording->matrix->plans.items[state->at];
    bool stored =
        !recording->database || state->results.count == 0 ||
        rk_store_add_results(&state->store, state->key, state->results.items, state->results.count);
    for (int i = 0; i < state->results.count; i++) {
        if (stored)
            rk_tally_add(&recording->tally, &state->results.items[i]);
        if (stored && recording->announce)
            recording->announce(recording->user, plan, state->cells.items[i],
                                &state->results.items[i]);
        rk_release_result(&state->results.items[i]);
    }
    state->cells.count = state->results.count = 0;
    fflush(stdout);
    return stored ? RK_OK : rk_store_problem(&state->store, error);
}

static rk_status commit_if_due(void *user, bool is_idle, rk_error *error) {
    recording_state *state = user;
    bool due =
        state->results.count > 0 && (is_idle || rk_now() - state->oldest_ended_at >= BATCH_SECONDS);
    return due ? commit(state, error) : RK_OK;
}

static void trace_cell(recording_state *state, const rk_result *result, const rk_evidence *evidence,
                       const rk_outcome *outcome) {
    char title[512] = "";
    rk_text_append(title, sizeof title, "%s %s %s %s/%s seed %" PRId64, result->case_name,
                   result->variant, result->topology, result->backend, result->device,
                   result->seed);
    rk_trace_file_add(&state->trace, title, rk_examined_job(evidence, &outcome->examination),
                      &outcome->examination.finding,
                      rk_platform_is_elsewhere(&state->platforms[state->at]));
}

static bool note_packages(recording_state *state, rk_cell cell, const rk_outcome *outcome) {
    const rk_case *subject = cell.pairing->subject;
    char *text = state->recording->database && outcome->command.packages
                     ? rk_packages_text(outcome->command.packages)
                     : NULL;
    rk_packages_fact_name name =
        rk_name_packages_fact(subject->name, rk_stored_variant(subject, cell.variant));
    bool is_stored = !text || rk_store_add_fact(&state->store, state->key, name.text, text);
    free(text);
    return is_stored;
}

// Only a command that has run can tell its version. A pinned one is not the run's.
static bool note_pytorch(recording_state *state, rk_cell cell, const rk_outcome *outcome) {
    const rk_case_command *command = cell.pairing->subject->command;
    if (!state->recording->database || state->has_pytorch || !outcome->command.pytorch.text[0] ||
        (!command->is_on_installed && rk_has_own_pytorch(&command->pins, cell.variant)))
        return true;
    state->has_pytorch = true;
    return rk_store_add_fact(&state->store, state->key, "pytorch", outcome->command.pytorch.text);
}

static rk_status on_cell(void *user, const rk_cell_run *run, rk_error *error) {
    recording_state *state = user;
    const rk_recording *recording = state->recording;
    const rk_platform *platform = &state->platforms[state->at];
    rk_cell cell = run->cell;
    const rk_evidence *evidence = &run->evidence;
    rk_outcome outcome;
    rk_judge_run(run, recording->settings.fails_on_skip, &outcome);
    if (outcome.command.left_running.text[0]) {
        fprintf(stderr,
                "rankle: warning: killed what %s left running: ", cell.pairing->subject->name);
        rk_write_text(stderr, RK_FOR_TERMINAL, outcome.command.left_running.text);
        fputc('\n', stderr);
    }
    if (recording->inspect)
        recording->inspect(recording->user, cell, evidence, &outcome);
    if (!note_pytorch(state, cell, &outcome) || !note_packages(state, cell, &outcome))
        return rk_store_problem(&state->store, error);
    if (state->results.count == 0)
        state->oldest_ended_at = rk_now();
    rk_result result;
    if (!rk_make_result(&result, run, platform->backend, platform->device, &outcome) ||
        !RK_PUSH(&state->cells, cell) || !RK_PUSH(&state->results, result)) {
        rk_release_result(&result);
        return rk_error_no_memory(error);
    }
    trace_cell(state, &result, evidence, &outcome);
    return commit_if_due(state, false, error);
}

// In a matrix of several platforms, an option goes to those that it is for.
static rk_platform_choice choice_for(const rk_run_settings *settings, const rk_plan *plan,
                                     bool is_alone) {
    rk_platform_choice choice = settings->runner.platform;
    choice.backend = plan->backend;
    choice.device = plan->device;
    if (!is_alone && strcmp(plan->device, "cpu") == 0) {
        choice.gpus = NULL;
        choice.may_share_gpus = false;
    }
    if (!is_alone && strcmp(plan->backend, "sim") == 0)
        choice.placement = (rk_placement){0};
    return choice;
}

// Only once the database exists can another name for it be told.
static rk_status open_store(recording_state *state, rk_error *error) {
    const char *trace = state->recording->settings.trace;
    if (!rk_store_open(&state->store, state->recording->database, RK_STORE_WRITE))
        return rk_store_problem(&state->store, error);
    if (trace && rk_is_same_file(trace, state->recording->database))
        return rk_error_set(error, RK_INVALID, "cannot write %s: it is the database", trace);
    return RK_OK;
}

static rk_status begin_run(recording_state *state, rk_error *error) {
    rk_recording *recording = state->recording;
    const rk_matrix *matrix = recording->matrix;
    char *command = rk_shell_line(recording->settings.command_line);
    rk_environment environment;
    rk_describe_environment(&environment, state->platforms, matrix->plans.count,
                            recording->settings.runner.workers);
    RK_ARRAY(rk_case_note) cases = {0};
    bool has_room = command;
    RK_EACH(plan, matrix->plans)
        RK_EACH(pairing, plan->pairings) {
            const rk_case *subject = pairing->subject;
            if (pairing == plan->pairings.items || subject != pairing[-1].subject)
                has_room =
                    has_room &&
                    RK_PUSH(&cases, (rk_case_note){subject->name, subject->family, subject->source,
                                                   subject->summary, rk_case_replay(subject)});
        }
    rk_run_header header = {
        .command = command,
        .commit = environment.commit,
        .host = environment.host.text,
        .matrix = matrix->digest.text,
        .planned_cells = matrix->cells,
        .shard = matrix->shard.number,
        .shard_count = matrix->shard.count,
        .timeout = recording->settings.runner.timeout,
        .facts = environment.facts,
        .fact_count = environment.fact_count,
        .cases = cases.items,
        .case_count = cases.count,
        .label = recording->settings.label,
        .is_rerun = recording->settings.is_rerun,
    };
    bool begun = has_room && rk_store_begin_run(&state->store, &header, &state->key);
    free(cases.items);
    free(command);
    recording->run_id = begun ? state->key.run_id : 0;
    return begun      ? RK_OK
           : has_room ? rk_store_problem(&state->store, error)
                      : rk_error_no_memory(error);
}

static rk_status run_plan(recording_state *state, rk_error *error) {
    rk_launch launch = {
        .plan = &state->recording->matrix->plans.items[state->at],
        .platform = state->platforms[state->at],
        .settings = state->recording->settings.runner,
        .on_cell = on_cell,
        .tick = commit_if_due,
        .user = state,
    };
    rk_status status = rk_run_plan(state->runners, &launch, error);
    return commit(state, error) == RK_OK ? status : error->status;
}

static rk_status run(recording_state *state, rk_error *error) {
    rk_recording *recording = state->recording;
    rk_matrix *matrix = recording->matrix;
    for (int i = 0; i < matrix->plans.count; i++) {
        rk_plan *plan = &matrix->plans.items[i];
        rk_runner_settings settings = recording->settings.runner;
        settings.platform = choice_for(&recording->settings, plan, matrix->plans.count == 1);
        if (rk_prepare_plan(state->runners, &settings, plan, &state->platforms[i], error) != RK_OK)
            return error->status;
        recording->used_stand_ins |= state->platforms[i].inventory.first.stands_in;
    }
    if (recording->used_stand_ins)
        rk_warn_of_stand_ins();
    if ((recording->database && open_store(state, error) != RK_OK) ||
        rk_trace_file_open(&state->trace, recording->settings.trace, error) != RK_OK ||
        (recording->database && begin_run(state, error) != RK_OK))
        return error->status;
    for (; state->at < matrix->plans.count; state->at++)
        if (run_plan(state, error) != RK_OK)
            return error->status;
    if (recording->database && !rk_store_finish_run(&state->store, state->key))
        return rk_store_problem(&state->store, error);
    return RK_OK;
}

rk_status rk_record_run(rk_recording *recording, rk_error *error) {
    const char *trace = recording->settings.trace;
    if (trace && recording->matrix->samples > MOST_TRACED_CELLS)
        return rk_error_set(error, RK_INVALID,
                            "--trace takes at most %d cells, and these are %" PRId64
                            "; choose fewer",
                            MOST_TRACED_CELLS, recording->matrix->samples);
    rk_runners own_runners = {0};
    recording_state state = {.recording = recording,
                             .runners = recording->runners ? recording->runners : &own_runners,
                             .platforms =
                                 calloc(recording->matrix->plans.count + 1, sizeof(rk_platform))};
    rk_status status = state.platforms ? run(&state, error) : rk_error_no_memory(error);
    status = rk_trace_file_close(&state.trace, status, error);
    rk_runners_close(&own_runners);
    rk_store_close(&state.store);
    free(state.platforms);
    free(state.cells.items);
    free(state.results.items);
    return status;
}

rk_invocation rk_invocation_of(const rk_run_settings *settings, const rk_plan *plan) {
    rk_platform_choice choice = choice_for(settings, plan, false);
    return (rk_invocation){
        .program = settings->command_line[0],
        .timeout = settings->runner.timeout,
        .backend = choice.backend,
        .device = choice.device,
        .gpus = choice.gpus,
        .shares_gpus = choice.may_share_gpus,
        .hostfile = choice.placement.hostfile,
        .mpirun_arguments = choice.placement.arguments,
        .mpirun_argument_count = choice.placement.argument_count,
    };
}
