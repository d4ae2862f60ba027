#include "harness/pytorch/compare/compare.h"

#include "harness/pytorch/compare/alignment.h"
#include "harness/pytorch/compare/explanation.h"
#include "harness/pytorch/compare/plot.h"
#include "harness/pytorch/compare/traced_run.h"

// A difference must stand against this many noisy runs that reach its step.
enum { NOISY_RUNS = 4 };

// A window that is moved begins this many steps before the first whose weights or inputs differ.
enum { LEAD_IN = 2 };

typedef struct {
    const rk_command_job *job;
    const rk_compared_command *commands;
    rk_run_pair pair;
    rk_run_ending endings[2];
    int steps[2]; // that each command took
    rk_parting parting;
    int reaches[2 * NOISY_RUNS]; // the pair's step at which each noisy run ended
    int noisy_runs;
    int unrepeated_from; // a step of the pair, or -1
} comparison;

static int least(int a, int b) {
    return a < b ? a : b;
}

static rk_status run_side(comparison *self, int side, rk_trace_request request, int first,
                          rk_trace *trace, rk_run_ending *ending, rk_error *error) {
    request.job = *self->job;
    request.command = &self->commands[side];
    request.job.outputs =
        rk_path_of("%s/%s%s", self->job->outputs.text, rk_side_name(side),
                   request.noise ? rk_label_of("-noise-%d", request.noise).text : "");
    rk_trace_close(trace);
    *trace = (rk_trace){&self->pair.places, request.command->world_size, .first = first};
    rk_status status = rk_trace_run(&request, trace, ending, error);
    if (status == RK_UNSUPPORTED) {
        rk_error cause = *error;
        return rk_error_set(error, RK_SYSTEM,
                            "the runs cannot be confined, so add --allow-unconfined if it does no "
                            "harm to run each command several times (%s)",
                            cause.message);
    }
    return status == RK_INVALID ? rk_error_prefix(error, "the %s command", rk_side_name(side))
                                : status;
}

static rk_status run_exactly(comparison *self, int side, int first, rk_error *error) {
    rk_trace *trace = &self->pair.traces[side];
    rk_run_ending *ending = &self->endings[side];
    rk_trace_request request = {.steps = RK_MOST_TRACED_STEPS};
    if (run_side(self, side, request, first, trace, ending, error) != RK_OK)
        return error->status;
    self->steps[side] = rk_trace_steps(trace);
    if (self->steps[side] > first || (first == 0 && ending->failure.kind != RK_NO_FINDING))
        return RK_OK;
    if (first > 0)
        return rk_error_set(error, RK_INVALID, "the %s command took fewer steps when it ran again",
                            rk_side_name(side));
    return rk_error_set(error, RK_INVALID, "the %s command took no step: %s", rk_side_name(side),
                        ending->pytorch.text[0] ? "it never called an optimizer's step"
                                                : "the probe saw no PyTorch job in it");
}

static int window_end(const rk_run_pair *pair) {
    return least(rk_window_end(&pair->traces[0]) - pair->starts[0],
                 rk_window_end(&pair->traces[1]) - pair->starts[1]);
}

// A long run has readings of only its first steps. If the runs are aligned or begin to differ near
// the end of those or later, they are run again for the steps that matter.
static rk_status place_windows(comparison *self, rk_error *error) {
    rk_run_pair *pair = &self->pair;
    int common = rk_common_steps(pair);
    int identical = rk_identical_steps(pair);
    if (identical < common && identical > LEAD_IN &&
        window_end(pair) < least(common, 2 * identical))
        pair->begin = identical - LEAD_IN;
    for (int side = 0; side < 2; side++) {
        const rk_trace *trace = &pair->traces[side];
        int first = pair->starts[side] + pair->begin;
        if (rk_window_end(trace) < least(pair->starts[side] + common, 2 * first) &&
            run_exactly(self, side, first, error) != RK_OK)
            return error->status;
    }
    pair->end = window_end(pair);
    return RK_OK;
}

// The run with the coarser rounding. Of a resumed run and an unbroken one, the resumed one has had
// less time to drift; but only the other can show how far rounding moves the starting weights.
static int side_to_measure(const comparison *self) {
    const rk_run_pair *pair = &self->pair;
    int resumed = pair->starts[0] > 0;
    bool differs_at_start = self->parting.step == 0 && !self->parting.is_after_step &&
                            pair->places.list.items[self->parting.place].kind == RK_PLACE_WEIGHT;
    if (pair->traces[0].has_half != pair->traces[1].has_half)
        return pair->traces[1].has_half;
    return rk_step_number(pair, 0) > 0 && differs_at_start ? !resumed : resumed;
}

