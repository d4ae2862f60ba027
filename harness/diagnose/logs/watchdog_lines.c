#include "harness/diagnose/logs/watchdog_lines.h"

#include <limits.h>
#include <string.h>

#include "harness/diagnose/code_owner.h"
#include "harness/diagnose/logs/scan.h"

static void raise_era(rk_log_evidence *log, rk_torch_era era) {
    log->era = era > log->era ? era : log->era;
}

void rk_read_torch_header(rk_log_evidence *log, rk_log_line *line, const char *at) {
    const char *start = memrchr(line->text, '[', at - line->text);
    line->moment.written = start ? rk_time_of_day(start, at) : -1;
    line->group.name[0] = '\0';
    line->group_rank = -1;
    const char *end = strchr(at, '\0');
    while (end[-1] == ' ')
        end--;
    line->is_cut = end[-1] != '.';
    raise_era(log, line->origin.rank >= 0 || line->moment.written >= 0 ? RK_TORCH_2_2 : RK_TORCH_1);
}

void rk_read_group_rank(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)log;
    int rank = -1;
    if (rk_scan(&at, "[Rank %r]", &rank))
        line->group_rank = rank;
}

void rk_read_process_group(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)log;
    rk_label name;
    rk_log_group group = {0};
    bool has_guid = rk_scan(&at, "[PG ID %_ PG GUID %w", &name);
    if (!has_guid && !rk_scan(&at, "[PG %w", &name))
        return;
    if (rk_scan(&at, " (")) {
        size_t length = strcspn(at, ")");
        rk_text_append(group.purpose, sizeof group.purpose, "%.*s", (int)length, at);
        at += length + (at[length] != '\0');
    }
    if (!rk_scan(&at, " Rank %r]", &group.rank))
        return;
    rk_text_copy(group.name, sizeof group.name, name.text);
    // The header has had a time since PyTorch 2.4, which also began to print the group's name.
    group.is_local = !has_guid && line->moment.written < 0 && strcmp(group.name, "0") != 0;
    line->group = group;
    // This outweighs a prefix, which under `torchrun --role rank --tee 3` can be a local rank.
    if (strcmp(group.name, "0") == 0)
        line->origin.rank = group.rank;
}

enum { COUNTERS_ONLY = -1 };

// The report of the line's writer on this operation, which may be new. NULL if there is no room.
static rk_watchdog_report *report_on(rk_log_evidence *log, const rk_log_line *line,
                                     int64_t sequence) {
    int group_rank = line->group_rank;
    if (group_rank < 0 && line->group.name[0])
        group_rank = line->group.rank;
    struct {
        rk_log_origin writer;
        int64_t sequence;
    } key = {line->origin, sequence};
    if (line->origin.rank >= 0)
        key.writer = (rk_log_origin){.pid = INT_MIN, .rank = line->origin.rank};
    else if ((key.writer.rank = group_rank) < 0)
        return NULL;
    log->report_keys.key_size = sizeof key;
    int number = rk_log_intern(log, &log->report_keys, &key, RK_MAX_LOG_RECORDS);
    if (number == log->reports.count) {
        rk_log_sighting(log, line->origin.rank >= 0 ? line->origin : key.writer,
                        line->origin.rank >= 0);
        rk_watchdog_report added = {.origin = line->origin,
                                    .moment = line->moment,
                                    .group_rank = group_rank,
                                    .sequence = sequence,
                                    .in = -1,
                                    .out = -1,
                                    .enqueued = -1,
                                    .site = -1};
        number = RK_LOG_PUSH(log, &log->reports, added) ? number : -1;
    }
    if (number < 0)
        return NULL;
    rk_watchdog_report *report = &log->reports.items[number];
    if (line->group.name[0] && (!report->group.name[0] || report->group.is_local))
        report->group = line->group;
    else if (line->group.name[0])
        report->is_ambiguous |= strcmp(report->group.name, line->group.name) != 0;
    return report;
}

