// The scheduler. A rank runs until it posts or has to wait; then any rank that can move may go
// next. The seed also says how the network lags: it moves data at once, now and then, or only when
// every rank waits for it.
#include "runtime/comm/sim/sim.h"

#include <stdlib.h>

#include "runtime/base/random.h"
#include "runtime/comm/sim/fiber.h"
#include "runtime/comm/sim/network.h"

typedef struct {
    struct simulation *simulation;
    int rank;
    rk_fiber *fiber;        // NULL for a job's only rank, which has nobody to take turns with
    const rk_work *awaited; // NULL while it can run
    rk_rank_state state;
} simulated_rank;

enum { MOST_LAG = 3 };

typedef struct simulation {
    const rk_job *job;
    rk_network network;
    rk_fiber_stack *stack;
    simulated_rank *ranks; // [world_size]
    int *ready;            // [world_size]: the ranks that can move, but for the one that does
    int ready_count;
    simulated_rank *stalled; // it moves only when no other can; or NULL
    rk_commons commons;
    rk_rng rng;
    int lag;      // the network sits out this many turns in MOST_LAG
    bool stopped; // nothing can move, so every wait fails and the ranks unwind
} simulation;

static bool lags_now(simulation *sim) {
    return rk_rng_below(&sim->rng, MOST_LAG) < sim->lag;
}

// The rank could not pause, so it must unwind before any other can run.
static void stop_for_lack_of_memory(simulation *sim, simulated_rank *rank) {
    rank->awaited = NULL;
    if (sim->stalled == rank)
        sim->stalled = NULL;
    sim->stopped = true;
    rk_error_no_memory(&sim->network.error);
}

// Others may move now; and if `awaited` is given, until that has ended or nothing can.
static void give_way(simulated_rank *rank, const rk_work *awaited) {
    if (rank->fiber) {
        rank->awaited = awaited;
        if (!rk_fiber_pause(rank->fiber))
            stop_for_lack_of_memory(rank->simulation, rank);
    } else if (awaited || !lags_now(rank->simulation)) {
        rk_network_progress(&rank->simulation->network);
    }
}

static void wake(void *self, int index) {
    simulation *sim = self;
    simulated_rank *rank = &sim->ranks[index];
    if (rank->awaited && (rank->awaited->unfinished == 0 || sim->stopped)) {
        rank->awaited = NULL;
        sim->ready[sim->ready_count++] = index;
    }
}

static void progress(void *self, rk_comm *comm) {
    simulated_rank *rank = self;
    if (rank->simulation->stopped)
        return;
    rk_network_notice(&rank->simulation->network, comm);
    if (!comm->waits_next)
        give_way(rank, NULL);
}

static rk_status wait_for(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    (void)comm;
    simulated_rank *rank = self;
    const rk_network *network = &rank->simulation->network;
    if (work->unfinished > 0 && !rank->simulation->stopped)
        give_way(rank, work);
    if (work->unfinished == 0)
        return RK_OK;
    if (network->error.status != RK_OK)
        return rk_error_set(error, network->error.status, "%s", network->error.message);
    return rk_work_never_ends(work, error);
}

static void leave(void *self, rk_comm *comm) {
    simulated_rank *rank = self;
    rk_network_progress(&rank->simulation->network); // how far its peers get is not left to chance
    rank->simulation->network.endpoints[comm->ctx->rank].comm = NULL;
}

static void stall(void *self) {
    simulated_rank *rank = self;
    if (rank->fiber) {
        rank->simulation->stalled = rank;
        give_way(rank, NULL);
    }
}

static void live(void *self) {
    simulated_rank *rank = self;
    rk_transport transport = {.self = rank,
                              .progress = progress,
                              .wait = wait_for,
                              .leave = leave,
                              .commons = &rank->simulation->commons,
                              .stall = stall,
                              .state = &rank->state};
    if (rank->simulation->job->world_size > 1)
        transport.shared_stack =
            rk_fiber_stack_bottom(rank->simulation->stack, &transport.shared_stack_bytes);
    rk_run_rank(rank->simulation->job, rank->rank, transport, &rank->simulation->network.heap,
                &rank->state.context.error);
}

