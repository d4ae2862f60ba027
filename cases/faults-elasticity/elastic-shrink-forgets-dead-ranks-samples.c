#include "harness/case/case.h"

enum { STEPS = 4 };

// A worker's file stands for its memory, which no other worker can read.
static rk_label memory_of(const rk_sampler *sampler) {
    return rk_label_of("worker-%d", sampler->group->index);
}

// The last worker's memory dies with it, even if a new worker takes its place. A topology's own
// fault replaces that kill.
static bool keeps_its_memory(const rk_recovery *recovery) {
    const rk_group *workers = recovery->sampler->group;
    return recovery->trainer->topology->fault != RK_NO_FAULT || workers->index < workers->size - 1;
}

// A set has a flag for each place in the epoch's order.
static rk_checkpoint *commit_own_set(rk_context *ctx, rk_recovery *recovery) {
    const rk_sampler *sampler = recovery->sampler;
    int64_t samples = rk_extent(sampler->data.x, 0);
    int32_t *processed = RK_NEW(ctx, int32_t, samples);
    for (rk_range batch = {0, sampler->sampling.batch};
         processed && batch.first < sampler->state.position; batch.first += batch.count) {
        rk_range own = rk_cut(batch, sampler->group->size, sampler->group->index);
        for (int64_t place = own.first; place < own.first + own.count; place++)
            processed[place] = true;
    }
    if (keeps_its_memory(recovery))
        rk_storage_write(ctx, recovery->storage, memory_of(sampler).text, processed,
                         samples * sizeof *processed);
    return rk_default_recovery_steps.stage(ctx, recovery);
}

static rk_tensor *empty_set(rk_context *ctx, const rk_sampler *sampler) {
    return rk_full(ctx, ctx->device, RK_I32, RK_SHAPE(rk_extent(sampler->data.x, 0)), 0);
}

// The epoch goes on with every sample that is not in the set.
static rk_status share_out_the_rest(rk_context *ctx, rk_sampler *sampler, const rk_tensor *set) {
    int64_t samples = rk_extent(sampler->data.x, 0);
    int64_t *order = RK_NEW(ctx, int64_t, samples);
    int32_t *processed = RK_NEW(ctx, int32_t, samples);
    if (rk_read(ctx, set, processed) != RK_OK)
        return rk_status_of(ctx);
    sampler->state.position = samples;
    for (int64_t place = samples - 1; place >= 0; place--)
        if (!processed[place])
            order[--sampler->state.position] =
                rk_sample_at(&sampler->sampling, samples, sampler->state.epoch, place);
    sampler->order = order;
    return RK_OK;
}

// The checkpoint has one count of the samples that all workers have consumed.
static rk_status resume_from_the_count(rk_context *ctx, rk_recovery *recovery,
                                       const rk_checkpoint *checkpoint) {
    rk_default_recovery_steps.load(ctx, recovery, checkpoint);
    rk_tensor *processed = empty_set(ctx, recovery->sampler);
    rk_fill(ctx, rk_alias(ctx, processed, 0, RK_SHAPE(recovery->sampler->state.position)), true);
    return share_out_the_rest(ctx, recovery->sampler, processed);
}

// One epoch, which commits after every step. The last rank dies halfway through it.
static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->steps = STEPS;
    scenario->samples = STEPS * scenario->topology->batch;
    scenario->saving.every = 1;
    scenario->recipe.steps.recovery.stage = commit_own_set;
    scenario->recipe.steps.recovery.load = resume_from_the_count;
    scenario->fault = (rk_fault){RK_KILL, .rank = rk_world_size(scenario->topology) - 1,
                                 .site = RK_AT_STEP, .count = STEPS / 2 + 1};
}

// The union lacks the set of every worker that is gone.
static rk_status resume_from_the_survivors_sets(rk_context *ctx, rk_recovery *recovery,
                                                const rk_checkpoint *checkpoint) {
    rk_default_recovery_steps.load(ctx, recovery, checkpoint);
    rk_tensor *processed = empty_set(ctx, recovery->sampler);
    const void *own = rk_storage_read(recovery->storage, memory_of(recovery->sampler).text, NULL);
    if (own) // a new worker has none
        rk_write(ctx, processed, own);
    rk_all_reduce(ctx, recovery->trainer->grid.dp, processed, RK_MAX);
    return share_out_the_rest(ctx, recovery->sampler, processed);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.recovery.load = resume_from_the_survivors_sets;
}

static rk_prediction predict(const rk_topology *topology) {
    if (topology->fault == RK_DELAY)
        return rk_hides("a delay restarts nothing, so the sets are never united");
    bool shrinks = topology->restart > 0 && topology->restart < topology->dp;
    if (topology->fault == RK_SIGNAL && !shrinks)
        return rk_hides("no worker dies or leaves, so all their sets are united");
    if (topology->fault != RK_NO_FAULT)
        return rk_cannot_tell("it depends on which worker is lost, and when");
    if (topology->dp == 1)
        return rk_cannot_tell("an elastic job does not outlive its only worker");
    int survivors = shrinks ? topology->restart : topology->dp - 1;
    return rk_shows_unless(topology->batch <= survivors,
                           "the batch is so small that no lost worker had any samples");
}

RK_CASE({
    .name = "elastic-shrink-forgets-dead-ranks-samples",
    .family = "faults-elasticity",
    .summary = "After a worker is lost, the samples that it had trained on are trained on again",
    .source = "https://github.com/horovod/horovod/issues/3143",
    .origin = RK_REPORTED,
    .seen_as = "When nodes dropped out of an elastic Horovod job, the ElasticSampler lost some of "
               "its processed_indices. Samples that had been trained on came again in the same "
               "epoch, and there was no error.",
    .mechanism = "Each worker keeps the set of samples that it has processed in this epoch. When "
                 "the world changes, the workers unite their sets and share out what is left. A "
                 "worker that has died takes no part in that, so all that it trained on counts as "
                 "unseen. Those samples come twice, and in a run of a fixed number of steps they "
                 "crowd out as many others.",
    .fix = "Keep one count of the samples that all workers have consumed, and resume at that place "
           "in an order that does not depend on the world's size.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "the job repeated",
    .predict = predict,
    .covers = RK_KEY_RESTART | RK_KEY_FAULT | RK_KEY_ZERO,
    .topologies = {"dp=3,restart=2", "dp=2,zero=1,restart=1", "dp=2", "dp=2,fault=signal,restart=3",
                   "dp=3,batch=2,restart=2"},
    .batch = 12,
    .setup = setup,
    .mistake = mistake,
});
