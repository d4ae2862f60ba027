#include "harness/pytorch/reference/reference.h"

#include <math.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/reference/controls.h"
#include "harness/pytorch/reference/divergence.h"
#include "harness/pytorch/reference/loss_scale.h"

enum { NOISY_RUNS = 4, FEWEST_STEPS = 2 };

// So far beyond the tolerance that two noisy runs measured, two more would change nothing.
#define HOPELESS_RATIO 30
// So far off, it is hardly rounding, so the controls come before the noisy runs.
#define GROSS_SHARE 1e-2
// That the steps of an extra run may take, however short the job.
#define SECONDS_TO_SPARE 5.0

typedef struct {
    rk_command_job job;
    rk_job_log *log;
    rk_gaps *gaps;
    rk_extra_request request; // of the run on one rank
    rk_extra_run ranks, alone, noisy[NOISY_RUNS], controls[3];
    rk_paired_runs pair;
    int noisy_count;
    int steps;                       // that it is fair to compare
    int controlled_step;             // in which the controls have cleared a difference; or -1
    char limit[2 * RK_MESSAGE_SIZE]; // why no more steps are; or empty
} trial;

static void RK_PRINTF(3, 4) stop_before(trial *self, int step, const char *format, ...) {
    if (step >= self->steps)
        return;
    self->steps = step;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->limit, sizeof self->limit, format, arguments);
    va_end(arguments);
}

// The steps before a failure still count, as when a job cannot save.
static void stop_with(trial *self, const rk_extra_run *run, const char *where) {
    rk_job_record record;
    rk_finding trouble = {0};
    rk_error ignored;
    if (rk_job_log_to_record(&run->log, &record, &ignored) == RK_OK)
        rk_check_exits(&record, &trouble);
    rk_record_close(&record);
    rk_add_gaps(self->gaps, RK_CHECK_REFERENCE, &run->log.gaps, NULL);
    bool was_refused = run->log.could_not_write && strstr(trouble.message, "ermission");
    if (!(rk_applied_checks(self->gaps) & RK_CHECK_REFERENCE))
        stop_before(self, 0, "%s", "");
    else if (trouble.kind != RK_NO_FINDING)
        stop_before(self, rk_observed_steps(run), "the command fails %s%s (%s)", where,
                    was_refused ? ", where Landlock lets it write nothing" : "", trouble.message);
    else if (run == &self->ranks && rk_observed_steps(run) == 0)
        stop_before(self, 0,
                    "the command takes no step %s, perhaps because it resumes from the checkpoint "
                    "that your run has left",
                    where);
    else
        stop_before(self, rk_observed_steps(run), "the command takes fewer steps %s", where);
}

// A run whose steps each cost `work` of the job's takes half as long as the job did, or little.
static int affordable_steps(const rk_job_log *log, int work) {
    const rk_rank_log *first = &log->ranks[0];
    double seconds = work * (first->last_step_at - first->first_step_at) / fmax(first->step - 1, 1);
    double steps = fmin(fmax(log->seconds / 2, SECONDS_TO_SPARE) / seconds, RK_REFERENCE_STEPS);
    steps = fmax(steps, FEWEST_STEPS);
    for (int rank = 0; rank < log->world_size; rank++)
        steps = fmin(steps, log->ranks[rank].step);
    return (int)steps;
}

static int microbatches_in(const trial *self, int step) {
    return (int)rk_integer_in(rk_facts_of(&self->ranks, 0, step), "microbatches");
}

static rk_status run_both(trial *self, rk_error *error) {
    int world_size = self->job.world_size;
    self->steps = affordable_steps(self->log, world_size);
    rk_extra_request recording = {self->steps, .records = true, .stretch = 1};
    if (rk_make_extra_run(&self->job, recording, &self->ranks, error) != RK_OK)
        return error->status;
    stop_with(self, &self->ranks, "when it is run again");
    if (self->steps == 0)
        return RK_OK;
    int affordable =
        affordable_steps(self->log, world_size * (int)fmax(microbatches_in(self, 0), 1));
    stop_before(self, affordable, "%s", "");
    self->request = (rk_extra_request){self->steps, .stretch = 1};
    if (rk_make_extra_run(&self->job, self->request, &self->alone, error) != RK_OK)
        return error->status;
    // A job that holds its global batch fixed accumulates more on one rank.
    self->request.stretch = rk_batches_per_batch(&self->ranks, &self->alone);
    if (self->request.stretch != 1 &&
        rk_make_extra_run(&self->job, self->request, &self->alone, error) != RK_OK)
        return error->status;
    stop_with(self, &self->alone, "on one rank with all the ranks' rows");
    return RK_OK;
}

