// A message is found by a marker anywhere in its line, so that an unknown prefix, a progress bar or
// another rank's text before it does no harm. One pass over a line finds all the markers.
#include "harness/diagnose/logs/log_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/logs/launcher_lines.h"
#include "harness/diagnose/logs/line_stream.h"
#include "harness/diagnose/logs/log_snapshot.h"
#include "harness/diagnose/logs/nccl_lines.h"
#include "harness/diagnose/logs/ras_lines.h"
#include "harness/diagnose/logs/scan.h"
#include "harness/diagnose/logs/traceback_lines.h"
#include "harness/diagnose/logs/watchdog_lines.h"

enum { KEPT_ATTEMPTS = 4, MOST_WRAPS = 8, LONGEST_WRAPPED = 2048 };

enum {
    RELEVANT = 1 << 0, // only a distributed job writes it
    TRAINING = 1 << 1,
    RESTART = 1 << 2,
    MAY_WRAP = 1 << 3, // its reader can be given the same message again, with more of it
};

// Each has at least four bytes.
static const struct marker {
    const char *text;
    rk_message_reader *read;
    int traits;
} markers[] = {
    {"ProcessGroupNCCL.cpp:", rk_read_torch_header, RELEVANT | MAY_WRAP},
    {"[Rank", rk_read_group_rank, MAY_WRAP},
    {"[PG ", rk_read_process_group, MAY_WRAP},
    {"WorkNCCL(", rk_read_timed_out_work, RELEVANT | MAY_WRAP},
    {"enqueued", rk_read_work_counters, MAY_WRAP},
    {"Stack trace of the failed collective", rk_read_stack_title, RELEVANT},
    {"watchdog got stuck for", rk_read_stuck_watchdog, RELEVANT},
    {"Heartbeat monitor timed out", rk_read_bare_timeout, RELEVANT},
    {"timeout watchdog detected operation timeout", rk_read_bare_timeout, RELEVANT},
    {"collective operation timed out", rk_read_bare_timeout, RELEVANT},
    {"NCCL operation timed out", rk_read_bare_timeout, RELEVANT},
    {"[TC]", rk_read_nccl2_message, RELEVANT},
    {"NCCL INFO", rk_read_nccl_info, RELEVANT | MAY_WRAP},
    {": opCount ", rk_read_stray_call, 0},
    {"NCCL WARN", rk_read_nccl_warning, RELEVANT},
    {"Job summary", rk_read_ras_title, 0},
    {") MISMATCH", rk_read_ras_communicator, RELEVANT},
    {") INCOMPLETE", rk_read_ras_communicator, RELEVANT},
    {") ERROR", rk_read_ras_communicator, 0},
    {"Traceback (most recent call last)", rk_read_traceback_title, 0},
    {"During handling of the above", rk_read_chain_link, 0},
    {"was the direct cause of the following", rk_read_chain_link, 0},
    {"Exception ignored ", rk_read_harmless_title, 0},
    {"Exception in thread ", rk_read_harmless_title, 0},
    {"--- Logging error ---", rk_read_harmless_title, 0},
    {"DistBackendError:", rk_read_lone_exception, RELEVANT},
    {"DistStoreError:", rk_read_lone_exception, RELEVANT},
    {"RuntimeError: NCCL", rk_read_lone_exception, RELEVANT},
    {"RuntimeError: CUDA", rk_read_lone_exception, 0},
    {"OutOfMemoryError:", rk_read_lone_exception, 0},
    {"retrieving ncclUniqueId", rk_read_lone_exception, RELEVANT},
    {"what():", rk_read_native_exception, 0},
    {"terminated with exception:", rk_read_native_exception, RELEVANT},
    {"Fatal Python error:", rk_read_fatal_error, 0},
    {"failed (exitcode:", rk_read_first_exit, RELEVANT},
    {"Root Cause (first observed", rk_read_root_cause, RELEVANT},
    {"time      : ", rk_skip_to_summary_field, 0},
    {"rank      : ", rk_skip_to_summary_field, 0},
    {"exitcode  : ", rk_skip_to_summary_field, 0},
    {"exits with return code", rk_read_deepspeed_exit, 0},
    {"-- Process ", rk_read_spawned_exit, 0},
    {"ProcessRaisedException", NULL, RELEVANT},
    {"ProcessExitedException:", rk_read_spawned_exit, RELEVANT},
    {"process rank ", rk_read_mpirun_exit, 0},
    {"srun: error:", rk_read_srun_exit, 0},
    {"oom-kill event", rk_read_oom_kill, 0},
    {"oom_kill event", rk_read_oom_kill, 0},
    {"ut of memory: Killed process", rk_read_oom_kill, 0},
    {"CANCELLED AT", rk_read_cancellation, 0},
    {"srun: Terminating", rk_read_cancellation, 0},
    {"Job step aborted", rk_read_cancellation, 0},
    {"will restart worker group", NULL, RELEVANT | RESTART},
    {"Setting OMP_NUM_THREADS", NULL, RELEVANT},
    {"torch/distributed/", NULL, RELEVANT},
    {"torch.distributed.elastic", NULL, RELEVANT},
    {"ProcessGroupGloo", NULL, RELEVANT},
    {"NCCL version", NULL, RELEVANT},
    {"[c10d]", NULL, RELEVANT},
    {"[Gloo]", NULL, RELEVANT},
    {"loss", NULL, TRAINING},
    {"Loss", NULL, TRAINING},
    {"step", NULL, TRAINING},
    {"Step ", NULL, TRAINING},
    {"iter", NULL, TRAINING},
    {"poch", NULL, TRAINING},
    {"it/s", NULL, TRAINING},
    {"s/it", NULL, TRAINING},
};

