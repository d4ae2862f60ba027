// Whichever host allocation fails, and at whichever communication a rank ends, a job ends with that
// error: no leak, no crash and no hang. runtime/train/tests/memory_test.c sweeps device memory.
//
// The Makefile links this program with the allocator wrapped. Under `mpi` it is its own ranks.
#include <stdlib.h>
#include <string.h>

#include "harness/tests/scenarios.h"
#include "reports/tests/support.h"
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

// Workloads

typedef struct {
    const char *name;
    rk_topology topology;
    bool synchronized, on_ring, scores;
} workload;

enum { SYNC_BATCHNORM, PIPELINE, REPLICAS, RETRY, RING };

static const workload workloads[] = {
    [SYNC_BATCHNORM] = {"SyncBatchNorm", {.dp = 2, .batch = 3}, .synchronized = true},
    [PIPELINE] = {"pipeline", .topology = {.dp = 2, .pp = 2, .accum = 2, .batch = 4, .eager = 40}},
    [REPLICAS] = {"replicas", .topology = {.dp = 2, .dev = 2, .batch = 4}},
    [RETRY] = {"accum=auto", .topology = {.dp = 2, .auto_accum = true, .batch = 16, .mem = 1200}},
    [RING] = {"ring and scoring",
              {.pp = 2, .accum = 2, .batch = 3},
              .on_ring = true,
              .scores = true},
};

static rk_recipe recipe_for(rk_context *ctx, const workload *work) {
    rk_recipe recipe = rk_default_recipe();
    rk_module *first = rk_linear(ctx, 3, 3, false);
    recipe.model =
        RK_SEQUENTIAL(ctx, first,
                      work->synchronized ? rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true))
                                         : rk_linear(ctx, 3, 3, false));
    if (work->on_ring)
        recipe.steps.run_passes = rk_run_on_ring;
    return recipe;
}

static void train(rk_context *ctx, void *user) {
    const workload *work = user;
    const rk_topology topology = rk_test_topology(work->topology);
    rk_recipe recipe = recipe_for(ctx, work);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
    rk_rng rng = rk_rng_for(0, "data");
    rk_batch batch = rk_test_square_rows(ctx, topology.batch, &rng);
    if (!rk_failed(ctx))
        rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch));
    if (work->scores)
        rk_trainer_score(ctx, trainer, batch, 2);
}

static rk_job job_for(const workload *work, void (*main)(rk_context *, void *), const void *user) {
    const rk_topology topology = rk_test_topology(work->topology);
    rk_job job = rk_job_for(&topology);
    job.main = main;
    job.user = (void *)user;
    return job;
}

// The host's allocator

// A wrapper has no argument to find this by.
static struct {
    int64_t requests, refused; // the second counts from 1; 0 for none
    int64_t live;              // blocks
} heap;

static bool refuses(void) {
    return ++heap.requests == heap.refused;
}