static void keep_fair_steps(trial *self) {
    const char *unlike = rk_paired_runs_open(&self->pair, &self->ranks, &self->alone);
    if (unlike)
        stop_before(self, 0, "%s", unlike);
    for (int step = 0; step < self->steps; step++)
        if ((unlike = rk_unlike_in(&self->pair, step)))
            stop_before(self, step, "%s", unlike);
    stop_before(self, rk_finite_steps(&self->alone, self->steps),
                "one rank has values that are not finite");
}

static rk_status measure_noise(trial *self, rk_error *error) {
    for (int wanted = self->noisy_count + 2; self->noisy_count < wanted; self->noisy_count++) {
        rk_extra_request request = self->request;
        request.noise_seed = self->noisy_count + 1;
        rk_extra_run *run = &self->noisy[self->noisy_count];
        if (rk_make_extra_run(&self->job, request, run, error) != RK_OK)
            return error->status;
        stop_with(self, run, "under rounding noise");
    }
    return RK_OK;
}

static rk_status run_controls(trial *self, const rk_divergence *found, rk_loss_form *form,
                              rk_error *error) {
    static const char *const parts[] = {"smallest", "others", "all"};
    int64_t regrouped = rk_integer_in(rk_facts_of(&self->alone, 0, found->step), "regrouped");
    bool has_all = found->step == 0 && regrouped > 0; // it was still at its first weights
    *form = RK_LOSS_UNKNOWN;
    if (regrouped == 1) // every rank has read the same batch
        return RK_OK;
    for (int i = 0; i < RK_LENGTH(parts) - has_all; i++) {
        rk_extra_request request = self->request;
        request.steps = found->step + 1;
        request.control = parts[i];
        if (rk_make_extra_run(&self->job, request, &self->controls[i], error) != RK_OK)
            return error->status;
    }
    rk_controls controls = {has_all ? &self->alone : &self->controls[2], &self->controls[0],
                            &self->controls[1]};
    *form = rk_loss_form_in(controls, found->step, found->share);
    return RK_OK;
}

// Why a loss of this form may differ on one rank in a correct program; or NULL.
static const char *excuse_of(const trial *self, const rk_divergence *found, rk_loss_form form) {
    const json_t *facts = rk_facts_of(&self->alone, 0, found->step);
    bool is_regrouped = rk_integer_in(facts, "regrouped") > 1 && !rk_flag_in(facts, "is_natural");
    bool couples_all_ranks = rk_any_rank(&self->ranks, found->step, "gathers_rows") &&
                             microbatches_in(self, found->step) <= 1;
    if (form == RK_LOSS_UNKNOWN && is_regrouped)
        return "the gradients differ, and no control run could show that rows may be regrouped";
    if (form == RK_LOSS_IS_SUM && is_regrouped && !isnan(found->factor))
        return "the loss is a sum over rows, so the gradients' scale depends on the batch";
    if (form == RK_LOSS_COUPLES_ROWS && !couples_all_ranks)
        return "the loss is no plain mean over rows: it couples them, draws for each, or carries "
               "a state between steps";
    return NULL;
}

// Either rules the difference's step out, or clears it of every innocent explanation but rounding.
static rk_status control(trial *self, const rk_divergence *found, rk_error *error) {
    const char *excuse = rk_doubt_in(&self->pair, found->step);
    if (!excuse && rk_any_rank(&self->ranks, found->step, "has_own_hook") && isnan(found->factor))
        excuse = "its own communication hook changes the gradients, perhaps by design";
    rk_loss_form form = RK_LOSS_UNKNOWN;
    if (!excuse && run_controls(self, found, &form, error) != RK_OK)
        return error->status;
    excuse = excuse ? excuse : excuse_of(self, found, form);
    if (!excuse && isnan(found->factor) &&
        rk_any_rank(&self->ranks, found->step, "has_class_weights")) {
        rk_warn_of_class_weights(self->log->alarms, found->step, found->share);
        excuse = "each batch divides its loss by the class weights of its own rows";
    }
    if (excuse)
        stop_before(self, found->step, "%s", excuse);
    self->controlled_step = found->step;
    return RK_OK;
}