static unsigned slot_of(const char *text) {
    uint32_t bytes;
    memcpy(&bytes, text, sizeof bytes);
    return (bytes * UINT32_C(2654435761)) / (UINT32_MAX / RK_MARKER_SLOTS + 1);
}

rk_status rk_log_reader_open(rk_log_reader *reader, rk_error *error) {
    *reader = (rk_log_reader){.attempts = calloc(KEPT_ATTEMPTS, sizeof(rk_log_evidence)),
                              .nodes.key_size = sizeof(uint64_t)};
    if (!reader->attempts)
        return rk_error_no_memory(error);
    for (int i = 0; i < KEPT_ATTEMPTS; i++)
        reader->attempts[i] = rk_empty_log_evidence();
    for (int i = 0; i < RK_LENGTH(markers); i++) {
        unsigned char *first = &reader->markers[slot_of(markers[i].text)];
        reader->next_marker[i] = *first;
        *first = i + 1;
    }
    return RK_OK;
}

// One file, while it is read.
typedef struct {
    rk_log_reader *reader;
    rk_log_origin origin;
    rk_log_moment moment; // of the line at hand, without its times
    int attempt;          // as its path tells
    bool is_relevant;
    // The start of a message that a terminal may have wrapped.
    char wrapped[LONGEST_WRAPPED + RK_LINE_PADDING];
    rk_log_origin wrapped_origin;
    int wraps; // its lines so far; 0 if there is none
} log_file;

// NULL if the attempt is no longer kept.
static rk_log_evidence *attempt_log(rk_log_reader *reader, int attempt) {
    if (attempt > reader->last_attempt + KEPT_ATTEMPTS)
        reader->last_attempt = attempt - KEPT_ATTEMPTS;
    while (reader->last_attempt < attempt)
        rk_log_evidence_close(&reader->attempts[++reader->last_attempt % KEPT_ATTEMPTS]);
    return attempt > reader->last_attempt - KEPT_ATTEMPTS
               ? &reader->attempts[attempt % KEPT_ATTEMPTS]
               : NULL;
}

static rk_log_evidence *log_of(const log_file *file, const rk_log_line *line,
                               rk_node_restarts **node) {
    int known = rk_interned_find(&file->reader->nodes, &line->origin.node);
    *node = known < 0 ? NULL : &file->reader->restarts.items[known];
    return attempt_log(file->reader, *node ? (*node)->attempt : file->attempt);
}

