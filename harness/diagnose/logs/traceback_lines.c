#include "harness/diagnose/logs/traceback_lines.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "harness/diagnose/code_owner.h"
#include "harness/diagnose/logs/scan.h"

// What a rank raises when it has waited too long for others.
static const char *const timeouts[] = {"collective operation timeout", "timed out in blocking wait",
                                       "NCCL operation timed out",     "Timed out waiting",
                                       "Timed out initializing",       "Socket Timeout",
                                       "wait timeout after",           "waiting for clients",
                                       "client socket has timed out",  "to pass monitoredBarrier",
                                       "RendezvousTimeoutError",       NULL};

// What a rank raises when another has gone or disagrees with it, or when it is told to stop.
static const char *const losses[] = {"onnection reset by peer",
                                     "onnection closed by",
                                     "Connection was likely closed",
                                     "Broken pipe",
                                     "remote process exit",
                                     "ncclRemoteError",
                                     "unhandled system error",
                                     "ncclSystemError",
                                     "communicator was aborted",
                                     "retrieving ncclUniqueId",
                                     "Application timeout caused pair closure",
                                     "gloo/transport",
                                     "ncclInternalError",
                                     "internal error - please",
                                     "internal error, NCCL",
                                     "ailed to recv",
                                     "peer GPU memory",
                                     "DistNetworkError",
                                     "DistStoreError",
                                     "Rendezvous",
                                     "SignalException",
                                     "KeyboardInterrupt",
                                     "killed by signal: Terminated",
                                     "killed by signal: Aborted",
                                     "ActorDiedError",
                                     "RayActorError",
                                     "EngineDeadError",
                                     "Detected mismatch between collectives",
                                     "DDP expects same model",
                                     "op.preamble.length <= op.nbytes",
                                     NULL};

// What a launcher raises to pass on its workers' failures.
static const char *const relays[] = {"ChildFailedError", "ProcessRaisedException",
                                     "ProcessExitedException", NULL};

static bool is_one_process(const rk_log_origin *writer) {
    return writer->rank >= 0 || writer->local_rank >= 0 || writer->pid >= 0;
}

// NULL if there is no room.
static rk_traceback *traceback_of(rk_log_evidence *log, const rk_log_line *line) {
    int number = rk_log_intern(log, &log->writers, &line->origin, RK_MAX_LOG_RECORDS);
    if (number < 0 ||
        (number == log->tracebacks.count &&
         !RK_LOG_PUSH(log, &log->tracebacks, (rk_traceback){.own = -1, .secondary = -1})))
        return NULL;
    return &log->tracebacks.items[number];
}

// Whether a new error of the writer's own takes the place of its last.
static bool replaces_own(const rk_log_evidence *log, const rk_traceback *traceback,
                         rk_error_kind kind) {
    const rk_logged_error *own = &log->errors.items[traceback->own];
    return traceback->is_chained || own->is_outlived ||
           (own->kind == RK_PRINTED && (kind == RK_UNCAUGHT || log->steps > own->steps));
}

void rk_read_traceback_title(rk_log_evidence *log, rk_log_line *line, const char *at) {
    rk_traceback *traceback = traceback_of(log, line);
    if (!traceback)
        return;
    // A DataLoader repeats its worker's exception under this title.
    static const char original[] = "Original ";
    traceback->column = (int)(at - line->body);
    if (traceback->column >= (int)strlen(original) &&
        rk_starts_with(at - strlen(original), original)) {
        traceback->column -= (int)strlen(original);
        traceback->is_chained = true;
    }
    // A logger's warning, such as torch.compile gives when it falls back.
    traceback->is_harmless |= (line->body[0] == 'W' && isdigit((unsigned char)line->body[1])) ||
                              memmem(line->body, traceback->column, "WARN", strlen("WARN"));
    traceback->open = line->origin.rank >= 0 ? 1 : traceback->open % RK_MAX_LOG_ERRORS + 1;
    traceback->location_owner = RK_FRAMEWORK_CODE;
    traceback->location.text[0] = '\0';
    traceback->reaches_top = false;
    traceback->is_repeated =
        traceback->own >= 0 &&
        !replaces_own(log, traceback, line->origin.rank >= 0 ? RK_UNCAUGHT : RK_PRINTED) &&
        log->spawned_rank < 0;
}

void rk_read_chain_link(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)at;
    rk_traceback *traceback = traceback_of(log, line);
    if (traceback)
        traceback->is_chained = true;
}

void rk_read_harmless_title(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)at;
    rk_traceback *traceback = traceback_of(log, line);
    if (traceback)
        traceback->is_harmless = true;
}

