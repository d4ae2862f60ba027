#include "runtime/train/failures/fault.h"

#include <signal.h>
#include <time.h>

#include "runtime/base/random.h"

struct rk_injector {
    rk_fault fault; // its kind is RK_NO_FAULT on other ranks, and once it has struck
    bool has_process, is_signalled;
    int points, points_of_site; // so far

    // If the seed chooses the point.
    rk_rng rng;
    int chosen_step; // 0 once the point is known
    int points_of_step_before;
    bool strikes_at_last; // if the job ends before that point

    void (*background_work)(rk_context *ctx, void *user);
    void *user;

    rk_comm *comm; // whose transport the injector stands in for; or NULL
    rk_transport backend;
};

// The three faults

// Under NCCL a wait only orders the device's work, and it takes a read to wait for that.
static rk_status finish_communication(rk_context *ctx) {
    if (rk_wait(ctx, ctx->comm->last_ticket) != RK_OK)
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    rk_item(ctx, rk_full(ctx, ctx->device, RK_F32, RK_SCALAR, 0));
    rk_recover(ctx, RK_OUT_OF_MEMORY); // a full device must not spare the rank
    return rk_scope_close(ctx, scope);
}

static void kill_rank(rk_context *ctx, const rk_injector *injector) {
    if (injector->has_process)
        raise(SIGKILL);
    rk_fail(ctx, RK_ABORTED, "it was killed");
}

static void delay_rank(rk_context *ctx, const rk_injector *injector) {
    enum { NANOSECONDS = 100 * 1000 * 1000 };
    if (injector->backend.stall)
        injector->backend.stall(injector->backend.self);
    else
        nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS}, NULL);
    if (injector->background_work)
        injector->background_work(ctx, injector->user);
}

static void announce(rk_context *ctx, rk_fault_event event) {
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_FAULT, .body = &event, .body_size = sizeof event});
}

static void strike(rk_context *ctx, rk_injector *injector) {
    rk_fault_event event = {injector->fault.kind, injector->points};
    injector->fault.kind = RK_NO_FAULT;
    if (event.kind == RK_KILL && finish_communication(ctx) != RK_OK)
        return;
    announce(ctx, event);
    if (event.kind == RK_KILL)
        kill_rank(ctx, injector);
    else if (event.kind == RK_DELAY)
        delay_rank(ctx, injector);
    else
        injector->is_signalled = true;
}

// Points

// Nobody knows beforehand how many points a step has, but the one before it had about as many.
static void choose_point(const rk_context *ctx, rk_injector *injector) {
    injector->points_of_step_before += ctx->step == injector->chosen_step - 1;
    if (ctx->step < injector->chosen_step)
        return;
    injector->fault.count =
        injector->points + rk_rng_below(&injector->rng, injector->points_of_step_before + 1);
    injector->chosen_step = 0;
}

void rk_fault_point(rk_context *ctx, rk_injector *injector, rk_fault_site site) {
    if (!injector || injector->fault.kind == RK_NO_FAULT || rk_failed(ctx))
        return;
    injector->points++;
    if (injector->chosen_step > 0)
        choose_point(ctx, injector);
    const rk_fault *fault = &injector->fault;
    bool counts = fault->site == RK_AT_ANY_POINT || fault->site == site;
    if ((counts && ++injector->points_of_site == fault->count) ||
        (site == RK_AT_END && injector->strikes_at_last))
        strike(ctx, injector);
    else if (site == RK_AT_END)
        announce(ctx, (rk_fault_event){RK_NO_FAULT, injector->points_of_site});
}

// The victim's transport, which is the backend's with a point after each post

static void progress(void *self, rk_comm *comm) {
    rk_injector *injector = self;
    injector->backend.progress(injector->backend.self, comm);
    rk_fault_point(comm->ctx, injector, RK_AT_COMMUNICATION);
}

static rk_status wait_for(void *self, rk_comm *comm, const rk_work *work, rk_error *error) {
    const rk_injector *injector = self;
    return injector->backend.wait(injector->backend.self, comm, work, error);
}

// The scope closes before the rank leaves its transport.
static void restore_transport(void *object) {
    const rk_injector *injector = object;
    if (injector->comm)
        injector->comm->transport = injector->backend;
}

rk_injector *rk_injector_new(rk_context *ctx, rk_injection injection) {
    rk_fault fault = injection.fault;
    rk_injector *injector = RK_NEW_OBJECT(ctx, rk_injector, restore_transport);
    if (!injector || fault.kind == RK_NO_FAULT)
        return injector;
    injector->rng = rk_rng_for(injection.seed, "fault");
    int victim =
        fault.rank == RK_ANY_RANK ? rk_rng_below(&injector->rng, ctx->world->size) : fault.rank;
    if (!rk_require(ctx, victim >= 0 && victim < ctx->world->size, RK_UNSUPPORTED,
                    "the fault is for rank %d, and the world has %s", victim,
                    rk_count_label(ctx->world->size, "rank").text) ||
        victim != ctx->rank)
        return injector;
    if (fault.count == 0) {
        fault.site = RK_AT_ANY_POINT;
        injector->strikes_at_last = true;
        injector->chosen_step =
            ctx->step + 1 +
            rk_rng_below(&injector->rng, injection.steps > 1 ? injection.steps - 1 : 1);
    }
    injector->fault = fault;
    injector->has_process = injection.has_process;
    injector->comm = ctx->comm;
    injector->backend = ctx->comm->transport;
    ctx->comm->transport =
        (rk_transport){.self = injector,
                       .progress = progress,
                       .wait = wait_for,
                       .shared_stack = injector->backend.shared_stack,
                       .shared_stack_bytes = injector->backend.shared_stack_bytes};
    return injector;
}

bool rk_was_signalled(const rk_injector *injector) {
    return injector && injector->is_signalled;
}

void rk_set_background_work(rk_injector *injector, void (*work)(rk_context *ctx, void *user),
                            void *user) {
    if (injector) {
        injector->background_work = work;
        injector->user = user;
    }
}