// Takes any rank that can move off the list; NULL if there is none.
static simulated_rank *choose_next(simulation *sim) {
    if (!lags_now(sim) || sim->ready_count == 0)
        rk_network_progress(&sim->network);
    if (sim->ready_count == 0) {
        simulated_rank *stalled = sim->stalled;
        sim->stalled = NULL;
        return stalled;
    }
    int *chosen = &sim->ready[rk_rng_below(&sim->rng, sim->ready_count)];
    simulated_rank *next = &sim->ranks[*chosen];
    *chosen = sim->ready[--sim->ready_count];
    return next;
}

static void run_while_possible(simulation *sim) {
    const rk_recorder *recorder = &sim->job->recorder;
    for (simulated_rank *rank; (rank = choose_next(sim));) {
        if (recorder->record)
            recorder->record(recorder->self,
                             &(rk_event){.kind = RK_EVENT_RUNNING, .rank = rank->rank});
        if (rk_fiber_resume(rank->fiber) && !rank->awaited && rank != sim->stalled)
            sim->ready[sim->ready_count++] = rank->rank;
    }
}

static rk_status first_cause(const simulation *sim, rk_error *error) {
    for (int i = 0; i < sim->job->world_size; i++) {
        const rk_error *own = &sim->ranks[i].state.context.error;
        bool outranks =
            error->status == RK_OK || (error->status == RK_ABORTED && own->status != RK_ABORTED);
        if (own->status != RK_OK && outranks) {
            *error = *own;
            rk_error_prefix(error, "rank %d", i);
        }
    }
    return error->status;
}

static rk_status run(simulation *sim, rk_error *error) {
    sim->network.wake = wake;
    sim->network.self = sim;
    sim->rng = rk_rng_for(sim->job->seed, "schedule");
    sim->lag = rk_rng_below(&sim->rng, MOST_LAG + 1);
    if (sim->job->world_size == 1 && sim->job->driver.stack_bytes == 0) {
        sim->ranks[0].simulation = sim;
        live(&sim->ranks[0]);
        return first_cause(sim, error);
    }
    sim->stack = rk_fiber_stack_new(sim->job->driver.stack_bytes);
    for (int i = 0; i < sim->job->world_size; i++) {
        simulated_rank *rank = &sim->ranks[i];
        rank->simulation = sim;
        rank->rank = i;
        rank->fiber = sim->stack ? rk_fiber_new(sim->stack, live, rank) : NULL;
        if (!rank->fiber)
            return rk_error_no_memory(error);
        sim->ready[sim->ready_count++] = i;
    }
    run_while_possible(sim);
    sim->stopped = true;
    for (int i = 0; i < sim->job->world_size; i++)
        wake(sim, i);
    run_while_possible(sim);
    return first_cause(sim, error);
}

rk_status rk_sim_run(const rk_job *job, rk_error *error) {
    *error = (rk_error){0};
    if (job->world_size < 1 || job->world_size > RK_MAX_RANKS || job->devices < 0 ||
        job->devices > RK_MAX_DEVICES)
        return rk_error_set(error, RK_INVALID, "a job has 1 to %d ranks, each with 1 to %d devices",
                            RK_MAX_RANKS, RK_MAX_DEVICES);
    simulation sim = {.job = job,
                      .ranks = calloc(job->world_size, sizeof(simulated_rank)),
                      .ready = calloc(job->world_size, sizeof(int))};
    if (!sim.ranks || !sim.ready)
        rk_error_no_memory(error);
    else if (rk_network_open(&sim.network, job->world_size, job->eager, error) == RK_OK)
        run(&sim, error);
    rk_network_close(&sim.network);
    rk_commons_close(&sim.commons);
    free(sim.ready);
    for (int i = 0; sim.ranks && i < job->world_size; i++)
        rk_fiber_free(sim.ranks[i].fiber);
    rk_fiber_stack_free(sim.stack);
    free(sim.ranks);
    return error->status;
}
