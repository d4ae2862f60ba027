#include "harness/diagnose/logs/launcher_lines.h"

#include <signal.h>
#include <string.h>

#include "harness/diagnose/logs/scan.h"

// `line` has the origin of the process that ended. NULL if there is no room, or it did not fail.
static rk_logged_error *add_exit(rk_log_evidence *log, const rk_log_line *line, int64_t code,
                                 bool is_first) {
    enum { SHELL_SIGNALS = 128 };
    if (code > SHELL_SIGNALS && code < SHELL_SIGNALS + SIGSYS)
        code = SHELL_SIGNALS - code;
    if (code == 0 || code < -SIGSYS || code > UINT8_MAX)
        return NULL;
    rk_logged_error *error =
        code > 0
            ? rk_log_error(log, line, RK_EXITED, "exited with code %d", (int)code)
            : rk_log_error(log, line, RK_EXITED, "was killed by SIG%s%s", sigabbrev_np((int)-code),
                           code == -SIGKILL ? ", as when a host runs out of memory" : "");
    if (!error)
        return NULL;
    error->code = (int)code;
    error->is_first = is_first;
    error->failure.is_crash = code < 0;
    error->is_secondary = code == -SIGTERM || code == -SIGINT || code == -SIGHUP ||
                          (code == -SIGKILL && log->was_cancelled);
    return error;
}

// The launcher's line, as if the process that it tells of had written it.
static rk_log_line on_behalf_of(const rk_log_line *line, int rank, int local_rank) {
    rk_log_line own = *line;
    own.origin.rank = rank;
    own.origin.local_rank = local_rank;
    own.origin.pid = -1;
    return own;
}

void rk_read_first_exit(rk_log_evidence *log, rk_log_line *line, const char *at) {
    int64_t code = 0;
    int local_rank = -1;
    line->moment.written = rk_time_of_day(line->body, at);
    if (!rk_scan(&at, "failed (exitcode: %d) local_rank: %r", &code, &local_rank))
        return;
    rk_log_line own = on_behalf_of(line, -1, local_rank);
    add_exit(log, &own, code, true);
    log->stop.is_pending = true;
    log->stop.node = line->origin.node;
    log->stop.steps = log->steps;
}

void rk_read_root_cause(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)line, (void)at;
    log->summary.is_root_cause = true;
    log->stop.is_pending = false;
}

void rk_skip_to_summary_field(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)log;
    line->body = at;
}

bool rk_read_summary_field(rk_log_evidence *log, const rk_log_line *line) {
    const char *at = line->body;
    while (*at == ' ')
        at++;
    int64_t code = 0;
    if (*at == 't' && rk_scan(&at, "time : %_-%_-%__")) {
        log->summary.time = rk_time_of_day(at, strchr(at, '\0'));
        return true;
    }
    if (*at == 'r')
        return rk_scan(&at, "rank : %r (local_rank: %r)", &log->summary.rank,
                       &log->summary.local_rank);
    if (*at != 'e' || log->summary.local_rank < 0 || !rk_scan(&at, "exitcode : %d", &code))
        return false;
    rk_log_line own = on_behalf_of(line, log->summary.rank, log->summary.local_rank);
    own.moment.written = log->summary.time;
    rk_log_sighting(log, own.origin, true);
    add_exit(log, &own, code, log->summary.is_root_cause);
    log->summary.is_root_cause = false;
    log->summary.time = log->summary.local_rank = -1;
    return true;
}

static int signal_named(const char *name) {
    for (int signal = 1; signal <= SIGSYS; signal++)
        if (strcmp(sigabbrev_np(signal), name) == 0)
            return signal;
    return 0;
}

void rk_read_spawned_exit(rk_log_evidence *log, rk_log_line *line, const char *at) {
    int local_rank = -1;
    int64_t code = 0;
    rk_label name;
    if (!rk_scan(&at, "-- Process %r terminated with ", &local_rank) &&
        !rk_scan(&at, "ProcessExitedException: process %r terminated with ", &local_rank))
        return;
    if (rk_scan(&at, "the following error"))
        log->spawned_rank = local_rank;
    else if (rk_scan(&at, "signal SIG%w", &name))
        code = -signal_named(name.text);
    else
        rk_scan(&at, "exit code %d", &code);
    rk_log_line own = on_behalf_of(line, -1, local_rank);
    add_exit(log, &own, code, true);
}

