// A run is one job; or if it saves along the way, one job for each segment between two checkpoints.
#include "harness/workload/training.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/launch/restart.h"
#include "harness/launch/worker_pool.h"
#include "harness/timeline/chrome_trace.h"
#include "harness/workload/segment.h"
#include "runtime/base/file.h"
#include "runtime/train/failures/keys.h"

enum { TRACE_BYTES = 1 << 30 }; // room for some three million operations
enum { SAVES_BYTES = 1 << 30 }; // for all that the topology's `save` writes
enum { EXIT_BYTES = 4 << 10 };  // for a rank's failure and exit, in both attempts

typedef struct {
    const rk_training *training;
    rk_training_summary *summary;
    rk_platform platform;
    int64_t segments;

    // The supervisor's.
    rk_trace_file trace;
    float *seconds; // of each step that this run takes

    // The worker's, for the job at hand.
    rk_segment segment;
    const rk_checkpoint *checkpoint;
    rk_storage_log storage;
} training_task;

// Checkpoints fall on multiples of `save_every`, wherever the run began.
static int64_t end_of_segment(const training_task *task, int64_t number) {
    int64_t every = task->training->save_every;
    int64_t end = every ? (task->summary->first_step / every + number + 1) * every : INT64_MAX;
    return end < task->summary->steps ? end : task->summary->steps;
}

static rk_segment segment_numbered(const training_task *task, int64_t number) {
    return (rk_segment){
        .topology = *task->training->topology,
        .seed = task->training->seed,
        .first = number ? (int)end_of_segment(task, number - 1) : task->summary->first_step,
        .end = (int)end_of_segment(task, number),
        .saves = task->training->checkpoint != NULL,
        .finishes = number == task->segments - 1,
        .has_processes = task->platform.has_cluster,
    };
}

static void train_here(rk_context *ctx, void *user) {
    const training_task *task = user;
    rk_train_segment(ctx, task->training->workload, &task->segment, task->checkpoint,
                     task->storage);
}

static bool has_failure_keys(const rk_topology *topology) {
    return topology->save != RK_NO_SAVES || topology->fault != RK_NO_FAULT;
}

// Unless it is traced or has a fault it keeps no ledger, so that the journal does not grow with the
// steps.
static rk_status run_job(training_task *task, rk_journal *journal, rk_error *error) {
    rk_job job = rk_job_for(&task->segment.topology);
    job.main = train_here;
    job.user = task;
    job.seed = task->segment.seed;
    void *packed = NULL;
    if (task->platform.has_cluster) {
        packed = rk_segment_pack(task->training->workload, &task->segment, task->checkpoint,
                                 task->storage, &job.portable.size);
        if (!packed)
            return rk_error_no_memory(error);
        job.portable.program = rk_training_program.name;
        job.portable.description = packed;
    }
    rk_run_pass(&task->platform, job, journal, task->segment.is_restart,
                task->training->trace || task->segment.topology.fault != RK_NO_FAULT
                    ? RK_ALL_EVENTS
                    : RK_EVENT_BIT(RK_EVENT_TENSOR) | RK_EVENT_BIT(RK_EVENT_FAILING) |
                          RK_EVENT_BIT(RK_EVENT_EXIT));
    free(packed);
    return RK_OK;
}

static rk_status run_attempts(training_task *task, rk_journal *journal, rk_error *error) {
    rk_status status = run_job(task, journal, error);
    if (status == RK_OK && rk_prepare_restart(journal, task->summary->ranks, &task->storage)) {
        task->segment.topology = rk_restarted_topology(&task->segment.topology);
        task->segment.is_restart = true;
        status = run_job(task, journal, error);
    }
    free(task->storage.bytes);
    task->storage = (rk_storage_log){0};
    return status;
}

static void work(void *user, int64_t number, rk_journal *journal) {
    training_task *task = user;
    const char *source = number ? task->training->checkpoint : task->training->resume;
    rk_checkpoint checkpoint = {0};
    task->segment = segment_numbered(task, number);
    task->checkpoint = source ? &checkpoint : NULL;
    rk_error error;
    if ((source && rk_checkpoint_read(&checkpoint, source, &error) != RK_OK) ||
        run_attempts(task, journal, &error) != RK_OK)
        rk_journal_abandon(journal, &error, RK_ENDS_THE_RUN);
    task->checkpoint = NULL;
    rk_safetensors_close(&checkpoint);
}