// One run settles what noise can hardly reach, and shows whether the command repeats itself.
static bool needs_noise(const comparison *self) {
    const rk_parting *parting = &self->parting;
    if (parting->step < 0 || (self->unrepeated_from >= 0 && self->unrepeated_from <= parting->step))
        return false;
    int runs = 0;
    for (int i = 0; i < self->noisy_runs; i++)
        runs += self->reaches[i] > parting->step + parting->is_after_step;
    rk_place_kind kind = self->pair.places.list.items[parting->place].kind;
    bool is_plain = kind == RK_PLACE_INPUT || kind == RK_PLACE_SETTING ||
                    (kind == RK_PLACE_WEIGHT && !parting->is_after_step && parting->step == 0) ||
                    parting->difference.error >= parting->difference.scale * 0.99;
    return runs < (is_plain && rk_ratio_of(&parting->difference) > 1000 ? 1 : NOISY_RUNS) &&
           self->noisy_runs < RK_LENGTH(self->reaches);
}

static rk_status run_under_noise(comparison *self, int reach, rk_error *error) {
    rk_run_pair *pair = &self->pair;
    int start = pair->starts[pair->measured];
    rk_trace noisy = {0};
    rk_run_ending ending;
    rk_trace_request request = {.steps = start + reach, .noise = self->noisy_runs + 1};
    if (pair->begin > 0) // up to there the runs are identical, so no rounding has parted them
        request.noise_from = start + pair->begin;
    rk_status status =
        run_side(self, pair->measured, request, start + pair->begin, &noisy, &ending, error);
    int reached = self->reaches[self->noisy_runs++] = rk_window_end(&noisy) - start;
    if (status == RK_OK && reached <= self->parting.step)
        status =
            rk_error_set(error, RK_INVALID,
                         "the runs differ in step %d, but whether by more than rounding is "
                         "unknown, since under noise the %s command ended before it%s%s",
                         rk_step_number(pair, self->parting.step), rk_side_name(pair->measured),
                         ending.failure.message[0] ? ": " : "", ending.failure.message);
    if (status == RK_OK)
        self->unrepeated_from = rk_take_drifts(pair, &noisy);
    rk_trace_close(&noisy);
    return status;
}

