#include "harness/diagnose/tests/hung_jobs.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

// Stands between a rank and the network.
typedef struct {
    rk_test_hung_job *job;
    rk_transport network;
    int calls;
    bool is_dead;
} dying_rank;

// It dies only with nothing else in flight, so that it has its part in no operation that is open.
static void progress_until_death(void *self, rk_comm *comm) {
    dying_rank *rank = self;
    int own = comm->ctx->rank;
    if (!rank->is_dead && rank->calls++ >= rank->job->ranks[own].at &&
        comm->current == comm->newest) {
        rank->is_dead = rank->job->ranks[own].happened = true;
        rank->job->record.ranks[own].ledger.count -= comm->newest->count;
        comm->current = NULL; // or the network would carry the call out as the rank leaves
        rank->network.leave(rank->network.self, comm);
        comm->current = comm->newest;
    }
    if (!rank->is_dead)
        rank->network.progress(rank->network.self, comm);
}

static rk_status wait_unless_dead(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    const dying_rank *rank = self;
    return rank->is_dead ? rk_work_never_ends(work, error)
                         : rank->network.wait(rank->network.self, comm, work, error);
}

static void leave(void *self, rk_comm *comm) {
    dying_rank *rank = self;
    if (!rank->is_dead)
        rank->network.leave(rank->network.self, comm);
}

static rk_module *block(rk_context *ctx) {
    return rk_gated_mlp(ctx, 3, 12, true);
}

static void train(rk_context *ctx, void *user) {
    dying_rank *dying = (dying_rank *)user + ctx->rank;
    rk_test_hung_job *job = dying->job;
    rk_test_fault fault = job->ranks[ctx->rank].fault;
    if (fault != RK_TEST_INNOCENT && fault != RK_TEST_STRAYS) {
        dying->network = ctx->comm->transport;
        ctx->comm->transport = (rk_transport){.self = dying,
                                              .progress = progress_until_death,
                                              .wait = wait_unless_dead,
                                              .leave = leave,
                                              .commons = dying->network.commons,
                                              .state = dying->network.state};
    }
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, block(ctx), block(ctx), block(ctx), block(ctx));
    recipe.clip_norm = 1;
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &job->topology, job->seed);
    rk_rng rng = rk_rng_for(job->seed, "rows");
    for (int step = 0; step < RK_TEST_STEPS && !rk_failed(ctx); step++) {
        if (fault == RK_TEST_STRAYS && step == job->ranks[ctx->rank].at) {
            job->ranks[ctx->rank].happened = true;
            rk_broadcast(ctx, ctx->world, rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(77), 0), 0);
        }
        rk_batch rows = rk_test_square_rows(ctx, 4 * (int64_t)job->topology.dp, &rng);
        rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, rows));
    }
}

static void *kept_copy(rk_test_hung_job *job, const void *bytes, size_t size) {
    void *copy = size ? malloc(size) : NULL;
    if (size && (!copy || !RK_PUSH(&job->events, copy)))
        abort(); // an assertion cannot leave a rank's stack
    return size ? memcpy(copy, bytes, size) : NULL;
}

static void keep_ledger(void *self, const rk_event *event) {
    rk_test_hung_job *job = self;
    bool is_dead =
        job->ranks[event->rank].happened && job->ranks[event->rank].fault != RK_TEST_STRAYS;
    if (is_dead || event->kind < RK_EVENT_GROUP || event->kind > RK_EVENT_COMPLETED)
        return;
    rk_event kept = *event;
    kept.body = kept_copy(job, event->body, event->body_size);
    kept.tail = kept_copy(job, event->tail, event->tail_size);
    rk_error error;
    if (rk_record_add(&job->record, &kept, job->events.count, &error) != RK_OK)
        abort();
}

rk_error rk_test_run_hung_job(rk_test_hung_job *job) {
    dying_rank dying[RK_TEST_MOST_RANKS];
    for (int rank = 0; rank < RK_TEST_MOST_RANKS; rank++)
        dying[rank] = (dying_rank){.job = job};
    rk_job run = rk_job_for(&job->topology);
    run.main = train;
    run.user = dying;
    run.seed = job->seed;
    run.recorder = (rk_recorder){keep_ledger, job};
    rk_error error = {0};
    assert_int_equal(rk_record_open(&job->record, run.world_size, &error), RK_OK);
    return rk_test_job(run);
}

void rk_test_hung_job_close(rk_test_hung_job *job) {
    rk_record_close(&job->record);
    RK_EACH(event, job->events)
        free(*event);
    free(job->events.items);
}

static bool needs_all(const rk_test_hung_job *job, const rk_ledger_entry *entry) {
    return entry->signature.op <= RK_REDUCE_SCATTER &&
           rk_record_group(&job->record, entry->group)->size > 1;
}

int rk_test_first_open(const rk_test_hung_job *job, int rank) {
    const rk_rank_record *own = &job->record.ranks[rank];
    const rk_posted *pending = rk_record_pending(&job->record, rank);
    int first = pending ? pending->index : own->ledger.count;
    while (first > 0 && first < own->ledger.count &&
           own->ledger.items[first - 1].entry->batch == own->ledger.items[first].entry->batch)
        first--;
    int lost = job->ranks[rank].happened && job->ranks[rank].fault == RK_TEST_LOSES_GPU ? 2 : 0;
    while (lost > 0 && first > 0)
        lost -= needs_all(job, own->ledger.items[--first].entry);
    return first;
}