static void retire(void *user) {
    rk_platform_close(&((training_task *)user)->platform);
}

static rk_status explain_failure(const rk_job_record *record, rk_error *error) {
    rk_finding finding = {0};
    rk_check_exits(record, &finding);
    const rk_exit_event *exit =
        finding.kind == RK_ERROR ? record->ranks[finding.ranks[0]].failure : NULL;
    if (exit && exit->status == RK_UNSUPPORTED)
        return rk_error_set(error, RK_UNSUPPORTED, "%s", exit->message);
    if (exit)
        return rk_error_set(error, exit->status, "step %d, %s", finding.step, finding.message);
    if (finding.kind != RK_NO_FINDING)
        return rk_error_set(error, RK_ASSERTION, "%s", finding.message);
    for (int rank = 0; rank < record->world_size; rank++)
        if (!record->ranks[rank].exit || record->ranks[rank].exit->status != RK_OK)
            return rk_error_set(error, RK_ASSERTION, "rank %d was left waiting", rank);
    return RK_OK;
}

static void summarize(const training_task *task, const rk_segment *segment,
                      const rk_job_record *record) {
    rk_training_summary *summary = task->summary;
    rk_job_cost cost = rk_record_cost(record);
    summary->collectives += cost.collectives;
    summary->messages += cost.messages;
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_exit_event *exit = record->ranks[rank].exit;
        if (exit->peak_bytes > summary->peak_bytes)
            summary->peak_bytes = exit->peak_bytes;
    }
    RK_EACH(seen, record->observations) {
        if (strcmp(seen->about->name, RK_STEP_SECONDS) == 0)
            memcpy(task->seconds + segment->first - summary->first_step, seen->values,
                   (segment->end - segment->first) * sizeof(float));
        if (strcmp(seen->about->name, RK_SKIPPED_STEPS) == 0)
            summary->skipped_steps = (int)rk_dtype_load(RK_F32, seen->values, 0);
        if (strcmp(seen->about->name, "loss") == 0) {
            summary->first_loss = rk_dtype_load(RK_F32, seen->values, 0);
            summary->last_loss = rk_dtype_load(RK_F32, seen->values, summary->steps - 1);
        }
    }
}

// Writes the checkpoint's observations, or those of the output.
static rk_status save(const rk_job_record *record, const char *path, bool is_checkpoint,
                      rk_error *error) {
    rk_stored_tensor *tensors = calloc(record->observations.count + 1, sizeof *tensors);
    if (!tensors)
        return rk_error_no_memory(error);
    int count = 0;
    RK_EACH(seen, record->observations) {
        const char *name = seen->about->name;
        bool is_saved = strncmp(name, RK_SAVED_PREFIX, strlen(RK_SAVED_PREFIX)) == 0;
        if (is_saved == is_checkpoint && strcmp(name, RK_STEP_SECONDS) != 0 &&
            strcmp(name, RK_SKIPPED_STEPS) != 0)
            tensors[count++] =
                (rk_stored_tensor){name + (is_saved ? strlen(RK_SAVED_PREFIX) : 0),
                                   seen->about->dtype, seen->about->shape, seen->values};
    }
    rk_safetensors_sort(tensors, count); // so that no schedule changes the file
    int distinct = 0;                    // a tied weight comes from each stage that holds it
    for (int i = 0; i < count; i++)
        if (distinct == 0 || strcmp(tensors[i].name, tensors[distinct - 1].name) != 0)
            tensors[distinct++] = tensors[i];
    rk_status status = (is_checkpoint ? rk_checkpoint_write
                                      : rk_safetensors_write)(path, tensors, distinct, error);
    free(tensors);
    return status;
}

static rk_status take_results(training_task *task, const rk_segment *segment,
                              const rk_job_record *record, rk_error *error) {
    const rk_training *training = task->training;
    rk_finding finding = {0};
    rk_check_exits(record, &finding);
    rk_trace_file_add(&task->trace, training->workload->yaml.path, record, &finding,
                      rk_platform_is_elsewhere(&task->platform));
    if (explain_failure(record, error) != RK_OK)
        return rk_error_prefix(error, "%s", training->workload->yaml.path);
    summarize(task, segment, record);
    if (segment->saves && save(record, training->checkpoint, true, error) != RK_OK)
        return error->status;
    return segment->finishes ? save(record, training->out, false, error) : RK_OK;
}