// The noisy runs are short for as long as the first difference stands.
static rk_status find_parting(comparison *self, rk_error *error) {
    if (!rk_find_parting(&self->pair, &self->parting))
        return rk_error_no_memory(error);
    self->pair.measured = self->parting.step < 0 ? 0 : side_to_measure(self);
    int first_step = self->parting.step;
    while (needs_noise(self)) {
        int reach =
            self->parting.step == first_step ? first_step + RK_STEPS_FROM_PARTING : INT32_MAX;
        if (run_under_noise(self, least(reach, self->pair.end), error) != RK_OK)
            return error->status;
        if (!rk_find_parting(&self->pair, &self->parting))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

#define LEAVE_OUT(gaps, ...) rk_leave_out(gaps, RK_CHECK_REFERENCE, __VA_ARGS__)

static void note_gaps(const comparison *self, rk_gaps *gaps) {
    const rk_run_pair *pair = &self->pair;
    const rk_parting *parting = &self->parting;
    int common = rk_common_steps(pair);
    if (pair->end < common && rk_identical_steps(pair) < common)
        LEAVE_OUT(gaps, "there is no room for the steps from %d on",
                  rk_step_number(pair, pair->end));
    for (int side = 0; side < 2; side++) {
        if (self->steps[side] == RK_MOST_TRACED_STEPS)
            LEAVE_OUT(gaps, "a run is ended after %d steps", RK_MOST_TRACED_STEPS);
        if (self->steps[side] - pair->starts[side] > common)
            LEAVE_OUT(gaps, "only the %s run has the steps from %d on", rk_side_name(side),
                      rk_step_number(pair, common));
        if (self->endings[side].could_not_write)
            LEAVE_OUT(gaps, "the %s run ended where it may not write", rk_side_name(side));
        if (pair->traces[side].is_cut)
            LEAVE_OUT(gaps, "only the first 2,048 weights and outputs of a rank are compared");
    }
    if (parting->blurred_from >= 0)
        LEAVE_OUT(gaps,
                  "from step %d, rounding noise may hide an error of %.2g%% in most gradients",
                  rk_step_number(pair, parting->blurred_from), 100 * rk_pair_resolution(pair));
    if (parting->blind_from >= 0)
        LEAVE_OUT(gaps, "from step %d, it may hide one of 50%%",
                  rk_step_number(pair, parting->blind_from));
    if (parting->unmatched >= 0)
        LEAVE_OUT(gaps, "what only one run shows, such as %s",
                  rk_place_label(&pair->places.list.items[parting->unmatched]).text);
    if (parting->excused >= 0)
        LEAVE_OUT(gaps, "what differs without changing a weight, such as %s",
                  rk_place_label(&pair->places.list.items[parting->excused]).text);
}

// False if neither has failed.
static bool report_failure(const comparison *self, rk_finding *finding) {
    for (int side = 0; side < 2; side++) {
        const rk_run_ending *ending = &self->endings[side];
        if (ending->failure.kind == RK_NO_FINDING || (ending->could_not_write && self->steps[side]))
            continue;
        *finding = ending->failure;
        finding->message[0] = '\0';
        rk_finding_say(finding, "the %s command did not finish: %s", rk_side_name(side),
                       ending->failure.message);
        return true;
    }
    return false;
}

static rk_status conclude(const comparison *self, rk_finding *finding, rk_command_facts *facts,
                          rk_error *error) {
    const rk_run_pair *pair = &self->pair;
    const rk_parting *parting = &self->parting;
    if (parting->step >= 0)
        rk_explain_parting(pair, parting,
                           self->unrepeated_from >= 0 && self->unrepeated_from <= parting->step,
                           finding);
    bool is_quiet = parting->step < 0 && !report_failure(self, finding);
    if (is_quiet && parting->compared[RK_PLACE_WEIGHT] == 0)
        return rk_error_set(error, RK_INVALID,
                            "the runs show no weight under the same name, so nothing was compared");
    if (is_quiet && parting->blind_from == pair->begin)
        return rk_error_set(error, RK_INVALID,
                            "rounding noise moves the gradients so far that it would hide any "
                            "difference, or the %s command draws random numbers without a seed",
                            rk_side_name(pair->measured));
    rk_gaps gaps = {0};
    note_gaps(self, &gaps);
    facts->coverage = (rk_job_coverage){
        .is_known = true, .applied = RK_CHECK_REFERENCE, .partial = rk_partial_checks(&gaps)};
    rk_describe_gaps(&gaps, facts->coverage.gaps, sizeof facts->coverage.gaps);
    char summary[2048] = "";
    rk_explain_agreement(pair, parting, self->noisy_runs, summary, sizeof summary);
    for (int side = 0; parting->step >= 0 && side < 2; side++)
        if (self->endings[side].failure.kind != RK_NO_FINDING)
            rk_text_append(summary, sizeof summary, " The %s command did not finish: %s",
                           rk_side_name(side), self->endings[side].failure.message);
    facts->comparison = rk_plot_of(pair, parting, self->commands, summary);
    return facts->comparison ? RK_OK : rk_error_no_memory(error);
}

static rk_status compare(comparison *self, rk_finding *finding, rk_command_facts *facts,
                         rk_error *error) {
    for (int side = 0; side < 2; side++) {
        if (run_exactly(self, side, 0, error) != RK_OK)
            return error->status;
        facts->pytorch = self->endings[0].pytorch;
        if (self->steps[side] == 0 && report_failure(self, finding))
            return RK_OK;
    }
    if (!rk_align(&self->pair))
        return rk_error_no_memory(error);
    if (place_windows(self, error) != RK_OK || find_parting(self, error) != RK_OK)
        return error->status;
    return conclude(self, finding, facts, error);
}

rk_status rk_compare_commands(const rk_command_job *job, const rk_compared_command commands[2],
                              rk_job_log *log, rk_command_facts *facts, rk_error *error) {
    if (rk_job_log_open(log, job->world_size, error) != RK_OK)
        return error->status;
    for (int rank = 0; rank < log->world_size; rank++)
        log->ranks[rank].has_exited = true;
    comparison self = {job, commands, .unrepeated_from = -1};
    rk_status status = compare(&self, &log->alarms->finding, facts, error);
    rk_run_pair_close(&self.pair);
    return status;
}