static void conclude(trial *self, const rk_divergence *found) {
    const rk_agreement *agreement = &found->agreement;
    self->log->alarms->agreement = *agreement;
    if (self->limit[0] && agreement->compared > 0)
        rk_leave_out(self->gaps, RK_CHECK_REFERENCE, "from step %d on, %s", self->steps,
                     self->limit);
    else if (self->limit[0])
        rk_rule_out(self->gaps, RK_CHECK_REFERENCE, "%s", self->limit);
    else if (self->steps > 0 && agreement->compared == 0)
        rk_rule_out(self->gaps, RK_CHECK_REFERENCE,
                    agreement->unchecked
                        ? "rounding would hide an error of 1%% in every gradient"
                        : "no gradient was seen to reach an optimizer, or only zeros");
    if (agreement->compared > 0 && agreement->compared < agreement->unchecked)
        rk_leave_out(self->gaps, RK_CHECK_REFERENCE,
                     "rounding would hide an error of 1%% in most gradients");
    if (agreement->compared > 0 && self->pair.has_ambiguous_twins)
        rk_leave_out(self->gaps, RK_CHECK_REFERENCE,
                     "a stage's parameters that start like others, as at 0 or 1, are left out");
    self->steps = found->steps;
}

// Controls and noise can only excuse a difference, so they are run only while one stands.
static rk_status compare(trial *self, rk_error *error) {
    for (;;) {
        rk_reference_runs runs = {&self->pair, self->noisy, self->noisy_count};
        rk_divergence found = rk_first_divergence(runs, self->steps);
        if (!found.name) {
            conclude(self, &found);
            return RK_OK;
        }
        bool is_controlled = self->controlled_step == found.step;
        bool is_measured =
            self->noisy_count == NOISY_RUNS ||
            (self->noisy_count > 0 && found.error > HOPELESS_RATIO * found.tolerance);
        if (is_controlled && is_measured) {
            rk_finding *finding = rk_find(self->log->alarms, RK_REFERENCE_DIVERGENCE, found.step);
            if (finding)
                rk_describe_divergence(runs, &found, finding);
            return RK_OK;
        }
        bool needs_control = !is_controlled && (is_measured || found.share > GROSS_SHARE);
        if ((needs_control ? control(self, &found, error) : measure_noise(self, error)) != RK_OK)
            return error->status;
    }
}

// One rank loses these gradients too, so no comparison would show it.
static void warn_of_detached_gather(const trial *self) {
    for (int step = 0; step < self->steps; step++) {
        const char *line = rk_text_in(rk_facts_of(&self->alone, 0, step), "detached_gather");
        rk_finding *warning = line[0] ? rk_warn(self->log->alarms, RK_DETACHED_GATHER, step) : NULL;
        if (warning)
            rk_finding_say(warning,
                           "the loss uses the rows that are gathered at %s, but their gradient "
                           "never gets back to the model that computed them",
                           line);
    }
}

static rk_status run_and_compare(trial *self, rk_error *error) {
    // One rank has all the ranks' work, and may wait for a peer that it lacks.
    if (self->job.timeout == 0)
        self->job.timeout = ceil(60 + 4 * self->job.world_size * self->log->seconds);
    if (rk_warm_up_extra_runs(&self->job, error) != RK_OK || run_both(self, error) != RK_OK)
        return error->status;
    if (self->steps > 0) {
        rk_check_loss_scale(&self->alone, self->log->alarms);
        warn_of_detached_gather(self);
        keep_fair_steps(self);
    }
    return compare(self, error);
}

static void close_trial(trial *self) {
    rk_paired_runs_close(&self->pair);
    rk_extra_run_close(&self->ranks);
    rk_extra_run_close(&self->alone);
    for (int i = 0; i < RK_LENGTH(self->noisy); i++)
        rk_extra_run_close(&self->noisy[i]);
    for (int i = 0; i < RK_LENGTH(self->controls); i++)
        rk_extra_run_close(&self->controls[i]);
    rk_forget_recording(&self->job);
}

rk_status rk_check_against_reference(const rk_command_job *job, rk_job_log *log, rk_gaps *gaps,
                                     int *steps, rk_error *error) {
    *steps = 0;
    if (job->world_size == 0 && !(job->checks_off & RK_CHECK_REFERENCE))
        rk_rule_out(gaps, RK_CHECK_REFERENCE,
                    "a command that starts its own ranks cannot be run on one");
    if (!(rk_applied_checks(gaps) & RK_CHECK_REFERENCE))
        return RK_OK;
    trial self = {*job, log, gaps, .controlled_step = -1};
    rk_status status = run_and_compare(&self, error);
    *steps = status == RK_OK ? self.steps : 0;
    close_trial(&self);
    if (status == RK_UNSUPPORTED)
        rk_rule_out(gaps, RK_CHECK_REFERENCE,
                    "its extra runs could change your files, since %s, so they are made only with "
                    "--allow-unconfined",
                    error->message);
    else if (status == RK_INVALID) // the user's own run has been checked, and stands
        rk_rule_out(gaps, RK_CHECK_REFERENCE, "%s", error->message);
    return status == RK_UNSUPPORTED || status == RK_INVALID ? RK_OK : status;
}
