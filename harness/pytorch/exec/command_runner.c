#include "harness/pytorch/exec/command_runner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/launch/worker_pool.h"
#include "harness/pytorch/compare/compare.h"
#include "harness/pytorch/environment/environment.h"
#include "harness/pytorch/environment/installed.h"
#include "harness/pytorch/exec/applied_checks.h"
#include "harness/pytorch/exec/probe_files.h"
#include "harness/pytorch/exec/start_ranks.h"
#include "harness/pytorch/exec/virtual_gpus.h"
#include "harness/pytorch/reference/reference.h"
#include "runtime/base/clock.h"

#define DEFAULT_LOGS "rankle-logs"
#define DEFAULT_TIMEOUT 300.0

// What outlasts a plan: the reaper, the probe's files, and the fork servers.
typedef struct {
    const char *logs_as_given;
    rk_path logs; // absolute
    bool is_warm;
    rk_job_host host;
    rk_installer installer;
} exec_session;

static rk_status prepare(void **state, const rk_runner_settings *settings, rk_plan *plan,
                         rk_platform *platform, rk_error *error) {
    *platform = (rk_platform){.backend = plan->backend, .device = plan->device};
    if (*state)
        return RK_OK;
    exec_session *self = *state = calloc(1, sizeof *self);
    if (!self)
        return rk_error_no_memory(error);
    rk_job_host *host = &self->host;
    const char *logs = self->logs_as_given = settings->logs ? settings->logs : DEFAULT_LOGS;
    self->is_warm = settings->warm;
    self->installer.may_install = settings->may_install;
    host->allows_unconfined = settings->allows_unconfined;
    host->signals = rk_hold_signals();
    rk_path here;
    if (host->signals < 0 || !getcwd(here.text, sizeof here.text))
        return rk_error_set(error, RK_SYSTEM, "cannot prepare for commands: %s", strerror(errno));
    self->logs = logs[0] == '/' ? rk_path_of("%s", logs) : rk_path_of("%s/%s", here.text, logs);
    if (rk_choose_job_gpus(&host->gpus, settings->platform, error) != RK_OK ||
        rk_reaper_open(&host->reaper, error) != RK_OK)
        return error->status;
    host->probe = rk_path_of("%s/probe", host->reaper.folder.text);
    return rk_unpack_probe(host->probe.text, error);
}

static void close_session(void *state) {
    exec_session *session = state;
    rk_fork_servers_close(&session->host.fork_servers, &session->host.reaper);
    rk_reaper_close(&session->host.reaper);
    if (session->host.signals >= 0)
        close(session->host.signals);
    free(session);
}

