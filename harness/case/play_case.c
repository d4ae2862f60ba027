#include "harness/case/play_case.h"

#include "harness/case/autocast.h"
#include "harness/case/random_data.h"
#include "runtime/nn/state.h"
#include "runtime/train/masters.h"

const char *rk_variant_name(rk_variant variant) {
    return variant == RK_FAULTY ? "faulty" : "fixed";
}

void rk_set_up_mlp(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx),
                      rk_linear(ctx, 8, 8, true), rk_tanh_layer(ctx), rk_linear(ctx, 8, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static void evaluate(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer) {
    if (scenario->held_out > 0)
        rk_observe_score(ctx, rk_trainer_score(ctx, trainer, rk_held_out_set(ctx, scenario),
                                               scenario->topology->batch));
    if (!scenario->evaluates)
        return;
    int64_t first_row = 0;
    rk_batch shard = rk_rows_of_step(ctx, scenario, trainer->grid.dp, scenario->steps, &first_row);
    ctx->first_sample = shard.first_sample;
    rk_tensor *output = rk_trainer_evaluate(ctx, trainer, shard.x);
    if (output)
        rk_observe_rows(ctx, "output", output, first_row);
}

static rk_scenario set_up(rk_context *ctx, const rk_play *play) {
    rk_scenario scenario = {
        .topology = play->topology,
        .seed = play->seed,
        .recipe = rk_default_recipe(),
        .steps = 3,
        .make_batch = rk_random_batch,
        .run = rk_train_scenario,
        .reference = rk_train_plainly,
        .after_training = evaluate,
        .resume = {.load = rk_resume},
        .play = play,
    };
    scenario.recipe.ddp.bucket_bytes = 128;
    play->subject->setup(ctx, &scenario);
    return scenario;
}

static void perform(rk_context *ctx, const rk_scenario *scenario,
                    rk_status (*part)(rk_context *, const rk_scenario *)) {
    if (!rk_require(ctx, part && scenario->make_batch, RK_INVALID,
                    "the scenario's run, reference and make_batch cannot be NULL") ||
        !rk_require(
            ctx, scenario->samples == 0 || scenario->make_batch == rk_random_batch, RK_INVALID,
            "the scenario has both samples and a make_batch, but a sampler draws its own batches"))
        return;
    rk_status status = part(ctx, scenario);
    if (status != RK_OK)
        rk_fail(ctx, status, "the case returned status %d without calling rk_fail", status);
}

static void set_up_variant(rk_context *ctx, const rk_play *play, rk_scenario *scenario) {
    *scenario = set_up(ctx, play);
    if (play->variant == RK_FAULTY && !rk_failed(ctx))
        play->subject->mistake(ctx, scenario);
}

void rk_play_variant(rk_context *ctx, void *play) {
    rk_scenario scenario;
    set_up_variant(ctx, play, &scenario);
    perform(ctx, &scenario, scenario.run);
}

void rk_play_reference(rk_context *ctx, void *play) {
    rk_scenario scenario = set_up(ctx, play);
    perform(ctx, &scenario, scenario.reference);
}

void rk_play_reference_in_dtype(rk_context *ctx, void *play) {
    rk_scenario scenario = set_up(ctx, play);
    rk_module *model = scenario.recipe.graph ? scenario.recipe.graph->root : scenario.recipe.model;
    if (model && rk_dtype_is_half(scenario.topology->dtype))
        rk_autocast(ctx, model, scenario.topology->dtype);
    perform(ctx, &scenario, scenario.reference);
}

static void observe_loss(rk_context *ctx, const rk_tensor *loss) {
    rk_observe(ctx, "loss", rk_expand(ctx, rk_copy_to(ctx, loss, ctx->host), RK_F32, RK_SCALAR));
}

static void observe_gradient(rk_context *ctx, const rk_slot *slot, const rk_tensor *gradient) {
    rk_observe(ctx, rk_label_of("%s.grad", rk_slot_path(slot).text).text, gradient);
}

rk_status rk_observe_step(rk_context *ctx, rk_module *model, const rk_tensor *loss,
                          bool with_buffers) {
    observe_loss(ctx, loss);
    rk_slot_list parameters = rk_held_slots(ctx, model, RK_PARAMETER);
    RK_EACH(slot, parameters)
        observe_gradient(ctx, *slot, (*slot)->tensor->grad);
    rk_observe_state(ctx, model, RK_PARAMETER);
    return with_buffers ? rk_observe_state(ctx, model, RK_BUFFER) : rk_status_of(ctx);
}

// The ranks that share statistics with the first replica must have arrived at its running ones.
static void observe_shared_statistics(rk_context *ctx, const rk_trainer *trainer) {
    int index = trainer->grid.dp->index;
    rk_module_list modules = rk_modules(ctx, trainer->recipe.model);
    RK_EACH(module, modules) {
        const rk_batchnorm_options *options = rk_batchnorm_options_of(*module);
        if (options && options->synchronized && index > 0 &&
            rk_bn_leader(trainer->topology, index) == 0)
            rk_observe_state(ctx, *module, RK_BUFFER);
    }
}

rk_status rk_observe_trainer(rk_context *ctx, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    observe_loss(ctx, trainer->loss);
    rk_slot_list parameters = rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER);
    RK_EACH(slot, parameters)
        observe_gradient(
            ctx, *slot,
            rk_whole_of(ctx, trainer, *slot, rk_master_of(trainer, *slot)->tensor->grad));
    rk_observe_wholes(ctx, trainer, RK_PARAMETER, true);
    // Other replicas' buffers differ by right, and the next step overwrites them.
    rk_observe_wholes(ctx, trainer, RK_BUFFER, trainer->grid.dp->index == 0);
    observe_shared_statistics(ctx, trainer);
    return rk_scope_close(ctx, scope);
}