// Each writer keeps one error of its own and one secondary error. Gives NULL if this is neither.
static rk_logged_error *add_exception(rk_log_evidence *log, const rk_log_line *line,
                                      rk_traceback *traceback, rk_error_kind kind,
                                      const char *text) {
    bool is_timeout = rk_mentions_any(text, timeouts);
    if (is_timeout && kind == RK_UNCAUGHT)
        rk_log_timeout(log, &line->moment);
    if (traceback->secondary >= 0 && (traceback->is_chained || is_one_process(&line->origin)) &&
        log->errors.items[traceback->secondary].steps == log->steps)
        return NULL;
    bool is_secondary = is_timeout || rk_mentions_any(text, losses);
    int *slot = is_secondary ? &traceback->secondary : &traceback->own;
    if (*slot >= 0 && (is_secondary ? log->errors.items[*slot].steps == log->steps
                                    : !replaces_own(log, traceback, kind)))
        return NULL;
    if (is_secondary && !rk_has_room_for_effects(log))
        return NULL;
    rk_logged_error *error = rk_log_error(log, line, kind, "raised %s", text);
    if (!error)
        return NULL;
    error->is_secondary = is_secondary;
    error->is_timeout = is_timeout;
    if (*slot >= 0)
        log->errors.items[*slot] = log->errors.items[--log->errors.count];
    else
        *slot = log->errors.count - 1;
    traceback->steps = 0;
    return &log->errors.items[*slot];
}

void rk_read_native_exception(rk_log_evidence *log, rk_log_line *line, const char *at) {
    const char *text = strchr(at, ':') + 1;
    text += strspn(text, " ");
    // The watchdog's own timeout has been read where it stands, or will be once the line is whole.
    bool is_watchdogs =
        *text == '[' || strlen(text) < strlen("[Rank 0]") || strstr(text, "WorkNCCL(");
    rk_traceback *traceback = is_watchdogs ? NULL : traceback_of(log, line);
    line->is_cut = is_watchdogs;
    if (traceback)
        add_exception(log, line, traceback, RK_UNCAUGHT, text);
}

void rk_read_fatal_error(rk_log_evidence *log, rk_log_line *line, const char *at) {
    rk_logged_error *error = rk_log_error(log, line, RK_UNCAUGHT, "crashed: %s", at);
    if (!error)
        return;
    error->failure.is_crash = true;
    error->is_secondary = strstr(at, "Aborted"); // as the watchdog ends a process
}

// The innermost frame of the user's, or else of a library's.
static bool read_frame(rk_traceback *traceback, const char *at) {
    const char *end = rk_scan(&at, " File \"") ? strchr(at, '"') : NULL;
    const char *rest = end;
    int64_t number = 0;
    char path[PATH_MAX];
    if (!end || end - at >= PATH_MAX || !rk_scan(&rest, "\", line %d", &number))
        return false;
    if (traceback->is_repeated)
        return true;
    *(char *)mempcpy(path, at, end - at) = '\0';
    rk_scan(&rest, ", in ");
    traceback->reaches_top |= !traceback->location.text[0] && rk_starts_with(rest, "<module>");
    int owner = (int)rk_owner_of(path, rest);
    if (owner != RK_FRAMEWORK_CODE && owner >= traceback->location_owner) {
        traceback->location_owner = owner;
        traceback->location = rk_location_label(path, number);
    }
    return true;
}

// "ValueError: ..." or "pkg.BadShard", but not another rank's "Epoch: 3" or "INFO: ...".
static bool is_exception(const char *text, bool is_expected) {
    rk_label name;
    if (!isalpha((unsigned char)*text) && *text != '_')
        return false;
    if (!rk_scan(&text, "%w", &name) || (*text && *text != ':' && *text != '('))
        return false;
    const char *dot = strrchr(name.text, '.');
    const char *last = dot ? dot + 1 : name.text;
    if (!is_expected)
        return *text == ':' && strlen(last) > strlen("Error") &&
               strcmp(strchr(last, '\0') - strlen("Error"), "Error") == 0;
    int humps = 0;
    for (const char *at = last; *at; at++)
        humps += isupper((unsigned char)at[0]) && islower((unsigned char)at[1]);
    return !strstr(last, "Warning") &&
           (humps > 1 || (dot && (humps > 0 || strcmp(last, "error") == 0)) ||
            strcmp(last, "Exception") == 0 ||
            (strstr(last, "Error") && strcmp(last, "Error") != 0));
}

void rk_read_lone_exception(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)at;
    rk_traceback *traceback = is_exception(line->body, false) ? traceback_of(log, line) : NULL;
    if (!traceback || traceback->open > 0)
        return;
    rk_read_traceback_title(log, line, line->body);
    traceback->reaches_top = true;
}

