#include "harness/pytorch/exec/exec.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/pytorch/exec/coverage.h"
#include "harness/pytorch/exec/probe_files.h"
#include "harness/pytorch/exec/reference.h"
#include "runtime/base/clock.h"

struct rk_exec_session {
    rk_exec_settings settings;
    rk_path logs; // absolute
    rk_job_host host;
};

rk_status rk_exec_open(rk_exec_session **session, rk_exec_settings settings, rk_error *error) {
    rk_exec_session *self = *session = calloc(1, sizeof **session);
    if (!self)
        return rk_error_no_memory(error);
    rk_job_host *host = &self->host;
    self->settings = settings;
    host->allows_unconfined = settings.allows_unconfined;
    host->signals = rk_hold_signals();
    rk_path here;
    if (host->signals < 0 || !getcwd(here.text, sizeof here.text))
        return rk_error_set(error, RK_SYSTEM, "cannot prepare for commands: %s", strerror(errno));
    self->logs = settings.logs[0] == '/' ? rk_path_of("%s", settings.logs)
                                         : rk_path_of("%s/%s", here.text, settings.logs);
    if (rk_reaper_open(&host->reaper, error) != RK_OK)
        return error->status;
    host->probe = rk_path_of("%s/probe", host->reaper.folder.text);
    return rk_unpack_probe(host->probe.text, error);
}

void rk_exec_close(rk_exec_session *session) {
    if (!session)
        return;
    rk_fork_servers_close(&session->host.fork_servers, &session->host.reaper);
    rk_reaper_close(&session->host.reaper);
    if (session->host.signals >= 0)
        close(session->host.signals);
    free(session);
}

bool rk_exec_await_enter(const rk_exec_session *session) {
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {session->host.signals, POLLIN, 0}};
    char line[256];
    return poll(watched, RK_LENGTH(watched), -1) > 0 && !watched[1].revents &&
           read(STDIN_FILENO, line, sizeof line) > 0;
}

// Looks without importing, which for torch would take seconds.
static rk_status find_module(const rk_command_job *job, const char *name, bool *is_there,
                             rk_error *error) {
    static const char script[] =
        "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))";
    rk_command_job search = {.host = job->host,
                             .words = (const char *[]){job->words[0], "-c", script, name, NULL},
                             .folder = job->folder,
                             .world_size = 1,
                             .timeout = job->timeout,
                             .outputs = job->host->reaper.folder};
    rk_job_log log;
    rk_status status = rk_run_command_job(&search, &log, error);
    *is_there = status == RK_OK && log.ranks[0].has_exited && log.ranks[0].exit.status == RK_OK;
    rk_job_log_close(&log);
    return status == RK_INVALID ? RK_OK : status; // there is no such Python
}

// One cell, from its start to its verdict.
typedef struct {
    rk_exec_session *session;
    rk_references *references;
    rk_cell cell;
    rk_command_job job;
    rk_job_log log;
    rk_pairing launched; // a launcher's cell has the world that the command made
    rk_label launched_text;
    rk_evidence evidence;
    rk_outcome outcome;
} trial;

// Under the session's folder: "CASE/world-2", "CASE/faulty/reference".
static rk_path logs_of(const trial *self, const char *root, const char *run) {
    const rk_case *subject = self->cell.pairing->subject;
    return subject->command->faulty ? rk_path_of("%s/%s/%s/%s", root, subject->name,
                                                 rk_variant_name(self->cell.variant), run)
                                    : rk_path_of("%s/%s/%s", root, subject->name, run);
}

static void note_coverage(trial *self, const rk_gaps *gaps, int compared_steps) {
    rk_job_coverage *coverage = &self->outcome.coverage;
    *coverage = (rk_job_coverage){.is_known = true,
                                  .applied = rk_applied_checks(gaps),
                                  .partial = rk_partial_checks(gaps),
                                  .steps = self->log.ranks[0].step,
                                  .compared_steps = compared_steps};
    rk_describe_gaps(gaps, RK_ALL_CHECKS, coverage->gaps, sizeof coverage->gaps);
    if (!(coverage->applied & RK_CHECK_REFERENCE)) { // then its agreement says nothing
        coverage->compared_steps = 0;
        self->outcome.examination.compared = 0;
    }
    coverage->lacking = self->cell.pairing->subject->command->must_check & ~coverage->applied;
    if (!coverage->lacking)
        return;
    char reasons[sizeof coverage->gaps];
    rk_describe_gaps(gaps, coverage->lacking, reasons, sizeof reasons);
    rk_set_verdict(&self->outcome, RK_VERDICT_ERROR, "%s must apply, and did not (%s)",
                   rk_checks_label(coverage->lacking, 0).text, reasons);
}

static bool has_run_without_finding(const rk_outcome *outcome) {
    return outcome->examination.finding.kind == RK_NO_FINDING &&
           outcome->verdict != RK_VERDICT_ERROR;
}