static void *counted(void *block) {
    heap.live += block != NULL;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(realloc) __real_realloc, __wrap_realloc;
__typeof__(aligned_alloc) __real_aligned_alloc, __wrap_aligned_alloc;
__typeof__(free) __real_free, __wrap_free;
__typeof__(rk_heap_take) __real_rk_heap_take, __wrap_rk_heap_take;

void *__wrap_malloc(size_t size) {
    return refuses() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size) {
    return refuses() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size) {
    if (!block)
        return __wrap_malloc(size);
    return refuses() ? NULL : __real_realloc(block, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return refuses() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

// Past the heap's spare blocks, so that every request can be refused.
void *__wrap_rk_heap_take(rk_heap *spares, size_t bytes) {
    return __real_rk_heap_take(heap.refused ? NULL : spares, bytes);
}

void __wrap_free(void *block) {
    heap.live -= block != NULL;
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier)

static void count_recoveries(void *count, const rk_event *event) {
    *(int *)count += event->kind == RK_EVENT_RECOVERED;
}

// False if the job made too few requests for the fault to fire.
static bool refuse_allocation(const workload *work, int64_t number) {
    int recoveries = 0;
    rk_job job = job_for(work, train, work);
    job.recorder = (rk_recorder){count_recoveries, &recoveries};
    heap.requests = heap.live = 0;
    heap.refused = number;
    rk_error error = rk_test_job(job);
    heap.refused = 0;

    bool fired = heap.requests >= number;
    bool is_memory = (error.status == RK_SYSTEM || error.status == RK_OUT_OF_MEMORY) &&
                     strstr(error.message, "memory");
    // Only a retry may survive a fault, and it needs one even without.
    bool is_success =
        error.status == RK_OK && (work->topology.auto_accum ? recoveries > 0 : !fired);
    if (heap.live != 0 || !(is_success || (fired && is_memory)))
        fail_msg("%s, allocation %lld: %lld blocks leaked, status %d: %s", work->name,
                 (long long)number, (long long)heap.live, error.status, error.message);
    return fired;
}

static void any_host_allocation_may_fail(void **state) {
    (void)state;
    for (const workload *work = workloads; work < workloads + RK_LENGTH(workloads); work++) {
        int fired = 0;
        while (refuse_allocation(work, fired + 1))
            fired++;
        print_message("%s: %d allocations refused\n", work->name, fired);
        assert_true(fired > 100);
    }
}

enum { MOST_STEPS = 200, STEADY_STEPS = 20 };

// A schedule that has not come up before may need more blocks at once, so the first steps vary.
static void train_steadily(rk_context *ctx, void *user) {
    const workload *work = user;
    const rk_topology topology = rk_test_topology(work->topology);
    rk_recipe recipe = recipe_for(ctx, work);
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
    rk_rng rng = rk_rng_for(0, "data");
    rk_batch batch = rk_test_square_rows(ctx, topology.batch, &rng);
    int steady = 0;
    for (int step = 0; step < MOST_STEPS && !rk_failed(ctx); step++) {
        int64_t before = heap.requests;
        rk_scope scope = rk_scope_open(ctx);
        rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, batch));
        rk_scope_close(ctx, scope);
        steady = heap.requests == before || steady >= STEADY_STEPS ? steady + 1 : 0;
    }
    if (steady < STEADY_STEPS)
        rk_fail(ctx, RK_ASSERTION, "%s keeps allocating", work->name);
}

static void a_steady_step_allocates_nothing(void **state) {
    (void)state;
    if (!RK_HEAP_KEEPS_BLOCKS) {
        print_message("Skipped, since under AddressSanitizer no block is used again\n");
        skip();
    }
    for (const workload *work = workloads; work < workloads + RK_LENGTH(workloads); work++)
        rk_test_passes(job_for(work, train_steadily, work));
}

// The transport

#define CAUSE "the link is down"

// One rank's calls to its transport, of which each post and each wait is one.
typedef struct {
    const workload *work;
    int rank, call; // the second counts from 1
} ending;

typedef struct {
    rk_transport inner;
    int calls_left;
} failing_link;

static void post_or_end(void *self, rk_comm *comm) {
    failing_link *link = self;
    link->inner.progress(link->inner.self, comm);
    if (--link->calls_left == 0)
        rk_fail(comm->ctx, RK_SYSTEM, CAUSE);
}

static rk_status wait_or_end(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    failing_link *link = self;
    return --link->calls_left == 0 ? rk_error_set(error, RK_SYSTEM, CAUSE)
                                   : link->inner.wait(link->inner.self, comm, work, error);
}

static void train_until_ended(rk_context *ctx, void *user) {
    const ending *fault = user;
    rk_transport *transport = &ctx->comm->transport;
    failing_link link = {*transport, fault->call};
    if (ctx->rank == fault->rank)
        *transport = (rk_transport){.self = &link, .progress = post_or_end, .wait = wait_or_end};
    train(ctx, (void *)fault->work);
    *transport = link.inner;
    // A fault that fired has failed the rank, so one that did not leaves a job that succeeds.
    if (link.calls_left <= 0 && !rk_failed(ctx))
        rk_fail(ctx, RK_ASSERTION, "the failure was swallowed");
}

// False if the rank made too few calls for the fault to fire.
static bool end_rank(ending fault) {
    rk_job job = job_for(fault.work, train_until_ended, &fault);
    job.seed = fault.call;
    heap.live = 0;
    rk_error error = rk_test_job(job);
    bool fired = strstr(error.message, rk_label_of("rank %d: ", fault.rank).text) &&
                 strstr(error.message, CAUSE);
    if (heap.live != 0 || error.status != (fired ? RK_SYSTEM : RK_OK))
        fail_msg("%s, rank %d at call %d: %lld blocks leaked, status %d: %s", fault.work->name,
                 fault.rank, fault.call, (long long)heap.live, error.status, error.message);
    return fired;
}

static void any_rank_may_end_at_any_communication(void **state) {
    (void)state;
    for (const workload *work = workloads; work < workloads + RK_LENGTH(workloads); work++)
        for (int rank = 0; rank < job_for(work, NULL, NULL).world_size; rank++) {
            int fired = 0;
            while (end_rank((ending){work, rank, fired + 1}))
                fired++;
            print_message("%s: rank %d ended at %d calls\n", work->name, rank, fired);
            assert_true(fired >= 6);
        }
}

// Under `mpi`

enum { MPI_CALLS = 12, MPI_SCENARIOS = 2 * MPI_CALLS };

typedef struct {
    ending faults[MPI_SCENARIOS];
    rk_test_scenario table[MPI_SCENARIOS];
} mpi_sweep;

static void plan_sweep(mpi_sweep *sweep) {
    for (int i = 0; i < MPI_SCENARIOS; i++) {
        const workload *work = &workloads[i < MPI_CALLS ? SYNC_BATCHNORM : PIPELINE];
        sweep->faults[i] = (ending){work, .rank = 1, .call = i % MPI_CALLS + 1};
        sweep->table[i] = (rk_test_scenario){
            work->name, job_for(work, train_until_ended, &sweep->faults[i]), RK_SYSTEM};
    }
}

static void play(rk_context *ctx, void *job) {
    mpi_sweep sweep;
    plan_sweep(&sweep);
    rk_test_play_scenario(ctx, sweep.table, job);
}

static const rk_rank_program program = {"faults", play};

static void a_rank_may_end_under_mpi(void **state) {
    (void)state;
    rk_platform_choice choice = {.backend = "mpi", .plugin_folder = getenv("RANKLE_BUILD")};
    rk_platform platform;
    rk_error error;
    if (rk_find_platform(choice, RK_TEST_MOST_RANKS, &platform, &error) != RK_OK)
        fail_msg("%s", error.message);
    rk_platform_prepare(&platform, job_for(&workloads[PIPELINE], NULL, NULL).world_size, 0);
    mpi_sweep sweep;
    plan_sweep(&sweep);
    for (int i = 0; i < MPI_SCENARIOS; i++) {
        rk_exit_event cause = rk_test_run_scenario(&platform, &program, sweep.table, i);
        assert_int_equal(cause.status, sweep.table[i].ending);
        assert_mentions(cause.message, CAUSE);
    }
    rk_platform_close(&platform);
}

int main(int count, char **arguments) {
    if (rk_test_is_a_rank(count, arguments))
        return rk_test_serve_as_rank(arguments, &program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_host_allocation_may_fail),
        cmocka_unit_test(a_steady_step_allocates_nothing),
        cmocka_unit_test(any_rank_may_end_at_any_communication),
        cmocka_unit_test(a_rank_may_end_under_mpi),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
