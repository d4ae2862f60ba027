// A schedule gives each task a priority, which never comes before that of a task it depends on. A
// stage does its tasks in that order, and a rank that holds several stages takes the most urgent
// one that is ready. The most urgent of all is always ready, so no placement can stall.
#include "runtime/parallel/pipeline/schedule.h"

typedef struct {
    int forwards, backwards; // done so far
} stage_progress;

// The beat at which a microbatch enters. They come in rounds of one a rank, and the first rank
// takes a round through all its stages before it begins the next.
static int64_t interleaved_entry(const rk_schedule_request *request, int microbatch) {
    int64_t round = request->stages > request->ranks ? request->stages : request->ranks;
    return microbatch / request->ranks * round + microbatch % request->ranks;
}

// The lowest goes first. A beat has two halves: its forwards, and then its backwards.
static int64_t priority_of(const rk_schedule_request *request, rk_task task) {
    int64_t last_stage = request->stages - 1;
    int64_t distance = task.backward ? 2 * last_stage - task.stage : task.stage; // there and back
    int64_t beat = 0;
    switch (request->schedule) {
    case RK_AFAB:
        beat = (distance + task.backward) * request->microbatches + task.microbatch;
        break;
    case RK_1F1B: // a gradient goes all the way back within one beat
        beat = task.microbatch + (task.backward ? last_stage : distance);
        break;
    case RK_INTERLEAVED: // Megatron's order
        beat = interleaved_entry(request, task.microbatch) + distance;
        break;
    }
    return 2 * beat + task.backward;
}

// The stage's next task, if what it depends on is done.
static bool next_task(const rk_schedule_request *request, const stage_progress *done, int stage,
                      rk_task *task) {
    rk_task forward = {.stage = stage, .microbatch = done[stage].forwards};
    rk_task backward = {.stage = stage, .microbatch = done[stage].backwards, .backward = true};
    if (forward.microbatch < request->microbatches &&
        (request->forward_only || priority_of(request, forward) < priority_of(request, backward))) {
        *task = forward;
        return stage == 0 || done[stage - 1].forwards > forward.microbatch;
    }
    *task = backward;
    if (request->forward_only || backward.microbatch == request->microbatches)
        return false;
    return stage == request->stages - 1 || done[stage + 1].backwards > backward.microbatch;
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
                (choice->tick != tick ||
                 priority_of(&request, task) <= priority_of(&request, *choice))) {
                *choice = task;
                choice->tick = tick;
            }
        }
        for (int stage = 0; stage < request.stages; stage++) {
            const rk_task *choice = &choices[request.owners[stage]];
            if (choice->tick == tick && choice->stage == stage &&
                RK_APPEND_ON_HEAP(ctx, &tasks, *choice))
                *(choice->backward ? &done[stage].backwards : &done[stage].forwards) += 1;
        }
    }
    rk_own(ctx, tasks.items, rk_heap_give);
    return rk_failed(ctx) ? (rk_task_list){0} : tasks;
}
