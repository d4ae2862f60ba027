#include "cases/conformance/random_training.h"

#include <string.h>

#include "cases/conformance/event_layers.h"
#include "cases/conformance/random_model.h"

enum { STEPS = 5, STEPS_BEFORE_RESUME = 3, INITIAL_SCALE = 1024, GROWTH_INTERVAL = 2 };

static void shift_initial_values(rk_context *ctx, rk_module *model, int replica, int ep) {
    rk_slot_list slots = rk_slots(ctx, model);
    RK_EACH(slot, slots) {
        // Each of the first `ep` replicas is the first to hold its experts.
        bool is_expert = strcmp((*slot)->module->name, "experts") == 0;
        if (replica >= (is_expert ? ep : 1) && (*slot)->role != RK_TALLY)
            (*slot)->center += 1;
    }
}

static void draw_optimizer(rk_recipe *recipe, rk_traits traits, rk_rng *rng) {
    recipe->optimizer = traits & RK_WITH_ADAMW ? rk_adamw(0.01) : rk_sgd(0.02, 0.9);
    recipe->optimizer.weight_decay = 0.1;
    // The default would turn the rounding of a zero gradient into a whole step, and leave its
    // weight unchecked.
    recipe->optimizer.epsilon = 1e-2;
    recipe->rate =
        (rk_rate_schedule){.kind = rk_rng_below(rng, 2) ? RK_LINEAR_DECAY : RK_COSINE_DECAY,
                           .warm_up = 1,
                           .updates = 2 * STEPS};
    recipe->clip_norm = traits & RK_WITH_CLIPPING ? 0.25 : 0;
}

static rk_sequence_need need_of(const rk_module *layer) {
    return rk_is_overflowing_layer(layer) ? RK_NEEDS_PIECE : rk_default_cp_steps.need_of(layer);
}

// Overflows

// The reference shares the rule for the scale, so it observes what must follow from one overflow.
static void observe_loss_scale(rk_context *ctx, const rk_trainer *trainer) {
    int since = ctx->step - RK_OVERFLOWING_STEP;
    int expected = since < 0 ? INITIAL_SCALE : INITIAL_SCALE / 2 << since / GROWTH_INTERVAL;
    rk_observe(
        ctx, "loss scale",
        rk_full(ctx, ctx->host, RK_F32, RK_SCALAR, trainer ? trainer->scaler.scale : expected));
}

// Retries

// The rest of the model needs less than half a row's workspace, unless the microbatch is large.
static bool decides_microbatches(const rk_topology *topology) {
    enum { MOST_ROWS = 4 };
    int64_t rows = topology->mem / RK_WORKSPACE_PER_ROW;
    return topology->auto_accum && rows >= 1 && rows <= MOST_ROWS &&
           topology->mem % RK_WORKSPACE_PER_ROW >= RK_WORKSPACE_PER_ROW / 2;
}

// Batch statistics depend on the number of microbatches at which the retries must end.
static rk_status train_plainly_as_retried(rk_context *ctx, const rk_scenario *scenario) {
    rk_topology settled = *scenario->topology;
    int64_t rows_that_fit = settled.dev * (settled.mem / RK_WORKSPACE_PER_ROW);
    int shard = (settled.batch + settled.dp - 1) / settled.dp;
    while (rk_largest_microbatch(&settled) > rows_that_fit)
        settled.accum = 2 * settled.accum < shard ? 2 * settled.accum : shard;
    settled.auto_accum = false;
    rk_scenario plain = *scenario;
    plain.topology = &settled;
    return rk_train_plainly(ctx, &plain);
}

// Resumes

// A frozen tensor would otherwise be right whether or not it was loaded.
static void spoil_weights(rk_context *ctx, rk_trainer *trainer) {
    rk_slot_list slots = rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER);
    RK_EACH(slot, slots)
        rk_fill(ctx, rk_master_of(trainer, *slot)->tensor, 1);
}

static rk_status spoil_and_resume(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                                  const rk_checkpoint *checkpoint) {
    spoil_weights(ctx, trainer);
    return rk_resume(ctx, trainer, sampler, checkpoint);
}

// As after a spike of the loss: the checkpoint is loaded into the trainer that went on from it.
static void take_bad_step_and_roll_back(rk_context *ctx, rk_trainer *trainer, rk_batch shard) {
    rk_scope scope = rk_scope_open(ctx);
    const rk_checkpoint *checkpoint = rk_save(ctx, trainer, NULL);
    spoil_weights(ctx, trainer);
    rk_publish_masters(ctx, trainer);
    rk_trainer_step_window(ctx, trainer, shard, 1);
    rk_resume(ctx, trainer, NULL, checkpoint);
    rk_scope_close(ctx, scope);
}