void rk_read_mpirun_exit(rk_log_evidence *log, rk_log_line *line, const char *at) {
    rk_log_line own = on_behalf_of(line, -1, -1);
    int signal = 0;
    if (rk_scan(&at, "process rank %r with PID", &own.origin.task) &&
        rk_scan_after(at, "exited on signal", " %r", &signal))
        add_exit(log, &own, -signal, true);
}

// The command in the line is that of the last process, whichever has failed.
void rk_read_deepspeed_exit(rk_log_evidence *log, rk_log_line *line, const char *at) {
    rk_log_line own = on_behalf_of(line, -1, -1);
    int64_t code = 0;
    rk_scan(&at, "exits with return code = %d", &code);
    add_exit(log, &own, code, true);
}

void rk_read_srun_exit(rk_log_evidence *log, rk_log_line *line, const char *at) {
    static const struct {
        const char *words;
        int signal;
    } ends[] = {{"Killed", SIGKILL},   {"Out Of Memory", SIGKILL}, {"Segmentation", SIGSEGV},
                {"Bus error", SIGBUS}, {"Aborted", SIGABRT},       {"Terminated", SIGTERM}};
    rk_log_line own = on_behalf_of(line, -1, -1);
    rk_label host;
    if (!rk_scan(&at, "srun: error: %w: task", &host))
        return;
    rk_scan(&at, " %r: ", &own.origin.task);
    int64_t code = 0;
    rk_scan_after(at, "exit code", " %d", &code);
    for (int i = 0; i < RK_LENGTH(ends); i++)
        code = strstr(at, ends[i].words) ? -ends[i].signal : code;
    rk_logged_error *error = add_exit(log, &own, code, true);
    if (!error)
        return;
    // A task that merely fails is most often a launcher, which passes on what its workers did.
    error->is_secondary |= code > 0;
    rk_text_append(error->failure.what, sizeof error->failure.what, " (on %s)", host.text);
}

void rk_read_oom_kill(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)at;
    rk_log_line own = on_behalf_of(line, -1, -1);
    own.origin.task = -1;
    rk_logged_error *error =
        rk_log_error(log, &own, RK_UNCAUGHT, "was killed because its host ran out of memory");
    if (error)
        error->failure.is_crash = true;
}

void rk_read_cancellation(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)line, (void)at;
    log->was_cancelled = true;
}

// A launcher that starts after the job's trouble, as when Slurm appends to the log of a job that it
// has requeued. Only clocks can tell that from another host's log that was joined to this one.
static bool is_relaunch(const rk_log_evidence *log, const rk_log_line *line) {
    const rk_logged_error *last =
        log->errors.count ? &log->errors.items[log->errors.count - 1] : NULL;
    bool has_exited = last && last->kind == RK_EXITED;
    if ((!has_exited && !log->has_timed_out) || !strstr(line->body, "Setting OMP_NUM_THREADS"))
        return false;
    rk_log_moment launch = line->moment;
    launch.written = rk_time_of_day(line->body, strchr(line->body, '\0'));
    launch.stream = ~launch.stream;
    return rk_is_before(has_exited ? &last->moment : &log->first_timeout, &launch);
}

// By default torchrun does not say that it restarts its workers. But they are then at work again.
bool rk_shows_restart(const rk_log_evidence *log, const rk_log_line *line) {
    static const char *const troubles[] = {"Traceback (", "WorkNCCL(", NULL};
    if (!log->stop.is_pending || line->origin.node != log->stop.node)
        return is_relaunch(log, line);
    bool has_ended = line->origin.rank >= 0 && rk_interned_find(&log->writers, &line->origin) >= 0;
    return log->steps - log->stop.steps >= RK_STEPS_TO_GO_ON || strstr(line->body, "- Init ") ||
           (has_ended && rk_mentions_any(line->body, troubles)) || is_relaunch(log, line);
}