// "[[8, 1024]]", as PyTorch 1.11 gives the tensors. -1 unless there is just one.
static int64_t read_shape(const char **at) {
    int64_t count = rk_scan(at, "[[") || rk_scan(at, "[") ? 1 : -1;
    for (int64_t extent; rk_scan(at, " %d", &extent); rk_scan(at, ","))
        count = count >= 0 && extent > 0 && extent <= RK_MAX_ELEMENTS / count ? count * extent : -1;
    const char *end = strstr(*at, ", Timeout");
    count = end && strspn(*at, "]") == (size_t)(end - *at) ? count : -1;
    *at = end ? end : *at;
    return count;
}

void rk_read_timed_out_work(rk_log_evidence *log, rk_log_line *line, const char *at) {
    const char *start = at;
    int64_t sequence = 0;
    int64_t in = -1;
    int64_t out = -1;
    int64_t waited = 0;
    rk_label op;
    rk_scan(&at, "WorkNCCL(");
    rk_scan(&at, "SeqNum=%d,", &sequence);
    bool is_whole = rk_scan(&at, " OpType=%w", &op);
    if (rk_scan(&at, ", TensorShape="))
        in = read_shape(&at);
    else if (rk_scan(&at, ", NumelIn=%d", &in))
        is_whole &= rk_scan(&at, ", NumelOut=%d", &out);
    rk_scan(&at, ", Timeout(ms)=%_");
    is_whole &= rk_scan(&at, ")");
    // Other messages name a work too, as when NCCL reports an error in it.
    bool has_timed_out = rk_scan(&at, " ran for %d milli", &waited) || rk_scan(&at, " timed out") ||
                         memmem(line->text, start - line->text, "timeout:", strlen("timeout:"));
    if (has_timed_out)
        rk_log_timeout(log, &line->moment);
    line->is_cut = !is_whole;
    line->has_record = is_whole;
    if (!is_whole || !has_timed_out || sequence < 0 || in > RK_MAX_ELEMENTS)
        return;
    rk_watchdog_report *report = report_on(log, line, sequence);
    if (!report)
        return;
    if (report->op[0]) {
        // Without global ranks, another duration is the only sign of another process.
        report->is_ambiguous |=
            strcmp(report->op, op.text) != 0 || report->in != in ||
            (line->origin.rank < 0 && waited && report->waited && waited != report->waited);
    } else {
        rk_text_copy(report->op, sizeof report->op, op.text);
        report->in = in;
        report->out = out;
        report->waited = waited;
    }
    int folded = rk_folded_lines(line);
    report->folded = folded > report->folded ? folded : report->folded;
    report->has_timed_out = true;
    log->last_report = (int)(report - log->reports.items);
}

// The number of the operation that failed, or 0.
static int64_t failed_work(rk_log_evidence *log, const rk_log_line *line, const char *end) {
    int64_t sequence = 0;
    const char *at = line->body;
    for (const char *colon; (colon = memchr(at, ':', end - at));) {
        at = colon + 1;
        const char *rest = at;
        int64_t number = 0;
        bool is_newer = rk_scan(&rest, " %d PG status", &number);
        if (is_newer || rk_scan(&rest, " %d, last", &number))
            sequence = number;
        if (is_newer)
            raise_era(log, RK_TORCH_2_6);
    }
    return sequence;
}

