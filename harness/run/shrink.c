#include "harness/run/shrink.h"

#include <string.h>

#include "harness/case/command_case.h"
#include "harness/plan/shrink_candidates.h"
#include "harness/plan/topology_text.h"
#include "harness/run/cell_choice.h"

typedef struct {
    const rk_search *search;
    rk_search_step *step;
} step_state;

static bool has_text(const rk_finding *finding, const char *text) {
    return !text || strstr(finding->message, text);
}

static void inspect(void *user, rk_cell cell, const rk_evidence *evidence,
                    const rk_outcome *outcome) {
    (void)evidence;
    const rk_search *search = ((step_state *)user)->search;
    rk_search_step *step = ((step_state *)user)->step;
    const rk_finding *finding = &outcome->examination.finding;
    const rk_finding *warning =
        rk_warning_of_kind(&outcome->warnings, rk_case_warning(search->subject));
    if (warning && finding->kind == RK_NO_FINDING && search->subject->finding == RK_NO_FINDING)
        finding = warning;
    step->topology = rk_label_of("%s", cell.pairing->topology_text);
    if (finding->kind == RK_NO_FINDING) {
        // Without a finding, a failed cell has run only if something was compared.
        step->has_run = step->has_run || outcome->verdict == RK_VERDICT_PASS ||
                        (outcome->verdict == RK_VERDICT_FAIL &&
                         (outcome->examination.compared > 0 || search->subject->command));
        rk_text_copy(step->reason, sizeof step->reason, outcome->reason);
        return;
    }
    step->has_run = true;
    bool shows = (search->kind == RK_NO_FINDING || finding->kind == search->kind) &&
                 has_text(finding, search->mentions);
    if (step->kind != RK_NO_FINDING &&
        (shows == step->shows ? cell.seed > step->seed : step->shows))
        return;
    step->kind = finding->kind;
    step->seed = cell.seed;
    step->shows = shows;
    step->has_mention = has_text(finding, search->subject->mentions);
}

static void announce(void *user, const rk_plan *plan, rk_cell cell, const rk_result *result) {
    const step_state *state = user;
    if (state->search->on_cell)
        state->search->on_cell(state->search->user, plan, result,
                               state->step->shows && state->step->seed == cell.seed);
}

rk_status rk_try_topology(const rk_search *search, const rk_topology *topology,
                          rk_search_step *step, rk_error *error) {
    *step = (rk_search_step){0};
    const rk_platform_choice *platform = &search->settings.runner.platform;
    const rk_topology_text text = rk_format_topology(topology);
    rk_variant variant = rk_has_faulty_variant(search->subject) ? RK_FAULTY : RK_FIXED;
    rk_selection selection = {
        .subject = search->subject,
        .variants = {(const char *[]){rk_variant_name(variant)}, 1, 0},
        .backends = RK_WORDS_OF(platform->backend),
        .devices = RK_WORDS_OF(platform->device),
        .topologies = {(const char *[]){text.text}, 1, 0},
        .seeds = {&(rk_seeds){search->first_seed, search->seeds ? search->seeds : 1}, 1, 0},
    };
    rk_matrix matrix = {0};
    rk_recording recording = {.settings = search->settings,
                              .matrix = &matrix,
                              .inspect = inspect,
                              .announce = announce,
                              .user = &(step_state){search, step}};
    rk_status status =
        rk_matrix_add(&matrix, &(rk_catalogue){0}, &selection, &(rk_cell_filter){0}, error);
    if (status == RK_OK) {
        rk_matrix_seal(&matrix, RK_WHOLE, 1);
        status = rk_record_run(&recording, error);
    }
    rk_matrix_close(&matrix);
    if (status == RK_OK && search->on_step)
        search->on_step(search->user, step);
    return status;
}

rk_status rk_shrink(const rk_search *search, rk_topology *topology, rk_error *error) {
    *error = (rk_error){0};
    rk_candidates candidates = {0};
    rk_topology candidate = *topology;
    if (!candidate.batch) // it has the case's, and a smaller one may need fewer ranks
        candidate.batch = search->subject->batch;
    rk_candidates_start(&candidates, &candidate);
    rk_search_step step = {0};
    while (!step.shows && rk_next_candidate(&candidates, &candidate, error) &&
           !rk_is_same_topology(search->subject, &candidate, topology) &&
           rk_try_topology(search, &candidate, &step, error) == RK_OK)
        if (step.shows)
            *topology = candidate;
    rk_candidates_close(&candidates);
    return error->status;
}