static rk_status read_attempts(const rk_task_end *end, const rk_topology *topology,
                               rk_evidence *evidence, rk_error *error) {
    rk_topology restarted = rk_restarted_topology(topology);
    bool has_restarted = rk_journal_pass(end->journal) == 1;
    rk_job_record *records[] = {has_restarted ? &evidence->interrupted : &evidence->job,
                                &evidence->job};
    if (rk_record_open(records[0], rk_world_size(topology), error) != RK_OK ||
        (has_restarted && rk_record_open(records[1], rk_world_size(&restarted), error) != RK_OK))
        return error->status;
    return rk_journal_read(end->journal, records, 1 + has_restarted, end->interruption, error);
}

static rk_status collect(void *user, const rk_task_end *end, rk_error *error) {
    training_task *task = user;
    rk_segment segment = segment_numbered(task, end->task);
    rk_evidence evidence = {0};
    rk_status status = read_attempts(end, &segment.topology, &evidence, error);
    if (evidence.job.first_step < segment.first) // it had no checkpoint but that of --resume
        evidence.job.first_step = segment.first;
    task->summary->fault = rk_fault_label(&evidence);
    if (status == RK_OK && evidence.job.fault.was_missed && rk_record_ended_well(&evidence.job))
        status = rk_error_set(error, RK_INVALID, "%s", task->summary->fault.text);
    if (status == RK_OK)
        status = take_results(task, &segment, &evidence.job, error);
    rk_evidence_close(&evidence);
    return status;
}

// Each stored tensor may come back twice as wide, from every layer that is tied to it; and three
// more times in a checkpoint.
static size_t journal_bytes_for(rk_workload *workload, int steps) {
    size_t largest = 0;
    size_t total =
        (64 << 20) + 3 * sizeof(float) * steps; // for the series and the events' own headers
    RK_EACH(stored, workload->tensors.tensors) {
        size_t bytes = stored == workload->x || stored == workload->y
                           ? 0
                           : rk_shape_count(stored->shape) * sizeof(int64_t);
        largest = bytes > largest ? bytes : largest;
        total += 4 * bytes;
    }
    return total + largest * rk_yaml_length(&workload->yaml, workload->layers);
}

static rk_status check_output(const char *path, const rk_workload *workload, rk_error *error) {
    if (rk_is_same_file(path, workload->yaml.path) || rk_is_same_file(path, workload->tensors_path))
        return rk_error_set(error, RK_INVALID,
                            "cannot write %s: it is one of the workload's own files", path);
    return rk_file_check_writable(path, error);
}

// A checkpoint may replace the one that the run resumed from. No other two files may be the same.
static rk_status check_files(const rk_training *training, rk_error *error) {
    enum { TRACE, OUT, CHECKPOINT, RESUME, FILES };
    const char *const options[FILES] = {"--trace", "--out", "--checkpoint", "--resume"};
    const char *const paths[FILES] = {training->trace, training->out, training->checkpoint,
                                      training->resume};
    for (int i = TRACE; i < CHECKPOINT; i++)
        for (int j = i + 1; j < FILES; j++)
            if (paths[i] && paths[j] && rk_is_same_file(paths[i], paths[j]))
                return rk_error_set(error, RK_INVALID, "%s and %s name the same file", options[i],
                                    options[j]);
    for (int i = TRACE; i < RESUME; i++)
        if (paths[i] && check_output(paths[i], training->workload, error) != RK_OK)
            return error->status;
    return RK_OK;
}

static rk_status find_first_step(const char *path, rk_training_summary *summary, rk_error *error) {
    rk_checkpoint checkpoint;
    rk_status status = rk_checkpoint_read(&checkpoint, path, error);
    const rk_stored_tensor *history = rk_safetensors_find(&checkpoint, RK_LOSS_HISTORY);
    int64_t taken = history ? rk_shape_count(history->shape) : 0;
    rk_safetensors_close(&checkpoint);
    if (status != RK_OK)
        return status;
    if (taken == 0)
        return rk_error_set(error, RK_INVALID, "%s was not saved by train: it has no '%s'", path,
                            RK_LOSS_HISTORY);
    if (taken > summary->steps)
        return rk_error_set(error, RK_INVALID,
                            "%s was saved after %s, but this run ends after %d; --epochs and "
                            "--stop-after count from the very first step",
                            path, rk_count_label(taken, "step").text, summary->steps);
    summary->first_step = (int)taken;
    return RK_OK;
}