static void restart(log_file *file, rk_log_evidence *log, const rk_log_line *line,
                    rk_node_restarts *node) {
    rk_log_reader *reader = file->reader;
    if (node && node->has_lines)
        *node = (rk_node_restarts){.attempt = node->attempt + 1};
    else if (!node && reader->nodes.count < RK_MAX_LOG_RECORDS &&
             RK_LOG_PUSH(log, &reader->restarts, (rk_node_restarts){.attempt = file->attempt + 1}))
        log->is_out_of_memory |= rk_intern(&reader->nodes, &line->origin.node) < 0;
}

// Reads those whose markers have all the `needed` traits, and gives the traits that it found.
static int read_messages(const rk_log_reader *reader, rk_log_evidence *log, rk_log_line *line,
                         int needed) {
    int traits = 0;
    for (const char *at = line->text; *at; at++)
        for (int i = reader->markers[slot_of(at)]; i > 0; i = reader->next_marker[i - 1]) {
            const struct marker *marker = &markers[i - 1];
            if (*at != *marker->text || !rk_starts_with(at, marker->text) ||
                (needed & ~marker->traits))
                continue;
            traits |= marker->traits;
            if (!marker->read)
                continue;
            line->is_read = true;
            line->body = at < line->body ? at : line->body; // it only looked like a prefix
            marker->read(log, line, at);
        }
    return traits;
}

// Says whether it ends within a message.
static bool read_line(log_file *file, rk_log_line *line) {
    rk_node_restarts *node = NULL;
    rk_log_evidence *log = log_of(file, line, &node);
    if (log && rk_shows_restart(log, line)) {
        restart(file, log, line, node);
        log = log_of(file, line, &node);
    }
    if (!log)
        return false;
    if (line->origin.rank >= 0)
        rk_log_sighting(log, line->origin, true);
    int traits = read_messages(file->reader, log, line, 0);
    line->shows_training = traits & TRAINING;
    file->is_relevant |= (traits & RELEVANT) || line->origin.rank >= 0;
    if (!rk_read_stack_frame(log, line) && !rk_read_summary_field(log, line) &&
        !rk_read_ellipsis(log, line) && !rk_read_ras_line(log, line))
        rk_read_plain_line(log, line);
    if (traits & RESTART)
        restart(file, log, line, node);
    else if (node)
        node->has_lines |= line->is_read;
    return line->is_cut;
}

static void hold(log_file *file, const char *text, rk_log_origin origin) {
    size_t length = strnlen(text, LONGEST_WRAPPED);
    file->wraps = length < LONGEST_WRAPPED;
    file->wrapped_origin = origin;
    if (file->wraps)
        memcpy(file->wrapped, text, length + 1);
}

// A terminal wraps a line with its prefixes, so the rest has none. But what collects a terminal's
// output can put its own before each piece.
static bool read_as_continuation(log_file *file, const rk_log_line *line) {
    static const char *const openings[] = {"NCCL INFO", "NCCL WARN",   "ProcessGroupNCCL.cpp",
                                           "what():",   "Traceback (", NULL};
    int wraps = file->wraps;
    file->wraps = 0;
    if (wraps == 0 || wraps > MOST_WRAPS || line->origin.rank >= 0 ||
        rk_mentions_any(line->text, openings))
        return false;
    rk_log_line start = rk_read_prefixes(file->wrapped, file->wrapped_origin, file->moment);
    bool has_same_prefix = start.origin.node == line->origin.node &&
                           (start.origin.node != file->origin.node || line->moment.collected >= 0 ||
                            line->origin.local_rank >= 0 || strchr("[>", *line->text));
    const char *rest = has_same_prefix ? line->body : line->text;
    size_t length = strlen(file->wrapped);
    if (length + strlen(rest) >= LONGEST_WRAPPED)
        return false;
    memcpy(file->wrapped + length, rest, strlen(rest) + 1);
    rk_log_evidence *log = log_of(file, &start, &(rk_node_restarts *){NULL});
    if (!log)
        return false;
    start.is_cut = true;
    file->is_relevant |= read_messages(file->reader, log, &start, MAY_WRAP) & RELEVANT;
    file->wraps = start.is_cut ? wraps + 1 : 0;
    return start.has_record;
}