void rk_read_work_counters(rk_log_evidence *log, rk_log_line *line, const char *at) {
    const char *start = at;
    int64_t enqueued = -1;
    int64_t completed = -1;
    if (!rk_scan(&at, "enqueued NCCL work: %d, last completed NCCL work: %d", &enqueued,
                 &completed) &&
        !rk_scan(&at, "enqueued work: %d, last completed work: %d", &enqueued, &completed))
        return;
    int64_t sequence = failed_work(log, line, start);
    bool is_dump_signal = sequence <= 0;
    line->is_cut = is_dump_signal && *at != '.';
    if (line->is_cut)
        return;
    line->has_record = true;
    if (is_dump_signal && !line->group.name[0] && line->origin.rank >= 0)
        line->group = (rk_log_group){.name = "0", .rank = line->origin.rank};
    if (strstr(line->body, is_dump_signal ? "timeout" : "Timeout at"))
        rk_log_timeout(log, &line->moment);
    rk_watchdog_report *report = report_on(log, line, is_dump_signal ? COUNTERS_ONLY : sequence);
    if (!report)
        return;
    report->enqueued = enqueued > 0 ? enqueued : 0;
    report->completed = completed > 0 ? completed : 0;
    if (is_dump_signal) {
        report->sequence = report->completed + 1;
        return;
    }
    if (report->completed >= sequence) // PyTorch 2.3 prints garbage before the first has finished
        report->completed = 0;
    log->has_failed_work = true;
    log->last_report = (int)(report - log->reports.items);
}

void rk_read_stack_title(rk_log_evidence *log, rk_log_line *line, const char *at) {
    enum { MOST_SEARCHED = 64 };
    raise_era(log, RK_TORCH_2_6);
    line->is_cut = false;
    memset(&log->stack, 0, sizeof log->stack); // the site is a key
    log->stack.report = -1;
    if (strstr(at, "not found"))
        return;
    for (int i = 0; i < MOST_SEARCHED && i < log->reports.count; i++) {
        int number = i == 0 ? log->last_report : log->reports.count - i;
        if (number >= 0 && log->reports.items[number].origin.rank == line->origin.rank &&
            log->reports.items[number].has_timed_out) {
            log->stack.report = log->reports.items[number].site < 0 ? number : -1;
            return;
        }
    }
}

bool rk_read_stack_frame(rk_log_evidence *log, const rk_log_line *line) {
    const char *at = line->body;
    const char *file = *at == '#' && rk_scan(&at, "#%_ ") ? strstr(at, " from ") : NULL;
    const char *colon = file ? strrchr(file, ':') : NULL;
    if (!colon || log->stack.report < 0)
        return colon != NULL;
    rk_watchdog_report *report = &log->reports.items[log->stack.report];
    if (report->origin.node != line->origin.node)
        return true;
    rk_label function = rk_label_of("%.*s", (int)(file - at), at);
    file += strlen(" from ");
    char path[PATH_MAX] = "";
    rk_text_append(path, sizeof path, "%.*s", (int)(colon - file), file);
    int64_t number = 0;
    rk_scan(&colon, ":%d", &number);
    rk_label location = rk_location_label(path, number);
    int owner = (int)rk_owner_of(path, function.text);
    rk_snapshot_call_site *site = &log->stack.site;
    if (!site->line.text[0] && !site->through[0] && rk_wrapper_of(path))
        rk_text_copy(site->through, sizeof site->through, rk_wrapper_of(path));
    if (owner > log->stack.owner) {
        log->stack.owner = owner;
        site->line = location;
        site->caller = (rk_label){""};
    } else if (owner == log->stack.owner && site->line.text[0] && !site->caller.text[0]) {
        site->caller = location;
    }
    report->site = rk_log_intern(log, &log->sites, site, RK_MAX_LOG_ERRORS);
    return true;
}

void rk_read_bare_timeout(rk_log_evidence *log, rk_log_line *line, const char *at) {
    line->is_cut = false;
    rk_log_timeout(log, &line->moment);
    rk_log_secondary(log, line, rk_label_of("%.*s", (int)strcspn(at, "."), at).text, true);
}

void rk_read_stuck_watchdog(rk_log_evidence *log, rk_log_line *line, const char *at) {
    int known = log->errors.count;
    rk_read_bare_timeout(log, line, at);
    if (log->errors.count > known)
        log->errors.items[known].is_stuck = true;
}

void rk_read_nccl2_message(rk_log_evidence *log, rk_log_line *line, const char *at) {
    const char *timeout = strstr(at, "Operation timed out after");
    raise_era(log, RK_TORCH_2_6);
    line->is_cut = false;
    if (timeout)
        rk_read_bare_timeout(log, line, timeout);
}
