#include "harness/diagnose/logs/ras_lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/logs/scan.h"
#include "runtime/base/random.h"

enum { MOST_RECORDS = 1024, MOST_TALLIES = 64 };

void rk_read_ras_title(rk_log_evidence *log, rk_log_line *line, const char *at) {
    (void)line, (void)at;
    log->ras.reports++;
    log->ras.unanswering = 0;
    log->ras.section = RK_RAS_SUMMARY;
    log->ras.group_sizes.count = 0;
}

void rk_read_ras_communicator(rk_log_evidence *log, rk_log_line *line, const char *at) {
    rk_ras_reports *ras = &log->ras;
    const char *start = memrchr(line->text, '#', at - line->text);
    int group = 0;
    if (!start || !rk_scan(&start, "#%r-%_ (%x) ", &group, &ras->communicator))
        return;
    ras->reports += ras->reports == 0; // a paste may begin here
    ras->size = group < ras->group_sizes.count ? ras->group_sizes.items[group] : 0;
    ras->section = rk_scan(&start, "INCOMPLETE") ? RK_RAS_MISSING : RK_RAS_ELSEWHERE;
    if (rk_scan(&start, "ERROR"))
        rk_log_secondary(
            log, line,
            rk_label_of("ncclras reports an error in communicator %016" PRIx64, ras->communicator)
                .text,
            false);
}

// The rows of the two tables.
static bool read_row(rk_log_evidence *log, const char *at) {
    rk_ras_reports *ras = &log->ras;
    rk_label cell;
    int group = 0;
    int size = 0;
    const char *rest = at;
    if (rk_scan(&rest, " %r %w %w %w %r %w %w", &group, &cell, &cell, &cell, &size, &cell, &cell))
        return group != ras->group_sizes.count || RK_LOG_PUSH(log, &ras->group_sizes, size);
    if (!rk_scan(&at, " %_ %w %w %w %r ", &cell, &cell, &cell, &size) || *at)
        return false;
    ras->gpus = size;
    return true;
}

static void open_counts(rk_log_evidence *log, const char *op) {
    rk_ras_reports *ras = &log->ras;
    rk_ras_counts fresh = {.communicator = ras->communicator};
    rk_text_copy(fresh.op, sizeof fresh.op, op);
    int number = 0;
    while (number < ras->counts.count &&
           (ras->counts.items[number].communicator != fresh.communicator ||
            strcmp(ras->counts.items[number].op, fresh.op) != 0))
        number++;
    ras->section = RK_RAS_ELSEWHERE;
    log->is_full |= number == MOST_RECORDS;
    if (number == MOST_RECORDS ||
        (number == ras->counts.count && !RK_LOG_PUSH(log, &ras->counts, fresh)))
        return;
    rk_ras_counts *counts = &ras->counts.items[number];
    ras->reports += counts->report == ras->reports; // the next report's title was cut
    counts->former_digest = counts->report == ras->reports - 1 ? counts->digest : 0;
    counts->digest = 0;
    counts->report = ras->reports;
    RK_EACH(tally, counts->tallies)
        free(tally->ranks.items);
    counts->tallies.count = 0;
    ras->current = number;
    ras->section = RK_RAS_COUNTS;
}

static bool read_tally(rk_log_evidence *log, const char *at) {
    rk_ras_counts *counts = &log->ras.counts.items[log->ras.current];
    rk_ras_tally fresh = {.size = 1};
    int rank = -1;
    if (!rk_scan(&at, " Rank %r ", &rank) && !rk_scan(&at, " %r ranks ", &fresh.size))
        return false;
    bool is_new = rk_scan(&at, rank < 0 ? "have " : "has ");
    if (is_new && !rk_scan(&at, "not launched") &&
        !(rk_scan(&at, "launched up to operation %d", &fresh.launched) && fresh.launched >= 0))
        return false;
    if (is_new &&
        (counts->tallies.count == MOST_TALLIES || !RK_LOG_PUSH(log, &counts->tallies, fresh)))
        return true;
    if (is_new)
        counts->digest = rk_random_bits(rk_random_bits(counts->digest, fresh.launched), fresh.size);
    if (rank >= 0 && counts->tallies.count > 0) {
        rk_ras_tally *tally = &counts->tallies.items[counts->tallies.count - 1];
        if (tally->ranks.count < tally->size)
            (void)RK_LOG_PUSH(log, &tally->ranks, rank);
    }
    return true;
}