// Where another rank's line has run into this one, or NULL.
static char *next_writer(char *text) {
    for (char *at = text; *at && (at = strchr(at + 1, '['));) {
        const char *rest = at;
        if (at[1] == 'r' && rk_scan(&rest, "[rank%_]:"))
            return at;
    }
    return NULL;
}

static void read_physical_line(log_file *file, char *text) {
    rk_log_origin origin = file->origin;
    rk_log_moment moment = file->moment;
    moment.line = file->moment.line = ++file->reader->lines;
    while (text) {
        rk_log_line line = rk_read_prefixes(text, origin, moment);
        char *next = next_writer(text + (line.body - text));
        if (next)
            *next = '\0';
        if (!read_as_continuation(file, &line) && read_line(file, &line) && !file->wraps)
            hold(file, text, origin);
        if (next)
            *next = '[';
        origin.node = line.origin.node;
        origin.task = line.origin.task;
        moment.collected = line.moment.collected;
        text = next;
    }
}

// torchrun --log-dir writes RUN/attempt_0/LOCAL_RANK/stderr.log. A name such as rank3.log is
// trusted as far as a label of srun is.
static void read_path(log_file *file, const char *path) {
    const char *name = basename(path);
    const char *attempt = strstr(path, "attempt_");
    const char *end = strchr(path, '\0');
    file->origin = (rk_log_origin){.task = -1, .local_rank = -1, .pid = -1, .rank = -1};
    int number = -1;
    if (rk_scan_after(path, "attempt_", "%r/%r/", &number, &file->origin.local_rank)) {
        file->attempt = number;
        end = attempt;
    } else if (!strstr(name, "node") && (rk_scan_after(name, "rank", "%r", &number) ||
                                         rk_scan_after(name, "rank_", "%r", &number) ||
                                         rk_scan_after(name, "rank-", "%r", &number))) {
        file->origin.task = number;
    }
    file->origin.node = rk_hash_text(1, path, end);
}

rk_status rk_log_reader_add(rk_log_reader *reader, FILE *stream, const char *path,
                            bool *is_relevant, rk_error *error) {
    log_file file = {.reader = reader,
                     .moment = {.stream = reader->lines, .collected = -1, .written = -1}};
    read_path(&file, path);
    rk_line_stream lines;
    rk_status status = rk_line_stream_open(&lines, stream, error);
    for (char *text; status == RK_OK && (text = rk_next_line(&lines));)
        read_physical_line(&file, text);
    if (status == RK_OK && ferror(stream))
        status = rk_error_set(error, RK_INVALID, "cannot read it: %s", strerror(errno));
    reader->has_long_lines |= lines.has_long_lines && file.is_relevant;
    *is_relevant = file.is_relevant;
    rk_line_stream_close(&lines);
    return status;
}

rk_status rk_log_reader_finish(rk_log_reader *reader, rk_snapshot *snapshot, rk_error *error) {
    int chosen = reader->last_attempt;
    while (chosen >= 0 && attempt_log(reader, chosen) &&
           !rk_log_has_trouble(attempt_log(reader, chosen)))
        chosen--;
    if (chosen < 0 || !attempt_log(reader, chosen))
        chosen = reader->last_attempt;
    if (reader->last_attempt > 0)
        rk_add_sentence(&snapshot->unseen,
                        "The job's other attempts: it was started %d times, and only attempt %d is "
                        "judged here, counted from 1.",
                        reader->last_attempt + 1, chosen + 1);
    if (reader->has_long_lines)
        rk_add_sentence(&snapshot->unseen,
                        "A message within a line of more than %d bytes, if it lay where that line "
                        "was cut into pieces.",
                        RK_MAX_LOG_LINE);
    rk_log_evidence *log = attempt_log(reader, chosen);
    return !log->is_out_of_memory && rk_add_log_to_snapshot(log, snapshot)
               ? RK_OK
               : rk_error_no_memory(error);
}

void rk_log_reader_close(rk_log_reader *reader) {
    for (int i = 0; reader->attempts && i < KEPT_ATTEMPTS; i++)
        rk_log_evidence_close(&reader->attempts[i]);
    free(reader->attempts);
    free(reader->restarts.items);
    rk_interned_close(&reader->nodes);
}