static rk_status judge(trial *self, rk_error *error) {
    if (rk_job_log_to_record(&self->log, 0, &self->evidence.job, error) != RK_OK)
        return error->status;
    rk_judge(self->cell, &self->evidence, &self->outcome);
    if (!has_run_without_finding(&self->outcome))
        return RK_OK;
    rk_gaps gaps = rk_gaps_of(&self->log);
    rk_comparison_request request = {self->job, &self->log, self->references};
    request.job.outputs = logs_of(self, self->session->logs.text, "reference");
    int compared_steps = 0;
    if (rk_add_references(&request, &self->evidence, &gaps, &compared_steps, error) != RK_OK)
        return error->status;
    rk_judge(self->cell, &self->evidence, &self->outcome);
    if (has_run_without_finding(&self->outcome))
        note_coverage(self, &gaps, compared_steps);
    return RK_OK;
}

static rk_status consider_skipping(trial *self, bool *is_skipped, rk_error *error) {
    const rk_pairing *pairing = self->cell.pairing;
    *is_skipped = rk_reason_to_skip(self->cell) || pairing->unfit;
    if (*is_skipped)
        rk_judge(self->cell, &self->evidence, &self->outcome);
    for (const char *const *name = pairing->subject->command->modules;
         !*is_skipped && name && *name; name++) {
        bool is_there = false;
        if (find_module(&self->job, *name, &is_there, error) != RK_OK)
            return error->status;
        *is_skipped = !is_there;
        if (*is_skipped)
            rk_set_verdict(&self->outcome, RK_VERDICT_SKIP, "it needs %s with the module %s",
                           self->job.words[0], *name);
    }
    return RK_OK;
}

static rk_status warm_up(trial *self, rk_error *error) {
    rk_command_job *job = &self->job;
    rk_job_host *host = job->host;
    job->is_warm = self->session->settings.warm && rk_can_start_warm(job->words);
    rk_fork_server_request request = {job->words[0], job->folder, host->probe.text, &host->reaper,
                                      host->signals};
    return job->is_warm ? rk_fork_servers_prepare(&host->fork_servers, &request, error) : RK_OK;
}

static void take_launched_world(trial *self) {
    self->launched = *self->cell.pairing;
    self->launched.topology.dp = self->log.world_size;
    self->launched_text = rk_label_of("dp=%d", self->log.world_size);
    self->launched.topology_text = self->launched_text.text;
    self->cell.pairing = &self->launched;
}

static rk_status play(trial *self, rk_error *error) {
    rk_exec_session *session = self->session;
    rk_command_job *job = &self->job;
    bool is_skipped = false;
    rk_status status = consider_skipping(self, &is_skipped, error);
    if (status != RK_OK || is_skipped)
        return status;
    if (warm_up(self, error) != RK_OK)
        return error->status;
    rk_label run =
        job->world_size ? rk_label_of("world-%d", job->world_size) : (rk_label){"launcher"};
    job->outputs = logs_of(self, session->logs.text, run.text);
    double start = rk_now();
    status = rk_run_command_job(job, &self->log, error);
    if (status == RK_OK && job->world_size == 0)
        take_launched_world(self);
    if (status == RK_OK)
        status = judge(self, error);
    rk_outcome *outcome = &self->outcome;
    outcome->seconds = rk_now() - start;
    outcome->left_running = self->log.left_running;
    rk_text_copy(outcome->logs, sizeof outcome->logs,
                 logs_of(self, session->settings.logs, run.text).text);
    for (int rank = 0; rank < self->log.world_size && !outcome->pytorch.text[0]; rank++)
        outcome->pytorch = self->log.ranks[rank].pytorch;
    return status;
}

static rk_command_job job_for(rk_exec_session *session, rk_cell cell, double timeout) {
    const rk_case_command *command = cell.pairing->subject->command;
    return (rk_command_job){
        .host = &session->host,
        .words = cell.variant == RK_FAULTY ? command->faulty : command->fixed,
        .folder = command->folder,
        .world_size = command->is_launcher ? 0 : rk_world_size(&cell.pairing->topology),
        .checks_off = command->checks_off,
        .timeout = timeout,
    };
}

// What is wrong with one command costs its cell. What is wrong with the machine ends the run.
static rk_status try_cell(trial *self, const rk_launch *launch, rk_error *error) {
    rk_status status = play(self, error);
    if (status == RK_INVALID) {
        rk_evidence_close(&self->evidence);
        self->outcome.examination = (rk_examination){0};
        rk_set_verdict(&self->outcome, RK_VERDICT_ERROR, "%s", error->message);
    } else if (status != RK_OK) {
        return status;
    }
    return launch->on_cell(launch->user, self->cell, &self->evidence, &self->outcome, error);
}

rk_status rk_exec_plan(rk_exec_session *session, const rk_launch *launch, rk_error *error) {
    rk_references references[RK_FIXED + 1] = {0}; // by variant, since those take turns
    rk_status status = RK_OK;
    for (int64_t i = 0; status == RK_OK && i < rk_plan_size(launch->plan); i++) {
        rk_cell cell = rk_plan_cell(launch->plan, i);
        trial self = {session, &references[cell.variant], cell,
                      .job = job_for(session, cell, launch->timeout)};
        status = try_cell(&self, launch, error);
        rk_evidence_close(&self.evidence);
        rk_job_log_close(&self.log);
    }
    for (int i = 0; i < RK_LENGTH(references); i++)
        rk_references_close(&references[i]);
    return status;
}
