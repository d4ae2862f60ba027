#include "harness/diagnose/logs/log_evidence.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rk_log_evidence rk_empty_log_evidence(void) {
    return (rk_log_evidence){
        .sightings.key_size = sizeof(rk_sighting),
        .sites.key_size = sizeof(rk_snapshot_call_site),
        .nccl_processes.key_size = sizeof(rk_nccl_process),
        .writers.key_size = sizeof(rk_log_origin),
        .last_report = -1,
        .stack.report = -1,
        .summary = {.time = -1, .rank = -1, .local_rank = -1},
        .spawned_rank = -1,
    };
}

void rk_log_evidence_close(rk_log_evidence *log) {
    rk_interned *tables[] = {&log->sightings,      &log->report_keys, &log->sites,
                             &log->nccl_processes, &log->nccl_names,  &log->handle_keys,
                             &log->writers};
    for (int i = 0; i < RK_LENGTH(tables); i++)
        rk_interned_close(tables[i]);
    RK_EACH(handle, log->handles)
        free(handle->calls.items);
    RK_EACH(counts, log->ras.counts) {
        RK_EACH(tally, counts->tallies)
            free(tally->ranks.items);
        free(counts->tallies.items);
    }
    free(log->reports.items);
    free(log->handle_numbers.items);
    free(log->handles.items);
    free(log->ras.counts.items);
    free(log->ras.absences.items);
    free(log->ras.group_sizes.items);
    free(log->tracebacks.items);
    free(log->errors.items);
    *log = rk_empty_log_evidence();
}

int rk_log_intern(rk_log_evidence *log, rk_interned *table, const void *key, int most) {
    bool has_room = table->count < most && !log->is_out_of_memory;
    int number = has_room ? rk_intern(table, key) : rk_interned_find(table, key);
    log->is_out_of_memory |= number < 0 && has_room;
    log->is_full |= number < 0;
    return log->is_out_of_memory ? -1 : number;
}

void rk_log_sighting(rk_log_evidence *log, rk_log_origin origin, bool is_global) {
    rk_log_intern(log, &log->sightings, &(rk_sighting){origin, is_global}, RK_MAX_LOG_RECORDS);
}

void rk_log_timeout(rk_log_evidence *log, const rk_log_moment *moment) {
    if (!log->has_timed_out || rk_is_before(moment, &log->first_timeout))
        log->first_timeout = *moment;
    log->has_timed_out = true;
}

rk_logged_error *rk_log_error(rk_log_evidence *log, const rk_log_line *line, rk_error_kind kind,
                              const char *format, ...) {
    log->is_full |= log->errors.count == RK_MAX_LOG_ERRORS;
    if (log->errors.count == RK_MAX_LOG_ERRORS ||
        !RK_LOG_PUSH(
            log, &log->errors,
            (rk_logged_error){
                .origin = line->origin, .moment = line->moment, .kind = kind, .steps = log->steps}))
        return NULL;
    rk_logged_error *added = &log->errors.items[log->errors.count - 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(added->failure.what, sizeof added->failure.what, format, arguments);
    va_end(arguments);
    for (char *end = strchr(added->failure.what, '\0'); end[-1] == ' ';)
        *--end = '\0';
    return added;
}

void rk_log_secondary(rk_log_evidence *log, const rk_log_line *line, const char *text,
                      bool is_timeout) {
    rk_logged_error *error = rk_has_room_for_effects(log)
                                 ? rk_log_error(log, line, RK_PRINTED, "logged: %s", text)
                                 : NULL;
    if (error) {
        error->is_secondary = true;
        error->is_timeout = is_timeout;
    }
}

bool rk_log_has_trouble(const rk_log_evidence *log) {
    RK_EACH(error, log->errors)
        if (error->kind != RK_PRINTED)
            return true;
    return log->has_timed_out || log->ras.counts.count > 0 || log->ras.absences.count > 0 ||
           log->ras.unanswering > 0;
}