// The loss of a peer and a timeout are among these.
static bool is_torchs(const char *exception) {
    return rk_starts_with(exception, "RuntimeError") ||
           rk_starts_with(exception, "torch.distributed.");
}

// Every line of a rank's exception has its prefix, so the next line is a piece of it only if that
// has none. Words there can show that the exception is secondary.
static void read_wrapped_exception(rk_log_evidence *log, const rk_log_line *line) {
    enum { NARROWEST = 60 };
    size_t width = log->wrapped.width;
    log->wrapped.width = 0;
    if (width < NARROWEST || line->origin.rank >= 0 || line->moment.line != log->wrapped.line + 1 ||
        strlen(line->text) > width || is_exception(line->body, false))
        return;
    rk_traceback *traceback = &log->tracebacks.items[log->wrapped.writer];
    int number = traceback->own >= 0 ? traceback->own : traceback->secondary;
    rk_logged_error *error = &log->errors.items[number];
    char *text = log->wrapped.text;
    rk_text_append(text, sizeof log->wrapped.text, "%s",
                   line->origin.node == error->origin.node ? line->body : line->text);
    log->wrapped.line++;
    log->wrapped.width = strlen(line->text) == width ? width : 0;
    error->is_timeout = rk_mentions_any(text, timeouts);
    if (!error->is_timeout && !rk_mentions_any(text, losses))
        return;
    if (error->is_timeout)
        rk_log_timeout(log, &error->moment);
    error->is_secondary = true;
    error->failure.what[0] = '\0';
    rk_text_append(error->failure.what, sizeof error->failure.what, "raised %s", text);
    traceback->secondary = number;
    traceback->own = -1;
}

static void end_traceback(rk_log_evidence *log, rk_log_line line, rk_traceback *traceback,
                          const char *text) {
    // PyTorch's hook for uncaught exceptions puts the rank before each line.
    bool is_uncaught = (line.origin.rank >= 0 && traceback->column == 0) || log->spawned_rank >= 0;
    bool is_relay =
        rk_mentions_any(text, relays) || (strstr(text, "CalledProcessError") && !is_uncaught);
    rk_logged_error *error = NULL;
    if (!is_relay && !traceback->is_harmless) {
        if (log->spawned_rank >= 0)
            line.origin.local_rank = log->spawned_rank;
        log->spawned_rank = -1;
        error = add_exception(log, &line, traceback, is_uncaught ? RK_UNCAUGHT : RK_PRINTED, text);
    }
    if (error) {
        error->failure.location = traceback->location;
        error->reaches_top = traceback->reaches_top;
    }
    if (error && line.origin.rank >= 0 && is_uncaught && is_torchs(text) &&
        (!error->is_secondary || traceback->own < 0)) {
        log->wrapped.writer = (int)(traceback - log->tracebacks.items);
        log->wrapped.line = line.moment.line;
        log->wrapped.width = strlen(line.text);
        rk_text_copy(log->wrapped.text, sizeof log->wrapped.text, text);
    }
    traceback->open -= traceback->open > 0;
    traceback->is_harmless = traceback->is_chained = false;
}

void rk_read_plain_line(rk_log_evidence *log, const rk_log_line *line) {
    enum { STEPS_TO_OUTLIVE = 2 };
    read_wrapped_exception(log, line);
    int known = rk_interned_find(&log->writers, &line->origin);
    rk_traceback *traceback = known < 0 ? NULL : &log->tracebacks.items[known];
    const char *text = line->body;
    if (traceback && traceback->open > 0) {
        if (strnlen(text, traceback->column + 1) > (size_t)traceback->column)
            text += traceback->column;
        if (read_frame(traceback, text) || *text == ' ')
            return;
        if (is_exception(text, true)) {
            end_traceback(log, *line, traceback, text);
            return;
        }
    } else if (line->origin.rank >= 0 &&
               (rk_scan(&text, " File \"") || is_exception(text, false))) {
        // A paste can begin within a traceback.
        traceback = traceback_of(log, line);
        if (traceback && (traceback->open = read_frame(traceback, line->body)) == 0 &&
            text == line->body)
            end_traceback(log, *line, traceback, text);
        return;
    }
    if (!line->shows_training || line->is_read || !strpbrk(line->body, "0123456789"))
        return;
    log->steps++;
    if (traceback && traceback->own >= 0 && is_one_process(&line->origin) &&
        ++traceback->steps >= STEPS_TO_OUTLIVE)
        log->errors.items[traceback->own].is_outlived = true;
}
