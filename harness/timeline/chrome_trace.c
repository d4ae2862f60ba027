#include "harness/timeline/chrome_trace.h"

#include <math.h>
#include <stdlib.h>

#include "reports/result.h"

enum { STEP_TRACK, QUEUE_TRACK, TRACKS };

rk_status rk_trace_file_open(rk_trace_file *trace, const char *path, rk_error *error) {
    *trace = (rk_trace_file){0};
    if (!path)
        return RK_OK;
    if (rk_replacement_open(&trace->file, path, error) != RK_OK)
        return error->status;
    fputs("{\"displayTimeUnit\": \"ms\", \"traceEvents\": [", trace->file.stream);
    return RK_OK;
}

// One rank's part of a job. Times are whole nanoseconds from `origin`, so that slices nest exactly.
typedef struct {
    rk_trace_file *trace;
    int rank;
    double origin;
    int64_t end; // of the job
} rank_tracks;

static int64_t time_of(const rank_tracks *self, double seconds) {
    return llround(1e9 * (seconds - self->origin));
}

// Takes over the event.
static void write_event(const rank_tracks *self, int track, json_t *event) {
    rk_trace_file *trace = self->trace;
    json_object_update_new(
        event, json_pack("{s:i, s:i}", "pid", trace->jobs, "tid", 1 + TRACKS * self->rank + track));
    fputs(trace->events++ ? ",\n" : "\n", trace->file.stream);
    json_dumpf(event, trace->file.stream, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
}

static void write_name(const rank_tracks *self, int track, const char *of_what, const char *name) {
    write_event(self, track,
                json_pack("{s:s, s:s, s:{s:o}}", "ph", "M", "name", of_what, "args", "name",
                          rk_json_text(name)));
}

static void write_slice(const rank_tracks *self, int track, const char *name, int64_t start,
                        int64_t end, json_t *arguments) {
    write_event(self, track,
                json_pack("{s:s, s:s, s:s, s:f, s:f, s:o*}", "ph", "X", "cat",
                          track == STEP_TRACK ? "step" : "communication", "name", name, "ts",
                          (double)start / 1e3, "dur", (double)(end - start) / 1e3, "args",
                          arguments));
}

static void write_steps(const rank_tracks *self, const rk_rank_record *rank, int first_step) {
    int64_t start = time_of(self, rank->first_time);
    for (int step = 0; step < rank->step_times.count; step++) {
        int64_t end = time_of(self, rank->step_times.items[step]);
        write_slice(self, STEP_TRACK, rk_label_of("step %d", first_step + step).text, start, end,
                    NULL);
        start = end;
    }
    bool ended_well = rank->exit && rank->exit->status == RK_OK;
    rk_label name = ended_well
                        ? rk_label_of("ending")
                        : rk_label_of("step %d (never ended)", first_step + rank->step_times.count);
    write_slice(self, STEP_TRACK, name.text, start,
                ended_well || rank->failure ? time_of(self, rank->last_time) : self->end,
                rank->failure ? json_pack("{s:o}", "failure", rk_json_text(rank->failure->message))
                              : NULL);
}

static json_t *details_of(const rk_job_record *job, const rk_posted *posted) {
    return json_pack("{s:o, s:I, s:i, s:o}", "group",
                     rk_json_text(rk_record_group(job, posted->entry->group)->about->name),
                     "sequence", (json_int_t)posted->entry->sequence, "step", posted->step, "at",
                     rk_json_text(posted->entry->location));
}

static int last_to_end_first(const void *left, const void *right) {
    const rk_posted *a = left;
    const rk_posted *b = right;
    return a->ended != b->ended ? RK_COMPARE(a->ended, b->ended) : RK_COMPARE(b->end, a->end);
}

// An entry starts when it has been posted and the one before it has ended. Slices of a track must
// nest, so those of a batch go from the longest to the shortest. Returns when the entry ended.
static int64_t write_entry(const rank_tracks *self, const rk_job_record *job,
                           const rk_posted *first, int count, int64_t free_from) {
    int64_t start =
        time_of(self, first->start) > free_from ? time_of(self, first->start) : free_from;
    rk_posted *members = malloc(count * sizeof *members);
    for (int i = 0; members && i < count; i++)
        members[i] = first[i];
    if (members)
        qsort(members, count, sizeof *members, last_to_end_first);
    free_from = start;
    for (int i = 0; i < count; i++) {
        const rk_posted *posted = members ? &members[i] : &first[i];
        int64_t end = posted->ended ? time_of(self, posted->end) : self->end;
        end = end > start ? end : start;
        free_from = end > free_from ? end : free_from;
        rk_label name = rk_label_of("%s%s", rk_signature_label(&posted->entry->signature).text,
                                    posted->ended ? "" : " (never ended)");
        write_slice(self, QUEUE_TRACK, name.text, start, end, details_of(job, posted));
    }
    free(members);
    return free_from;
}

static void write_queue(const rank_tracks *self, const rk_job_record *job) {
    const rk_rank_record *rank = &job->ranks[self->rank];
    int64_t free_from = 0;
    for (int first = 0, end = 0; first < rank->ledger.count; first = end) {
        while (end < rank->ledger.count &&
               rank->ledger.items[end].entry->batch == rank->ledger.items[first].entry->batch)
            end++;
        free_from = write_entry(self, job, &rank->ledger.items[first], end - first, free_from);
    }
}

void rk_trace_file_add(rk_trace_file *trace, const char *title, const rk_job_record *job,
                       const rk_finding *finding, bool on_several_hosts) {
    if (!trace->file.stream || job->groups.count == 0)
        return;
    trace->jobs++;
    double start = INFINITY;
    double length = 0;
    for (const rk_rank_record *rank = job->ranks; rank < job->ranks + job->world_size; rank++)
        start = rank->first_time > 0 ? fmin(start, rank->first_time) : start;
    for (const rk_rank_record *rank = job->ranks; rank < job->ranks + job->world_size; rank++)
        length = fmax(length, rank->last_time - (on_several_hosts ? rank->first_time : start));

    rank_tracks self = {.trace = trace, .end = llround(1e9 * length)};
    write_name(&self, STEP_TRACK, "process_name", title);
    for (; self.rank < job->world_size; self.rank++) {
        const rk_rank_record *rank = &job->ranks[self.rank];
        self.origin = on_several_hosts ? rank->first_time : start;
        write_name(&self, STEP_TRACK, "thread_name", rk_label_of("rank %d", self.rank).text);
        write_name(&self, QUEUE_TRACK, "thread_name", rk_label_of("rank %d queue", self.rank).text);
        if (rank->first_time > 0)
            write_steps(&self, rank, job->first_step);
        write_queue(&self, job);
    }
    self.rank = 0;
    if (finding->kind != RK_NO_FINDING)
        write_event(&self, STEP_TRACK,
                    json_pack("{s:s, s:s, s:s, s:s, s:f, s:{s:o, s:i}}", "ph", "i", "s", "p", "cat",
                              "finding", "name", rk_finding_kind_name(finding->kind), "ts",
                              (double)self.end / 1e3, "args", "message",
                              rk_json_text(finding->message), "step", finding->step));
}

rk_status rk_trace_file_close(rk_trace_file *trace, rk_status status, rk_error *error) {
    if (!trace->file.stream)
        return status;
    if (trace->jobs == 0) {
        rk_replacement_discard(&trace->file);
        return status;
    }
    fputs("\n]}\n", trace->file.stream);
    rk_error own;
    if (rk_replacement_commit(&trace->file, &own) == RK_OK || status != RK_OK)
        return status;
    *error = own;
    return own.status;
}
