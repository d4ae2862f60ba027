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
    rk_fiber *fiber;
    const rk_work *awaited; // NULL while it can run
    bool ended;
    rk_error error;
} simulated_rank;

enum { MOST_LAG = 3 };

typedef struct simulation {
    const rk_job *job;
    rk_network network;
    simulated_rank *ranks; // [world_size]
    int lag;               // the network sits out this many turns in MOST_LAG
    bool stopped;          // nothing can move, so every wait fails and the ranks unwind
} simulation;

static void progress(void *self, rk_comm *comm) {
    simulated_rank *rank = self;
    if (rank->simulation->stopped)
        return;
    rk_network_notice(&rank->simulation->network, comm);
    rk_fiber_pause(rank->fiber);
}

static rk_status wait_for(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    (void)comm;
    simulated_rank *rank = self;
    const rk_network *network = &rank->simulation->network;
    if (work->unfinished > 0 && !rank->simulation->stopped) {
        rank->awaited = work;
        rk_fiber_pause(rank->fiber);
        rank->awaited = NULL;
    }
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

static void live(void *self) {
    simulated_rank *rank = self;
    rk_transport transport = {.self = rank, .progress = progress, .wait = wait_for, .leave = leave};
    rk_run_rank(rank->simulation->job, rank->rank, transport, &rank->simulation->network.heap,
                &rank->error);
}

static bool can_move(const simulated_rank *rank) {
    return !rank->ended &&
           (!rank->awaited || rank->awaited->unfinished == 0 || rank->simulation->stopped);
}

// The first rank that can move, from a random place on; NULL if there is none.
static simulated_rank *any_that_can_move(simulation *sim, rk_rng *rng) {
    int size = sim->job->world_size;
    int first = rk_rng_below(rng, size);
    for (int i = 0; i < size; i++)
        if (can_move(&sim->ranks[(first + i) % size]))
            return &sim->ranks[(first + i) % size];
    return NULL;
}

static simulated_rank *choose_next(simulation *sim, rk_rng *rng) {
    simulated_rank *next =
        rk_rng_below(rng, MOST_LAG) < sim->lag ? any_that_can_move(sim, rng) : NULL;
    if (next)
        return next;
    rk_network_progress(&sim->network);
    return any_that_can_move(sim, rng);
}

static void run_while_possible(simulation *sim, rk_rng *rng) {
    const rk_recorder *recorder = &sim->job->recorder;
    for (simulated_rank *rank; (rank = choose_next(sim, rng));) {
        if (recorder->record)
            recorder->record(recorder->self,
                             &(rk_event){.kind = RK_EVENT_RUNNING, .rank = rank->rank});
        rank->ended = !rk_fiber_resume(rank->fiber);
    }
}

static rk_status first_cause(const simulation *sim, rk_error *error) {
    for (int i = 0; i < sim->job->world_size; i++) {
        const rk_error *own = &sim->ranks[i].error;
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
    for (int i = 0; i < sim->job->world_size; i++) {
        simulated_rank *rank = &sim->ranks[i];
        *rank = (simulated_rank){.simulation = sim,
                                 .rank = i,
                                 .fiber = rk_fiber_new(live, rank, sim->job->driver.stack_bytes)};
        if (!rank->fiber)
            return rk_error_no_memory(error);
    }
    rk_rng rng = rk_rng_for(sim->job->seed, "schedule");
    sim->lag = rk_rng_below(&rng, MOST_LAG + 1);
    run_while_possible(sim, &rng);
    sim->stopped = true;
    run_while_possible(sim, &rng);
    return first_cause(sim, error);
}

rk_status rk_sim_run(const rk_job *job, rk_error *error) {
    *error = (rk_error){0};
    if (job->world_size < 1 || job->world_size > RK_MAX_RANKS || job->devices < 0 ||
        job->devices > RK_MAX_DEVICES)
        return rk_error_set(error, RK_INVALID, "a job has 1 to %d ranks, each with 1 to %d devices",
                            RK_MAX_RANKS, RK_MAX_DEVICES);
    simulation sim = {.job = job, .ranks = calloc(job->world_size, sizeof(simulated_rank))};
    if (!sim.ranks)
        return rk_error_no_memory(error);
    if (rk_network_open(&sim.network, job->world_size, job->eager, error) == RK_OK)
        run(&sim, error);
    rk_network_close(&sim.network);
    for (int i = 0; i < job->world_size; i++)
        rk_fiber_free(sim.ranks[i].fiber);
    free(sim.ranks);
    return error->status;
}
