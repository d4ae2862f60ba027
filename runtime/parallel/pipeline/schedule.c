// Each stage has a fixed order of its own: forwards until its window of microbatches in flight is
// full, then one backward for each forward. Windows never grow along the pipeline, so those orders
// cannot wait for each other in a circle. A rank that holds several stages takes the most urgent
// one that is ready, and so no placement can add a circle either.
#include "runtime/parallel/pipeline/schedule.h"

#include <stdlib.h>

typedef struct {
    int forwards, backwards; // done so far
} stage_progress;

static int window_of(const rk_schedule_request *request, int stage) {
    return request->schedule == RK_AFAB || request->forward_only ? request->microbatches
                                                                 : request->stages - stage;
}

// How many microbatches a rank takes through one of its stages before it turns to the next.
static int round_of(const rk_schedule_request *request) {
    switch (request->schedule) {
    case RK_AFAB:
        return request->microbatches;
    case RK_INTERLEAVED:
        return request->ranks;
    default:
        return 1;
    }
}

// The stage's next task, if what it depends on is done.
static bool next_task(const rk_schedule_request *request, const stage_progress *done, int stage,
                      rk_task *task) {
    stage_progress own = done[stage];
    if (own.forwards < request->microbatches &&
        own.forwards - own.backwards < window_of(request, stage)) {
        *task = (rk_task){.stage = stage, .microbatch = own.forwards};
        return stage == 0 || done[stage - 1].forwards > own.forwards;
    }
    *task = (rk_task){.stage = stage, .microbatch = own.backwards, .backward = true};
    if (request->forward_only || own.backwards == request->microbatches)
        return false;
    return stage == request->stages - 1 || done[stage + 1].backwards > own.backwards;
}

// Backward first, because it frees memory. Then the earlier round, and then whichever comes first
// in the direction of travel.
static bool is_more_urgent(const rk_task *a, const rk_task *b, int round) {
    if (a->backward != b->backward)
        return a->backward;
    if (a->microbatch / round != b->microbatch / round)
        return a->microbatch < b->microbatch;
    return a->backward ? a->stage > b->stage : a->stage < b->stage;
}

rk_task_list rk_schedule_tasks(rk_context *ctx, rk_schedule_request request) {
    rk_task_list tasks = {0};
    stage_progress *done = RK_NEW(ctx, stage_progress, request.stages);
    rk_task *choices = RK_NEW(ctx, rk_task, request.ranks); // current if its tick is this one
    int64_t total = (int64_t)request.stages * request.microbatches * (request.forward_only ? 1 : 2);

    for (int tick = 1; !rk_failed(ctx) && tasks.count < total; tick++) {
        for (int stage = 0; stage < request.stages; stage++) {
            rk_task *choice = &choices[request.owners[stage]];
            rk_task task;
            if (next_task(&request, done, stage, &task) &&
                (choice->tick != tick || is_more_urgent(&task, choice, round_of(&request)))) {
                *choice = task;
                choice->tick = tick;
            }
        }
        for (int stage = 0; stage < request.stages; stage++) {
            const rk_task *choice = &choices[request.owners[stage]];
            if (choice->tick == tick && choice->stage == stage && RK_APPEND(ctx, &tasks, *choice))
                *(choice->backward ? &done[stage].backwards : &done[stage].forwards) += 1;
        }
    }
    rk_own(ctx, tasks.items, free);
    return rk_failed(ctx) ? (rk_task_list){0} : tasks;
}