// Looks without importing, which for torch would take seconds.
static rk_status find_module(const rk_command_job *job, const char *name, bool *is_there,
                             rk_error *error) {
    static const char script[] =
        "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))";
    rk_command_job search = {.host = job->host,
                             .words = (const char *[]){job->words[0], "-c", script, name, NULL},
                             .variables = job->variables,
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

// One cell, from its start to its evidence.
typedef struct {
    exec_session *session;
    rk_cell_run run;
    rk_command_job job;
    rk_pinned_environment environment;
    rk_job_log log;
    rk_pairing launched; // a launcher's cell has the world that the command made
    rk_label launched_text;
} trial;

// Under the session's folder: "CASE/world-2", "CASE/faulty/world-2".
static rk_path logs_of(const trial *self, const char *root, const char *run) {
    const rk_case *subject = self->run.cell.pairing->subject;
    return subject->command->faulty
               ? rk_path_of("%s/%s/%s/%s", root, subject->name,
                            rk_stored_variant(subject, self->run.cell.variant), run)
               : rk_path_of("%s/%s/%s", root, subject->name, run);
}

// Whether a job has ended well and shown nothing, so that the extra runs could add to it.
static bool is_quiet(const rk_evidence *evidence) {
    rk_examination examination;
    rk_error ignored;
    return rk_record_ended_well(&evidence->job) &&
           rk_examine(evidence, &examination, &ignored) == RK_OK &&
           examination.finding.kind == RK_NO_FINDING;
}

static rk_status gather_evidence(trial *self, rk_error *error) {
    rk_evidence *evidence = &self->run.evidence;
    if (!self->job.virtual_gpus.count)
        self->run.command.wants_cuda = rk_seems_to_want_cuda(
            &self->log, rk_output_of(&self->job, 0).text, rk_has_gpu_driver());
    else if (rk_check_virtual_limits(&self->log, error) != RK_OK)
        return error->status;
    if (rk_job_log_to_record(&self->log, &evidence->job, error) != RK_OK)
        return error->status;
    if (!is_quiet(evidence))
        return RK_OK;
    rk_gaps gaps = rk_gaps_of(&self->log);
    rk_command_job job = self->job;
    job.outputs = rk_path_of("%s/reference", self->job.outputs.text);
    int compared_steps = 0;
    if (rk_check_against_reference(&job, &self->log, &gaps, &compared_steps, error) != RK_OK)
        return error->status;
    rk_job_coverage *coverage = &self->run.command.coverage;
    *coverage = (rk_job_coverage){.is_known = true,
                                  .applied = rk_applied_checks(&gaps),
                                  .partial = rk_partial_checks(&gaps),
                                  .steps = self->log.ranks[0].step,
                                  .compared_steps = compared_steps};
    rk_describe_gaps(&gaps, coverage->gaps, sizeof coverage->gaps);
    return RK_OK;
}

// RK_UNSUPPORTED if one is missing.
static rk_status find_modules(const trial *self, rk_error *error) {
    const rk_case_command *command = self->run.cell.pairing->subject->command;
    for (const char *const *name = command->modules; name && *name; name++) {
        bool is_there = false;
        if (find_module(&self->job, *name, &is_there, error) != RK_OK)
            return error->status;
        if (!is_there && self->environment.versions)
            return rk_error_set(error, RK_INVALID,
                                "it requires the module %s, which none of its pins provides",
                                *name);
        if (!is_there)
            return rk_error_set(error, RK_UNSUPPORTED, "it needs %s with the module %s",
                                self->job.words[0], *name);
    }
    return RK_OK;
}

// The cell's replay line, which has a place for its world, with --install.
static rk_path install_command(rk_cell cell) {
    static const char place[] = "{world}";
    const char *replay = cell.pairing->subject->command->replay;
    const char *at = strstr(replay, place);
    return rk_path_of("%.*s%d%s --install", (int)(at - replay), replay, cell.pairing->topology.dp,
                      at + strlen(place));
}

static rk_status enter_environment(trial *self, rk_error *error) {
    rk_cell cell = self->run.cell;
    const rk_case *subject = cell.pairing->subject;
    if (!rk_has_pins(&subject->command->pins))
        return RK_OK;
    if (subject->command->is_on_installed)
        return rk_find_installed_versions(subject->command, &self->job, &self->run.command.packages,
                                          error);
    rk_path title = rk_path_of("%s %s", subject->name, rk_variant_name(cell.variant));
    rk_path prepare = install_command(cell);
    rk_environment_request request = {&subject->command->pins, cell.variant, title.text,
                                      prepare.text};
    rk_status status = rk_enter_environment(&self->environment, &self->session->installer, &request,
                                            &self->job, error);
    self->run.command.packages = json_incref(self->environment.versions);
    return status;
}

// A pinned PyTorch may be too old for a fork server, and then starts cold.
static rk_status warm_up(trial *self, rk_error *error) {
    rk_command_job *job = &self->job;
    rk_status status = rk_warm_up(job, self->session->is_warm && job->world_size, error);
    if (status != RK_SYSTEM || !self->environment.versions)
        return status;
    job->is_warm = false;
    return RK_OK;
}

// A job that failed may not have come as far as making its world.
static rk_status check_launched_world(const trial *self, int expected, rk_error *error) {
    if (self->log.world_size == expected || !self->run.command.coverage.is_known ||
        !self->log.ranks[0].pytorch.text[0])
        return RK_OK;
    return rk_error_set(error, RK_INVALID, "the command made a world of %s, and 'worlds' says %d",
                        rk_count_label(self->log.world_size, "rank").text, expected);
}

static void take_launched_world(trial *self) {
    self->launched = *self->run.cell.pairing;
    self->launched.topology.dp = self->log.world_size;
    self->launched_text = rk_label_of("dp=%d", self->log.world_size);
    self->launched.topology_text = self->launched_text.text;
    self->run.cell.pairing = &self->launched;
}

static rk_status play(trial *self, rk_error *error) {
    exec_session *session = self->session;
    rk_command_job *job = &self->job;
    if (rk_reason_to_skip(self->run.cell))
        return RK_OK;
    if (enter_environment(self, error) != RK_OK || find_modules(self, error) != RK_OK ||
        warm_up(self, error) != RK_OK)
        return error->status;
    rk_label run =
        job->world_size ? rk_label_of("world-%d", job->world_size) : (rk_label){"launcher"};
    job->outputs = logs_of(self, session->logs.text, run.text);
    self->run.shared_gpus = job->world_size && !job->virtual_gpus.count &&
                            rk_place_rank(&session->host.gpus, 0, job->world_size).hosts > 1;
    double start = rk_now();
    rk_status status = rk_run_command_job(job, &self->log, error);
    int launched_world = self->run.cell.pairing->subject->command->launched_world;
    if (status == RK_OK && job->world_size == 0 && !launched_world)
        take_launched_world(self);
    if (status == RK_OK)
        status = gather_evidence(self, error);
    if (status == RK_OK && launched_world)
        status = check_launched_world(self, launched_world, error);
    rk_command_facts *facts = &self->run.command;
    self->run.seconds = rk_now() - start;
    facts->left_running = self->log.left_running;
    rk_text_copy(facts->logs, sizeof facts->logs,
                 logs_of(self, session->logs_as_given, run.text).text);
    for (int rank = 0; rank < self->log.world_size && !facts->pytorch.text[0]; rank++)
        facts->pytorch = self->log.ranks[rank].pytorch;
    return status;
}

static rk_status play_both(trial *self, const rk_compared_command *commands, rk_error *error) {
    rk_command_facts *facts = &self->run.command;
    rk_text_copy(facts->logs, sizeof facts->logs,
                 logs_of(self, self->session->logs_as_given, "compare").text);
    self->job.outputs = logs_of(self, self->session->logs.text, "compare");
    self->job.is_warm = self->session->is_warm;
    double start = rk_now();
    rk_status status = rk_compare_commands(&self->job, commands, &self->log, facts, error);
    self->run.seconds = rk_now() - start;
    return status == RK_OK ? rk_job_log_to_record(&self->log, &self->run.evidence.job, error)
                           : status;
}

static rk_command_job job_for(exec_session *session, rk_cell cell, double timeout) {
    const rk_case_command *command = cell.pairing->subject->command;
    return (rk_command_job){
        .host = &session->host,
        .words = cell.variant == RK_FAULTY ? command->faulty : command->fixed,
        .variables = command->variables,
        .folder = command->folder,
        .world_size = command->is_launcher ? 0 : rk_world_size(&cell.pairing->topology),
        .checks_off = command->checks_off,
        .virtual_gpus = command->virtual_gpus,
        .timeout = timeout,
    };
}

// What is wrong with one command costs its cell. What is wrong with the machine ends the run.
static rk_status try_cell(trial *self, const rk_launch *launch, rk_error *error) {
    const rk_compared_command *compared = self->run.cell.pairing->subject->command->compared;
    rk_status status = compared ? play_both(self, compared, error) : play(self, error);
    if (status == RK_INVALID || status == RK_UNSUPPORTED) {
        rk_evidence_close(&self->run.evidence);
        self->run.obstacle = *error;
    } else if (status != RK_OK) {
        return status;
    }
    // The next cell takes seconds.
    if (launch->on_cell(launch->user, &self->run, error) != RK_OK)
        return error->status;
    return launch->tick ? launch->tick(launch->user, true, error) : RK_OK;
}

static rk_status run_plan(void *state, const rk_launch *launch, rk_error *error) {
    const rk_runner_settings *settings = &launch->settings;
    double timeout =
        settings->timeout > 0 || settings->is_untimed ? settings->timeout : DEFAULT_TIMEOUT;
    rk_status status = RK_OK;
    for (int64_t i = 0; status == RK_OK && i < rk_plan_size(launch->plan); i++) {
        rk_cell cell = rk_plan_cell(launch->plan, i);
        trial self = {state, {.cell = cell}, .job = job_for(state, cell, timeout)};
        status = try_cell(&self, launch, error);
        rk_evidence_close(&self.run.evidence);
        rk_job_log_close(&self.log);
        rk_pinned_environment_close(&self.environment);
        json_decref(self.run.command.packages);
        free(self.run.command.comparison);
    }
    return status;
}

const rk_runner rk_command_runner = {
    .takes = rk_plan_has_commands, .prepare = prepare, .run = run_plan, .close = close_session};