static rk_status plan_steps(const rk_training *training, rk_training_summary *summary,
                            rk_error *error) {
    const rk_shape data = training->workload->x->shape;
    if (training->topology->batch && training->topology->batch != data.extent[1])
        return rk_error_set(
            error, RK_INVALID, "the topology has batch=%d, but %s has batches of %" PRId64,
            training->topology->batch, training->workload->tensors_path, data.extent[1]);
    if (training->save_every && has_failure_keys(training->topology))
        return rk_error_set(error, RK_INVALID,
                            "--save-every cannot go with the topology's save or fault, which "
                            "need the run to be one job");
    if (data.extent[0] > RK_MAX_TRAINING_STEPS / training->epochs)
        return rk_error_set(error, RK_INVALID,
                            "%d epochs of %" PRId64 " steps are more than the limit of %d steps",
                            training->epochs, data.extent[0], RK_MAX_TRAINING_STEPS);
    int steps = (int)data.extent[0] * training->epochs;
    *summary = (rk_training_summary){
        .ranks = rk_world_size(training->topology),
        .steps =
            training->stop_after && training->stop_after < steps ? training->stop_after : steps,
    };
    return training->resume ? find_first_step(training->resume, summary, error) : RK_OK;
}

// Otherwise the run would learn only at its end that its saves had found no room.
static rk_status check_room_for_saves(const rk_training *training, int steps, rk_error *error) {
    const rk_workload *workload = training->workload;
    const rk_optimizer_options *optimizer = &workload->recipe.optimizer;
    int copies = optimizer->kind == RK_ADAMW ? 3 : 1 + (optimizer->momentum != 0);
    int64_t bytes = 0;
    RK_EACH(stored, workload->tensors.tensors)
        if (stored != workload->x && stored != workload->y)
            bytes += copies * (int64_t)rk_stored_bytes(stored);
    if (training->topology->save == RK_NO_SAVES || bytes == 0 || steps <= SAVES_BYTES / bytes)
        return RK_OK;
    return rk_error_set(error, RK_INVALID,
                        "the topology's save keeps every checkpoint in memory, and %s of %s need "
                        "more than %s; use --checkpoint and --save-every instead",
                        rk_count_label(steps, "save").text, rk_bytes_label(bytes).text,
                        rk_bytes_label(SAVES_BYTES).text);
}

static int ascending(const void *a, const void *b) {
    return RK_COMPARE(*(const float *)a, *(const float *)b);
}

static double median_of(float *values, int count) {
    qsort(values, count, sizeof *values, ascending);
    return count ? (values[(count - 1) / 2] + values[count / 2]) / 2 : 0;
}

static rk_status run_segments(training_task *task, rk_error *error) {
    const rk_training *training = task->training;
    while (end_of_segment(task, task->segments++) < task->summary->steps)
        continue;
    rk_platform_prepare(&task->platform, rk_most_ranks(training->topology), training->timeout);
    rk_pool pool = {
        .tasks = task->segments,
        .workers = 1,
        .timeout = training->timeout,
        .journal_bytes = journal_bytes_for(training->workload, task->summary->steps) +
                         (size_t)rk_most_ranks(training->topology) * EXIT_BYTES +
                         (training->trace ? TRACE_BYTES : 0) +
                         (has_failure_keys(training->topology) ? SAVES_BYTES : 0),
        .work = work,
        .retire = retire,
        .collect = collect,
        .user = task,
    };
    if (rk_trace_file_open(&task->trace, training->trace, error) != RK_OK)
        return error->status;
    return rk_trace_file_close(&task->trace, rk_pool_run(&pool, error), error);
}

rk_status rk_train_workload(const rk_training *training, rk_training_summary *summary,
                            rk_error *error) {
    if (plan_steps(training, summary, error) != RK_OK || check_files(training, error) != RK_OK)
        return error->status;
    int taken = summary->steps - summary->first_step;
    if (check_room_for_saves(training, taken, error) != RK_OK)
        return error->status;
    training_task task = {training, summary, training->platform,
                          .seconds = calloc(taken + 1, sizeof(float))};
    if (!task.seconds)
        return rk_error_no_memory(error);
    rk_status status = run_segments(&task, error);
    summary->step_seconds = median_of(task.seconds, taken);
    free(task.seconds);
    return status;
}