// The same ranks all data-parallel, or if they are so already, as a pipeline. ZeRO goes on or off.
static rk_topology other_layout(const rk_topology *topology) {
    rk_topology other = *topology;
    int world = rk_world_size(topology);
    bool becomes_pipeline = topology->dp == world && !topology->auto_accum;
    other.dp = becomes_pipeline ? 1 : world;
    other.pp = world / other.dp;
    other.tp = other.cp = other.ep = 1;
    other.bn = other.shard = 0;
    other.sp = false;
    other.zero = !topology->zero;
    return other;
}

static void plan_resume(rk_context *ctx, rk_scenario *scenario, rk_traits traits) {
    scenario->resume.after = STEPS_BEFORE_RESUME;
    scenario->resume.load = spoil_and_resume;
    rk_topology other = other_layout(scenario->topology);
    if (traits & RK_WITH_RESHARDING)
        scenario->resume.topology = RK_COPY_OF(ctx, other);
}

// An evaluation or a rollback between two steps must leave no trace, so the reference has neither.
static void after_step(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                       rk_batch shard) {
    if (scenario->topology->dtype == RK_F16)
        observe_loss_scale(ctx, trainer);
    if (trainer && ctx->step == 0)
        rk_trainer_evaluate(ctx, trainer, shard.x);
    if (trainer && ctx->step == STEPS_BEFORE_RESUME && !scenario->resume.topology)
        take_bad_step_and_roll_back(ctx, trainer, shard);
}

void rk_set_up_random_training(rk_context *ctx, rk_scenario *scenario, rk_traits traits) {
    const rk_topology *topology = scenario->topology;
    rk_recipe *recipe = &scenario->recipe;
    rk_rng rng = rk_rng_for(scenario->seed, rk_label_of("traits %u", traits).text);
    rk_draw_model(ctx, scenario, traits, &rng);
    shift_initial_values(ctx, recipe->model,
                         ctx->rank / topology->tp % (topology->dp * topology->cp), topology->ep);
    draw_optimizer(recipe, traits, &rng);
    recipe->ddp = (rk_ddp_options){.bucket_bytes = 256 << rk_rng_below(&rng, 3),
                                   .find_unused = traits & RK_WITH_UNUSED};
    if (traits & RK_WITH_IRREGULARITIES) // so that some ranks fill a bucket that others do not
        recipe->ddp.bucket_bytes = 1;
    recipe->lasting_copies = rk_rng_below(&rng, 2);
    recipe->cp_method = rk_rng_below(&rng, 3) ? RK_CP_ZIGZAG_RING : RK_CP_CONTIGUOUS_RING;
    if (traits & RK_WITH_ALL_TO_ALL)
        recipe->cp_method = RK_CP_ALL_TO_ALL;
    recipe->steps.cp.need_of = need_of;
    if (traits & RK_WITH_RING)
        recipe->steps.run_passes = rk_run_on_ring;

    scenario->steps = STEPS;
    scenario->after_step = after_step;
    scenario->evaluates = true;
    scenario->conformance.observes_all_buffers = true;
    if (traits & RK_WITH_SAMPLER) {
        scenario->samples = topology->batch + (topology->batch + 1) / 2;
        scenario->keeps_tail = !topology->auto_accum;
        scenario->held_out = topology->batch + 2;
    }
    if (topology->dtype == RK_F16)
        recipe->scaling = (rk_scaling){INITIAL_SCALE, GROWTH_INTERVAL};
    if (topology->mem)
        scenario->reference = train_plainly_as_retried;
    if (traits & (RK_WITH_RESUME | RK_WITH_RESHARDING))
        plan_resume(ctx, scenario, traits);
}

rk_prediction rk_predict_random_training(const rk_topology *topology, rk_traits traits) {
    if (topology->mem && !decides_microbatches(topology))
        return rk_skip("a budget needs accum=auto, and must be 1536K, 2560K, 3584K or 4608K, or up "
                       "to 511K more");
    if (topology->restart && topology->restart != topology->dp && traits & RK_WITH_BATCHNORM)
        return rk_skip("batch statistics depend on dp, which the restart changes");
    return rk_shows_if(false);
}