typedef struct {
    const rk_scenario *scenario;
    rk_trainer *trainer;
    rk_sampler *sampler; // NULL without `samples`
} training;

static training begin(rk_context *ctx, const rk_scenario *scenario, uint64_t seed) {
    training run = {scenario, rk_trainer_new(ctx, &scenario->recipe, scenario->topology, seed),
                    NULL};
    if (run.trainer && scenario->samples > 0)
        run.sampler = rk_sampler_new(ctx, rk_training_set(ctx, scenario), rk_sampling_of(scenario),
                                     run.trainer->grid.dp, &run.trainer->recipe.steps.sampler);
    return run;
}

// Only the checkpoint passes from one run to the other.
static training resume(rk_context *ctx, training before) {
    const rk_checkpoint *checkpoint = rk_save(ctx, before.trainer, before.sampler);
    rk_play *play = RK_COPY_OF(ctx, *before.scenario->play);
    rk_scenario *scenario = RK_NEW(ctx, rk_scenario, 1);
    if (rk_failed(ctx))
        return before;
    if (before.scenario->resume.topology)
        play->topology = before.scenario->resume.topology;
    set_up_variant(ctx, play, scenario);
    training after = begin(ctx, scenario, scenario->seed + scenario->resume.weights_only);
    if (rk_failed(ctx))
        return before;
    if (scenario->resume.weights_only)
        rk_load_weights(ctx, after.trainer, checkpoint);
    else
        scenario->resume.load(ctx, after.trainer, after.sampler, checkpoint);
    return after;
}

static void take_step(rk_context *ctx, training run, int step) {
    const rk_scenario *scenario = run.scenario;
    rk_scope scope = rk_scope_open(ctx);
    int64_t drawn = run.sampler ? run.sampler->state.drawn : 0;
    rk_batch shard = run.sampler ? rk_sampler_next(ctx, run.sampler).rows
                                 : rk_rows_of_step(ctx, scenario, run.trainer->grid.dp, step, NULL);
    int64_t rows = run.sampler ? run.sampler->state.drawn - drawn : scenario->topology->batch;
    rk_trainer_step_window(ctx, run.trainer, shard, rk_window_length(scenario->topology, rows));
    rk_observe_trainer(ctx, run.trainer);
    if (scenario->after_step && !rk_failed(ctx))
        scenario->after_step(ctx, scenario, run.trainer, shard);
    rk_scope_close(ctx, scope);
    rk_end_step(ctx);
}

rk_status rk_train_scenario(rk_context *ctx, const rk_scenario *scenario) {
    training run = begin(ctx, scenario, scenario->seed);
    for (int step = 0; step < scenario->steps && !rk_failed(ctx); step++) {
        take_step(ctx, run, step);
        if (step + 1 == scenario->resume.after)
            run = resume(ctx, run);
    }
    if (scenario->after_training && !rk_failed(ctx))
        run.scenario->after_training(ctx, run.scenario, run.trainer);
    return rk_status_of(ctx);
}
