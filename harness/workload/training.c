#include "harness/workload/training.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check/check.h"
#include "harness/launch/pool.h"
#include "harness/timeline/trace.h"
#include "runtime/base/clock.h"
#include "runtime/base/file.h"
#include "runtime/nn/state.h"
#include "runtime/train/masters.h"

enum { TRACE_BYTES = 1 << 30 }; // room for some three million operations

// No layer's tensor can have this name, and it is not saved.
static const char median_name[] = "median step seconds";

// What a rank needs besides the workload. It has no pointers, so that it can travel.
typedef struct {
    rk_topology topology;
    uint64_t seed;
    int steps;
} training_order;

typedef struct {
    const rk_training *training;
    rk_training_summary *summary;
    rk_platform platform;
    training_order order;
} training_task;

// Some rows of one step of `x` or `y`. A rank loads no more than its own.
static rk_tensor *load_rows(rk_context *ctx, const rk_stored_tensor *data, int64_t step,
                            rk_range rows) {
    rk_shape row = rk_shape_of_row(rk_shape_of_row(data->shape));
    int64_t first =
        (step % data->shape.extent[0] * data->shape.extent[1] + rows.first) * rk_shape_count(row);
    rk_stored_tensor part = *data;
    part.shape = rk_shape_of_rows(rows.count, row);
    part.values = (const char *)data->values + first * (int64_t)rk_dtype_size(data->dtype);
    return rk_load_tensor(ctx, &part);
}

static rk_batch load_shard(rk_context *ctx, const rk_workload *workload, const rk_group *dp,
                           int step) {
    int64_t batch = workload->x->shape.extent[1];
    rk_range rows = rk_cut((rk_range){.count = batch}, dp->size, dp->index);
    return (rk_batch){
        .x = load_rows(ctx, workload->x, step, rows),
        .y = load_rows(ctx, workload->y, step, rows),
        .first_sample = step * batch + rows.first,
    };
}

static int ascending(const void *a, const void *b) {
    return RK_COMPARE(*(const double *)a, *(const double *)b);
}

static void observe_history(rk_context *ctx, const float *losses, double *seconds, int steps) {
    qsort(seconds, steps, sizeof *seconds, ascending);
    double median = (seconds[(steps - 1) / 2] + seconds[steps / 2]) / 2;
    rk_observe(ctx, "loss", rk_tensor_from(ctx, ctx->host, RK_F32, RK_SHAPE(steps), losses));
    rk_observe(ctx, median_name, rk_tensor_from(ctx, ctx->host, RK_F64, RK_SCALAR, &median));
}

static void train(rk_context *ctx, rk_workload *workload, const training_order *order) {
    int steps = order->steps;
    float *losses = RK_NEW(ctx, float, ctx->rank == 0 ? steps : 0);
    double *seconds = RK_NEW(ctx, double, ctx->rank == 0 ? steps : 0);
    rk_recipe recipe = workload->recipe;
    recipe.model = rk_workload_model(ctx, &workload->yaml, workload->layers);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &order->topology, order->seed);

    for (int step = 0; step < steps && !rk_failed(ctx); step++) {
        double start = rk_now();
        rk_scope scope = rk_scope_open(ctx);
        rk_trainer_step(ctx, trainer, load_shard(ctx, workload, trainer->grid.dp, step));
        rk_scope_close(ctx, scope);
        if (ctx->rank == 0) {
            losses[step] = (float)rk_item(ctx, trainer->loss);
            seconds[step] = rk_now() - start;
        }
        rk_end_step(ctx);
    }
    if (rk_failed(ctx))
        return;
    bool is_first_replica = trainer->grid.dp->index == 0 && trainer->grid.tp->index == 0;
    rk_observe_wholes(ctx, trainer, RK_PARAMETER, is_first_replica);
    rk_observe_wholes(ctx, trainer, RK_BUFFER, is_first_replica);
    if (ctx->rank == 0)
        observe_history(ctx, losses, seconds, steps);
}

static void train_here(rk_context *ctx, void *user) {
    const training_task *task = user;
    train(ctx, task->training->workload, &task->order);
}

static void train_described(rk_context *ctx, void *user) {
    const training_order *order = ((const rk_portable_job *)user)->description;
    rk_workload *workload = rk_workload_unpack(ctx, order + 1);
    if (workload)
        train(ctx, workload, order);
}

const rk_rank_program rk_training_program = {"training", train_described};

// Unless it is traced it keeps no ledger, so that the journal does not grow with the steps.
static void work(void *user, int64_t number, rk_journal *journal) {
    (void)number;
    training_task *task = user;
    rk_job job = rk_job_for(&task->order.topology);
    job.main = train_here;
    job.user = task;
    job.seed = task->order.seed;
    training_order *packed = NULL;
    if (task->platform.has_cluster) {
        packed = rk_workload_pack(task->training->workload, sizeof *packed, &job.portable.size);
        if (!packed) {
            rk_error error;
            rk_error_no_memory(&error);
            rk_journal_abandon(journal, &error, RK_ENDS_THE_RUN);
            return;
        }
        *packed = task->order;
        job.portable.program = rk_training_program.name;
        job.portable.description = packed;
    }
    rk_run_pass(&task->platform, job, journal, 0,
                task->training->trace
                    ? RK_ALL_EVENTS
                    : RK_EVENT_BIT(RK_EVENT_TENSOR) | RK_EVENT_BIT(RK_EVENT_FAILING) |
                          RK_EVENT_BIT(RK_EVENT_EXIT));
    free(packed);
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

static void summarize(const rk_job_record *record, rk_training_summary *summary) {
    summary->cost = rk_record_cost(record);
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_exit_event *exit = record->ranks[rank].exit;
        if (exit->peak_bytes > summary->peak_bytes)
            summary->peak_bytes = exit->peak_bytes;
    }
    RK_EACH(seen, record->observations) {
        if (strcmp(seen->about->name, median_name) == 0)
            summary->step_seconds = rk_dtype_load(RK_F64, seen->values, 0);
        if (strcmp(seen->about->name, "loss") == 0) {
            summary->first_loss = rk_dtype_load(RK_F32, seen->values, 0);
            summary->last_loss = rk_dtype_load(RK_F32, seen->values, summary->steps - 1);
        }
    }
}