static void name_rank(const rk_ras_reports *ras, rk_ras_absence *absence, int rank) {
    if (rank >= 0 && ras->size >= absence->size) {
        absence->rank = rank;
        absence->size = ras->size;
    }
}

static void add_absence(rk_log_evidence *log, uint64_t process, rk_label name, int rank) {
    rk_ras_reports *ras = &log->ras;
    rk_ras_absence fresh = {.process = process, .rank = -1, .name = name};
    int number = 0;
    while (number < ras->absences.count && ras->absences.items[number].process != process)
        number++;
    if (number == MOST_RECORDS ||
        (number == ras->absences.count && !RK_LOG_PUSH(log, &ras->absences, fresh)))
        return;
    rk_ras_absence *absence = &ras->absences.items[number];
    absence->report = ras->reports;
    absence->is_dead |= ras->section == RK_RAS_DEAD;
    name_rank(ras, absence, rank);
}

// A rank that is listed without its process. Ranks also go missing while a communicator is set up
// or destroyed, so it counts only if some process did not answer.
static void add_missing_rank(rk_log_evidence *log, int rank) {
    rk_ras_reports *ras = &log->ras;
    RK_EACH(absence, ras->absences)
        if (ras->unanswering == 1 && absence->report == ras->reports) {
            name_rank(ras, absence, rank);
            return;
        }
    if (ras->unanswering > 0)
        add_absence(log, rk_random_bits(ras->communicator, rank),
                    rk_label_of("rank %d of communicator %016" PRIx64, rank, ras->communicator),
                    rank);
}

static bool read_absence(rk_log_evidence *log, const char *at) {
    int rank = -1;
    if (rk_scan(&at, " The missing rank:") || rk_scan(&at, " The missing ranks:")) {
        for (; rk_scan(&at, " %r", &rank); rk_scan(&at, ","))
            add_missing_rank(log, rank);
        return true;
    }
    int64_t pid = 0;
    rk_label node;
    bool has_rank = rk_scan(&at, " Rank %r --", &rank);
    bool has_process = has_rank ? rk_scan_after(at, "process", " %d on node %w", &pid, &node)
                                : rk_scan(&at, " Process %d on node %w", &pid, &node);
    if (has_process)
        add_absence(log, rk_hash_text(pid, node.text, strchr(node.text, '\0')),
                    rk_label_of("process %" PRId64 " on node %s", pid, node.text), rank);
    else if (has_rank)
        add_missing_rank(log, rank);
    return has_rank || has_process;
}

static void count_unanswering(rk_ras_reports *ras, int count) {
    ras->unanswering += ras->unanswering < RK_MAX_SNAPSHOT_RANKS ? count : 0;
}

bool rk_read_ras_line(rk_log_evidence *log, const rk_log_line *line) {
    rk_ras_reports *ras = &log->ras;
    const char *at = line->body;
    rk_label op;
    int count = 0;
    if (ras->reports == 0)
        return false;
    if (rk_scan(&at, " Communicator ranks have different %w operation counts", &op)) {
        open_counts(log, op.text);
    } else if (rk_scan(&at, " Communicator ranks have different")) {
        ras->section = RK_RAS_ELSEWHERE;
    } else if (rk_scan(&at, " Missing communicator data")) {
        ras->section = RK_RAS_MISSING;
        if (rk_scan(&at, " from %r job process", &count))
            count_unanswering(ras, count);
    } else if (rk_scan(&at, " %r job process", &count)) {
        ras->section = strstr(at, "considered dead") ? RK_RAS_DEAD : RK_RAS_ELSEWHERE;
        count_unanswering(ras, ras->section == RK_RAS_DEAD ? count : 0);
    } else if (ras->section == RK_RAS_SUMMARY) {
        return read_row(log, at);
    } else {
        return ras->section == RK_RAS_COUNTS
                   ? read_tally(log, at)
                   : ras->section != RK_RAS_ELSEWHERE && read_absence(log, at);
    }
    return true;
}
