#include "harness/exec/exec.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "harness/exec/probe_files.h"
#include "harness/exec/reference.h"
#include "runtime/base/clock.h"

struct rk_exec_session {
    rk_exec_settings settings;
    rk_path probe, logs; // both absolute
    rk_warm_pythons warm;
    int signals;
};

rk_status rk_exec_open(rk_exec_session **session, rk_exec_settings settings, rk_error *error) {
    rk_exec_session *self = *session = calloc(1, sizeof **session);
    if (!self)
        return rk_error_no_memory(error);
    self->settings = settings;
    self->signals = rk_hold_signals();
    rk_path here;
    if (self->signals < 0 || !getcwd(here.text, sizeof here.text))
        return rk_error_set(error, RK_SYSTEM, "cannot prepare for commands: %s", strerror(errno));
    self->logs = settings.logs[0] == '/' ? rk_path_of("%s", settings.logs)
                                         : rk_path_of("%s/%s", here.text, settings.logs);
    signal(SIGCHLD, SIG_DFL);         // if it is ignored, wait statuses are lost
    prctl(PR_SET_CHILD_SUBREAPER, 1); // so that a warm rank becomes our child
    return rk_unpack_probe(&self->probe, error);
}

void rk_exec_close(rk_exec_session *session) {
    if (!session)
        return;
    rk_warm_pythons_close(&session->warm);
    if (session->probe.text[0])
        rk_remove_folder(session->probe.text);
    if (session->signals >= 0)
        close(session->signals);
    free(session);
}

bool rk_exec_await_enter(const rk_exec_session *session) {
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {session->signals, POLLIN, 0}};
    char line[256];
    return poll(watched, RK_LENGTH(watched), -1) > 0 && !watched[1].revents &&
           read(STDIN_FILENO, line, sizeof line) > 0;
}

// Looks without importing, which for torch would take seconds.
static bool has_module(const rk_command_job *job, const char *name) {
    static const char script[] =
        "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))";
    rk_command_job search = {.words = (const char *[]){job->words[0], "-c", script, name, NULL},
                             .folder = job->folder,
                             .world_size = 1,
                             .timeout = job->timeout,
                             .logs = *job->probe,
                             .probe = job->probe,
                             .signals = -1};
    rk_transcript transcript;
    rk_error ignored;
    bool is_there = rk_run_command_job(&search, &transcript, &ignored) == RK_OK &&
                    transcript.ranks[0].has_exited && transcript.ranks[0].exit.status == RK_OK;
    rk_transcript_close(&transcript);
    return is_there;
}

// One cell, from its start to its verdict.
typedef struct {
    rk_exec_session *session;
    rk_references *references;
    rk_cell cell;
    rk_command_job job;
    rk_transcript transcript;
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

static void note_caveat(rk_outcome *outcome, int check, const char *caveat) {
    if (caveat && caveat[0])
        rk_text_append(outcome->not_checked, sizeof outcome->not_checked, "%s%s: %s",
                       outcome->not_checked[0] ? "; " : "", RK_COMMAND_CHECK_NAMES[check], caveat);
}

static rk_status judge(trial *self, rk_error *error) {
    const rk_transcript *transcript = &self->transcript;
    if (rk_transcribe(transcript, 0, &self->evidence.job, error) != RK_OK)
        return error->status;
    rk_judge(self->cell, &self->evidence, &self->outcome);
    if (self->outcome.examination.finding.kind != RK_NO_FINDING)
        return RK_OK;
    char unfair[RK_MESSAGE_SIZE] = "";
    if (!rk_why_not_checked(transcript, RK_CHECK_REFERENCE)) {
        rk_comparison_request request = {self->job, transcript, self->references};
        request.job.logs = logs_of(self, self->session->logs.text, "reference");
        if (rk_add_references(&request, &self->evidence, unfair, error) != RK_OK)
            return error->status;
        rk_judge(self->cell, &self->evidence, &self->outcome);
    }
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        const char *reason = rk_why_not_checked(transcript, 1U << i);
        note_caveat(&self->outcome, i, !reason && 1U << i == RK_CHECK_REFERENCE ? unfair : reason);
    }
    return RK_OK;
}

static bool is_skipped(trial *self) {
    const rk_pairing *pairing = self->cell.pairing;
    if (rk_reason_to_skip(self->cell) || pairing->unfit) {
        rk_judge(self->cell, &self->evidence, &self->outcome);
        return true;
    }
    for (const char *const *name = pairing->subject->command->modules; name && *name; name++)
        if (!has_module(&self->job, *name)) {
            rk_set_verdict(&self->outcome, RK_VERDICT_SKIP, "it needs %s with the module %s",
                           self->job.words[0], *name);
            return true;
        }
    return false;
}

static rk_status play(trial *self, rk_error *error) {
    rk_exec_session *session = self->session;
    rk_command_job *job = &self->job;
    if (is_skipped(self))
        return RK_OK;
    if (session->settings.warm && rk_can_start_warm(job->words)) {
        job->warm = &session->warm;
        if (rk_warm_up(job->warm, job->words, job->folder, job->probe, job->signals, error) !=
            RK_OK)
            return error->status;
    }
    rk_label run = rk_label_of("world-%d", job->world_size);
    job->logs = logs_of(self, session->logs.text, run.text);
    double start = rk_now();
    if (rk_run_command_job(job, &self->transcript, error) != RK_OK || judge(self, error) != RK_OK)
        return error->status;
    rk_outcome *outcome = &self->outcome;
    outcome->seconds = rk_now() - start;
    rk_text_copy(outcome->logs, sizeof outcome->logs,
                 logs_of(self, session->settings.logs, run.text).text);
    for (int rank = 0; rank < job->world_size && !outcome->pytorch.text[0]; rank++)
        outcome->pytorch = self->transcript.ranks[rank].pytorch;
    return RK_OK;
}

static rk_command_job job_for(const rk_exec_session *session, rk_cell cell, double timeout) {
    const rk_case_command *command = cell.pairing->subject->command;
    return (rk_command_job){
        .words = cell.variant == RK_FAULTY ? command->faulty : command->fixed,
        .folder = command->folder,
        .world_size = rk_world_size(&cell.pairing->topology),
        .checks_off = command->checks_off,
        .timeout = timeout,
        .probe = &session->probe,
        .signals = session->signals,
    };
}

// What is wrong with one command costs its cell. What is wrong with the machine ends the run.
static rk_status try_cell(trial *self, const rk_launch *launch, rk_error *error) {
    rk_status status = play(self, error);
    if (status == RK_INVALID) {
        rk_evidence_close(&self->evidence);
        self->outcome = (rk_outcome){0};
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
        rk_transcript_close(&self.transcript);
    }
    for (int i = 0; i < RK_LENGTH(references); i++)
        rk_references_close(&references[i]);
    return status;
}