// Wider types first, which aligns every tensor; then by name, so that no schedule changes the file.
static int in_file_order(const void *left, const void *right) {
    const rk_stored_tensor *a = left;
    const rk_stored_tensor *b = right;
    int order = RK_COMPARE(rk_dtype_size(b->dtype), rk_dtype_size(a->dtype));
    return order ? order : strcmp(a->name, b->name);
}

static rk_status save(const rk_job_record *record, const char *path, rk_error *error) {
    rk_stored_tensor *tensors = calloc(record->observations.count + 1, sizeof *tensors);
    if (!tensors)
        return rk_error_no_memory(error);
    int count = 0;
    RK_EACH(seen, record->observations)
        if (strcmp(seen->about->name, median_name) != 0)
            tensors[count++] = (rk_stored_tensor){seen->about->name, seen->about->dtype,
                                                  seen->about->shape, seen->values};
    qsort(tensors, count, sizeof *tensors, in_file_order);
    int distinct = 0; // a tied weight comes from each stage that holds it
    for (int i = 0; i < count; i++)
        if (distinct == 0 || strcmp(tensors[i].name, tensors[distinct - 1].name) != 0)
            tensors[distinct++] = tensors[i];
    rk_status status = rk_safetensors_write(path, tensors, distinct, error);
    free(tensors);
    return status;
}

static rk_status write_trace(const training_task *task, const rk_job_record *record,
                             rk_error *error) {
    rk_trace_file trace;
    rk_finding finding = {0};
    rk_check_exits(record, &finding);
    rk_status status = rk_trace_file_open(&trace, task->training->trace, error);
    rk_trace_file_add(&trace, task->training->workload->yaml.path, record, &finding,
                      rk_platform_is_elsewhere(&task->platform));
    return rk_trace_file_close(&trace, status, error);
}

static rk_status collect(void *user, const rk_task_end *end, rk_error *error) {
    const training_task *task = user;
    rk_job_record record;
    rk_status status = rk_record_open(&record, task->summary->ranks, error);
    if (status == RK_OK)
        status = rk_journal_read(end->journal, (rk_job_record *[]){&record}, 1, end->interruption,
                                 error);
    if (status == RK_OK)
        status = write_trace(task, &record, error);
    if (status == RK_OK && explain_failure(&record, error) != RK_OK)
        status = rk_error_prefix(error, "%s", task->training->workload->yaml.path);
    if (status == RK_OK) {
        summarize(&record, task->summary);
        status = save(&record, task->training->out, error);
    }
    rk_record_close(&record);
    return status;
}

// Each stored tensor may come back twice as wide, from every layer that is tied to it.
static size_t journal_bytes_for(rk_workload *workload) {
    size_t largest = 0;
    size_t total = 64 << 20; // for the losses, the exits and the events' own headers
    RK_EACH(stored, workload->tensors.tensors) {
        size_t bytes = stored == workload->x || stored == workload->y
                           ? 0
                           : rk_shape_count(stored->shape) * sizeof(int64_t);
        largest = bytes > largest ? bytes : largest;
        total += bytes;
    }
    return total + largest * rk_yaml_length(&workload->yaml, workload->layers);
}

static rk_status check_output(const char *path, const rk_workload *workload, rk_error *error) {
    if (rk_is_same_file(path, workload->yaml.path) || rk_is_same_file(path, workload->tensors_path))
        return rk_error_set(error, RK_INVALID,
                            "cannot write %s: it is one of the workload's own files", path);
    return rk_file_check_writable(path, error);
}

rk_status rk_train_workload(const rk_training *training, rk_training_summary *summary,
                            rk_error *error) {
    const rk_shape data = training->workload->x->shape;
    if (training->topology->batch && training->topology->batch != data.extent[1])
        return rk_error_set(
            error, RK_INVALID, "the topology has batch=%d, but %s has batches of %" PRId64,
            training->topology->batch, training->workload->tensors_path, data.extent[1]);
    if (data.extent[0] > RK_MAX_TRAINING_STEPS / training->epochs)
        return rk_error_set(error, RK_INVALID,
                            "%d epochs of %" PRId64 " steps are more than the limit of %d steps",
                            training->epochs, data.extent[0], RK_MAX_TRAINING_STEPS);
    if (training->trace && rk_is_same_file(training->trace, training->out))
        return rk_error_set(error, RK_INVALID, "--trace and --out name the same file");
    if (check_output(training->out, training->workload, error) != RK_OK ||
        (training->trace && check_output(training->trace, training->workload, error) != RK_OK))
        return error->status;
    *summary = (rk_training_summary){.ranks = rk_world_size(training->topology),
                                     .steps = (int)data.extent[0] * training->epochs};
    training_task task = {training,
                          summary,
                          training->platform,
                          {*training->topology, training->seed, summary->steps}};
    rk_platform_prepare(&task.platform, summary->ranks, training->timeout);
    rk_pool pool = {
        .tasks = 1,
        .workers = 1,
        .timeout = training->timeout,
        .journal_bytes =
            journal_bytes_for(training->workload) + (training->trace ? TRACE_BYTES : 0),
        .work = work,
        .retire = retire,
        .collect = collect,
        .user = &task,
    };
    return rk_pool_run(&pool, error);
}
